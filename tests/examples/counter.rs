use tempfile::tempdir;
use tokio::process::Command;

use crate::common::checks::PASSWORD;
use crate::common::redis::{DURABLE, Site, VOLATILE};
use crate::common::{DeadPort, example, fails_with, oracle, postgres, prints, run, serve};

fn counter(args: &[&str]) -> Command {
    let mut command = example("counter");
    command.args(args);
    command
}

#[tokio::test]
async fn failure_is_one_line_without_the_password_and_a_status() {
    let dead = DeadPort::new();
    let url = &*format!("redis://:{PASSWORD}@127.0.0.1:{}", dead.number());
    for (args, status, cause) in [
        (&[][..], 2, "check, create, raise"),
        (&[url, "check"], 2, "unrecognized subcommand '<URL>'"),
        (&["check", url], 2, "<NAME>"),
        (&["raise", url, "a"], 2, "<VALUE>"),
        (&["raise", "a", "1", url], 2, "invalid value '<URL>'"),
        (&["raise", url, "a", "1e6"], 2, "invalid digit"),
        (&["raise", url, "a", "9223372036854775808"], 2, "too large"),
        (&["check", url, "a", "--table", "counters"], 2, "such as public.counters"),
        (&["check", url, "a", "--table", "public.counters"], 1, "--table needs PostgreSQL"),
        (&["check", "a", url], 1, "redis://"),
        (&["check", url, "a"], 1, "cannot connect"),
        (&["raise", url, "a", "-1"], 1, "cannot connect"),
    ] {
        let output = run(&mut counter(args)).await;
        let said = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), output.stdout), (Some(status), vec![]), "{said}");
        assert!(said.lines().count() == 1 && said.contains(cause), "{args:?}: {said}");
        assert!(!said.contains(PASSWORD), "{said}");
    }
}

#[tokio::test]
async fn oracle_is_checked_and_can_only_be_found_high_enough() {
    let state = tempdir().unwrap();
    let url = &*format!("timelock+{}", serve(oracle::app(state.path()).unwrap()).await);
    assert_eq!(prints(&mut counter(&["check", url, "a"])).await, "\"a\" passed the check\n");
    prints(&mut counter(&["create", url, "a"])).await;
    prints(&mut counter(&["raise", url, "a", "1"])).await;
    fails_with(&mut counter(&["raise", url, "a", "1000"]), "fast-forward").await;
    fails_with(&mut counter(&["check", url, "a", "--hybrid"]), "cannot be hybrid").await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis_is_raised_exactly_and_never_lowered() {
    let site = Site::new();
    let (_server, url) = (site.start(DURABLE).await, &*site.url());
    prints(&mut counter(&["check", url, "a"])).await;
    // An `f64` cannot represent this number.
    let high = "9007199254740993";
    for value in [high, high, "5"] {
        let said = prints(&mut counter(&["raise", url, "a", value])).await;
        assert_eq!(said, format!("every later value of \"a\" is above {value}\n"));
        assert_eq!(site.run::<String>(&["GET", "a"]).await, high);
    }
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis_without_a_log_passes_only_as_hybrid_and_is_left_as_it_was() {
    let site = Site::new();
    let (_server, url) = (site.start(VOLATILE).await, &*site.url());
    fails_with(&mut counter(&["check", url, "a"]), "appendonly").await;
    prints(&mut counter(&["check", url, "a", "--hybrid"])).await;
    assert_eq!(site.run::<u64>(&["DBSIZE"]).await, 0);
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn postgres_row_is_created_and_raised_in_the_default_table_or_a_named_one() {
    let server = postgres::Server::new().await;
    let url = &*server.url();
    server.sql("CREATE SCHEMA ids").await;
    for (table, flags) in [("counters", &[][..]), ("ids.mine", &["--table", "ids.mine"])] {
        fails_with(counter(&["check", url, "a"]).args(flags), "create").await;
        fails_with(counter(&["raise", url, "a", "7"]).args(flags), "create").await;
        for _ in 0..2 {
            prints(counter(&["create", url, "a"]).args(flags)).await;
            prints(counter(&["raise", url, "a", "7"]).args(flags)).await;
        }
        prints(counter(&["check", url, "a"]).args(flags)).await;
        assert_eq!(server.sql(&format!("SELECT last FROM {table} WHERE name = 'a'")).await, "7");
    }
}
