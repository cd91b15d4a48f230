use std::fs;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use axum::Router;
use tempfile::tempdir;
use tokio::sync::Barrier;

use crate::common::{Process, postgres, redis, serve, until};
use crate::{at, command, exits, fails, result, sqlite_url};

const BRIEF: &str = "--seconds 0.2 --callers 32";

/// Returns the numbers of direct requests and of values in a successful run's output.
fn totals(table: &str) -> (u64, u64) {
    assert!(table.ends_with("unique and fresh\n"), "{table}");
    let number = |line: &str, column| -> u64 {
        let line = table.lines().find(|it| it.starts_with(line) || it.ends_with(line)).unwrap();
        line.split_whitespace().nth(column).unwrap().parse().unwrap()
    };
    let (direct, coalesced, values) =
        (number("direct", 2), number("coalesced", 2), number("fresh", 5));
    assert!(direct > 0 && direct + coalesced < values, "{table}");
    (direct, values)
}

#[tokio::test]
async fn runs_on_a_temporary_file_and_removes_it() {
    let temporary = tempdir().unwrap();
    let mut bench = command(&format!("bench {BRIEF}"));
    let (table, progress) = exits(0, bench.env("TMPDIR", temporary.path())).await;
    totals(&table);
    assert!(table.contains("one commit for each call"), "{table}");
    assert!(progress.contains("temporary") && progress.contains("coalesced: "), "{progress}");
    assert_eq!(fs::read_dir(&temporary).unwrap().count(), 0);
}

#[tokio::test]
async fn removes_its_file_when_interrupted() {
    let (temporary, log) = (tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
    let mut bench = command("bench --seconds 600 --callers 1");
    bench.env("TMPDIR", temporary.path()).stdout(Stdio::null()).stderr(log.reopen().unwrap());
    let process = Process::start(&mut bench);
    until("it runs", async || fs::read_to_string(&log).unwrap().contains("direct: ")).await;
    assert_eq!(process.stop("INT").await.code(), Some(1));
    assert_eq!(fs::read_dir(&temporary).unwrap().count(), 0);
}

#[tokio::test]
async fn direct_calls_on_sqlite_each_have_a_commit() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("counters.db");
    // With a rollback journal, bytes 24 to 27 of the file count its commits.
    rusqlite::Connection::open(&path).unwrap().execute_batch("CREATE TABLE t (a)").unwrap();
    let url = &sqlite_url(&directory);
    result(at(url, "create scratch")).await;
    let (table, _) = exits(0, &mut at(url, "bench scratch --seconds 0.5 --callers 200")).await;
    let commits = u32::from_be_bytes(fs::read(&path).unwrap()[24..28].try_into().unwrap());
    assert!(u64::from(commits) > totals(&table).0, "{commits} commits\n{table}");
}

#[tokio::test]
async fn direct_run_ends_without_serving_every_waiting_caller() {
    let (table, _) = exits(0, &mut command("bench --seconds 0.001 --callers 5000")).await;
    assert!(totals(&table).0 < 5000, "{table}");
}

#[tokio::test]
#[ignore = "needs Debian's redis-server and postgresql"]
async fn uses_up_values_of_the_named_counter_and_says_so() {
    let (directory, site, server) =
        (tempdir().unwrap(), redis::Site::new(), postgres::Server::new().await);
    let _redis = site.start(redis::VOLATILE).await;
    fails(1, at(&sqlite_url(&directory), "bench scratch"), "does not exist").await;
    for url in &[sqlite_url(&directory), site.url(), postgres::app_url(server.port.number())] {
        result(at(url, "create scratch")).await;
        let mut bench = at(url, &format!("bench scratch --in-flight 2 {BRIEF}"));
        let (table, progress) = exits(0, &mut bench).await;
        assert!(progress.contains(r#"uses up values of the counter "scratch""#), "{progress}");
        let last: u64 = result(at(url, "get scratch")).await.parse().unwrap();
        assert!(last > totals(&table).1, "{last}\n{table}");
    }
}

#[tokio::test]
async fn fails_on_a_stale_value() {
    let next = Arc::new(AtomicU64::new(1_000_000));
    let falling =
        move || async move { format!(r#"{{"start":{},"count":1}}"#, next.fetch_sub(1, SeqCst)) };
    let url = format!("timelock+{}", serve(Router::new().fallback(falling)).await);
    fails(1, at(&url, "bench a --callers 1 --seconds 30"), "stale timestamp").await;
}

#[tokio::test]
async fn fails_on_a_value_given_to_two_callers_at_once() {
    let (requests, both) = (Arc::new(AtomicU64::new(0)), Arc::new(Barrier::new(2)));
    // Request 0 is the probe. Requests 1 and 2 overlap, so neither value is stale.
    let twice = move || async move {
        let mut start = requests.fetch_add(1, SeqCst);
        if let 1 | 2 = start {
            both.wait().await;
            start = 1;
        }
        format!(r#"{{"start":{start},"count":1}}"#)
    };
    let url = format!("timelock+{}", serve(Router::new().fallback(twice)).await);
    fails(1, at(&url, "bench a --callers 2 --seconds 0.2"), "repeated timestamp").await;
}

#[tokio::test]
async fn never_makes_a_plain_counter_hybrid() {
    let directory = tempdir().unwrap();
    let url = &sqlite_url(&directory);
    result(at(url, "create plain")).await;
    fails(1, at(url, "bench plain --hybrid"), "is a plain counter").await;
    fails(1, at(&format!("{url}?hybrid=true"), "bench plain"), "is a plain counter").await;
    assert_eq!(result(at(url, "get plain")).await, "0");

    result(at(url, "create sparse --hybrid")).await;
    totals(&exits(0, &mut at(url, &format!("bench sparse --hybrid {BRIEF}"))).await.0);
}
