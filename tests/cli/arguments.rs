use crate::common::DeadPort;
use crate::common::checks::PASSWORD;
use crate::{at, command, exits, fails, result};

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
        ("raise a 1,000 --url memory:", "'1,000'"),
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
