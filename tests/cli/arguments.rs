use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use crate::common::checks::PASSWORD;
use crate::common::{DeadPort, Process};
use crate::{at, command, exits, fails, result, sqlite_url};

#[tokio::test]
async fn help_has_examples_and_hides_the_environment() {
    let url = format!("redis://:{PASSWORD}@cache.example");
    for subcommand in ["", "bench", "get", "check", "create", "raise"] {
        let mut help = at(&url, &format!("{subcommand} --help"));
        let (help, _) = exits(0, help.env("COALESCE_TOKEN", PASSWORD)).await;
        assert!(help.contains("Example") && help.contains("COALESCE_URL"), "{help}");
    }
    let version = concat!("tower-coalesce ", env!("CARGO_PKG_VERSION"));
    assert_eq!(result(command("--version")).await, version);
}

#[tokio::test]
async fn bad_arguments_exit_with_2_and_name_the_cause() {
    for (args, cause) in [
        ("", "Usage"),
        ("rase a 1", "'raise'"),
        ("get a", "--url"),
        ("raise a --url memory:", "<N>"),
        ("raise a 5,5 --url memory:", "ambiguous"),
        ("raise a 5.000 --url memory:", "ambiguous"),
        ("raise a 0,500 --url memory:", "ambiguous"),
        ("raise a 5000,000 --url memory:", "ambiguous"),
        ("check a --above 5e6 --url memory:", "invalid digit"),
        ("raise a 9_223_372_036_854_775_808 --url memory:", "too large"),
        ("get a --table counters --url memory:", "SCHEMA.TABLE"),
        ("bench --url memory:", "<NAME>"),
        ("bench --callers 0", "--callers"),
        ("bench --seconds NaN", "--seconds"),
        ("bench --in-flight 0", "--in-flight"),
    ] {
        fails(2, command(args), cause).await;
    }
    fails(2, at("memory:", "bench"), "<NAME>").await;
}

#[tokio::test]
async fn misplaced_password_is_never_shown() {
    let secrets = ["redis://:hunter2@127.0.0.1", "app:hunter2@127.0.0.1", "password=hunter2"];
    let places = [
        "URL",
        "get URL",
        "get a URL",
        "check URL a",
        "raise a URL",
        "bench URL",
        "check a --above=URL",
        "get a --hybrid=URL",
        "get a --table URL",
        "get a --uri=URL",
        "get a -uURL",
        "help URL",
    ];
    for (secret, place) in secrets.iter().flat_map(|secret| places.map(|place| (secret, place))) {
        fails(2, at("memory:", &place.replace("URL", secret)), "error").await;
    }
}

#[tokio::test]
async fn wrong_url_exits_with_1_and_names_the_cause() {
    let dead = DeadPort::new();
    let server = format!("app:{PASSWORD}@127.0.0.1:{}", dead.number());
    for (url, cause) in [
        (format!("redis://{server}"), "refused"),
        (format!("postgres://{server}/db"), "refused"),
        (format!("reddis://{server}"), "must start with"),
        (format!("sqlite://{server}"), "no login"),
        ("counters.db".to_owned(), "sqlite:"),
    ] {
        for args in ["get a", "check a", "create a", "raise a 1 --new", "bench a"] {
            fails(1, at(&url, args), cause).await;
        }
    }
    fails(1, at("memory:", "get a --table a.b"), "needs a PostgreSQL URL").await;
}

#[tokio::test]
async fn numbers_are_read_as_operators_paste_them() {
    let directory = tempfile::tempdir().unwrap();
    let url = &sqlite_url(&directory);
    for (index, number) in
        ["5_000_000", "5,000,000", "5 000 000", "  5000000\n", "\"5000000\""].iter().enumerate()
    {
        let with_number = |args: &str| {
            let mut command = at(url, args);
            command.arg(number);
            command
        };
        assert!(result(with_number(&format!("raise --new n{index}"))).await.ends_with(" 5000000"));
        result(with_number(&format!("check n{index} --above"))).await;
    }
    fails(1, at(url, "check n0 --above 5,000,001"), "would repeat").await;
}

#[tokio::test]
async fn empty_variable_counts_as_unset() {
    for empty in ["", " ", "\"\""] {
        fails(2, at(empty, "get a"), "--url").await;
        assert_eq!(result(at(empty, "get a --url memory:")).await, "0");
    }
    let (_, progress) = exits(0, &mut at("", "bench --seconds 0.01 --callers 1")).await;
    assert!(progress.contains("temporary SQLite file"), "{progress}");
}

#[tokio::test]
async fn closed_pipe_ends_the_command_quietly_and_hides_no_failure() {
    let temporary = tempfile::tempdir().unwrap();
    for (args, status) in [
        ("bench --seconds 600", 0),
        ("get a --url memory:", 0),
        ("--help", 0),
        ("get a --url nonsense", 1),
        ("get", 2),
    ] {
        let (closed, _) = UnixStream::pair().unwrap();
        let closed = OwnedFd::from(closed);
        let mut command = command(args);
        command.env("TMPDIR", temporary.path()).stdout(closed.try_clone().unwrap()).stderr(closed);
        assert_eq!(Process::start(&mut command).ended().await.code(), Some(status), "{args}");
    }
    assert_eq!(std::fs::read_dir(&temporary).unwrap().count(), 0);
}
