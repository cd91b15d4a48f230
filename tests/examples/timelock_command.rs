use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use axum::Router;
use tempfile::tempdir;
use tokio::process::Command;
use tokio::sync::Barrier;
use tower::ServiceExt;
use tower_coalesce::Count;

use crate::support::{DeadPort, Process, example, fails_with, run, serve};
use crate::timelock_transport::{config, transport};

fn oracle(state: &Path) -> Command {
    let mut command = example("timelock");
    command.args(["serve", "--listen", "127.0.0.1:0", "--state"]).arg(state);
    command
}

#[tokio::test]
async fn load_run_prints_its_table() {
    let output = run(example("timelock").args(["--seconds", "0.3", "--callers", "32"])).await;
    let table = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success() && table.ends_with("unique and fresh\n"), "{table}");
    let mean_batch = |mode| {
        let row = table.lines().find(|line| line.starts_with(mode)).unwrap();
        row.split_whitespace().nth(3).unwrap().parse::<f64>().unwrap()
    };
    assert!(mean_batch("direct") == 1.0 && mean_batch("coalesced") > 2.0, "{table}");
}

async fn load_run_refuses(oracle: Router, args: [&str; 4], cause: &str) {
    let output = run(example("timelock").args(["--url", &serve(oracle).await]).args(args)).await;
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && stderr.contains(cause), "{stderr}");
}

#[tokio::test]
async fn load_run_fails_on_a_stale_value() {
    let next = Arc::new(AtomicU64::new(1_000_000));
    let falling =
        move || async move { format!(r#"{{"start":{},"count":1}}"#, next.fetch_sub(1, SeqCst)) };
    let args = ["--callers", "1", "--seconds", "30"];
    load_run_refuses(Router::new().fallback(falling), args, "stale timestamp").await;
}

#[tokio::test]
async fn load_run_fails_on_a_value_given_to_two_callers_at_once() {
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
    let args = ["--callers", "2", "--seconds", "0.2"];
    load_run_refuses(Router::new().fallback(twice), args, "repeated timestamp").await;
}

#[tokio::test]
async fn bad_option_or_unreachable_url_gets_one_line() {
    let dead = DeadPort::new();
    for (args, cause) in [
        (&["--callers", "0"][..], "--callers"),
        (&["--seconds", "NaN"], "--seconds"),
        (&["--fast"], "--fast"),
        (&["serve"], "--state"),
        (&["--namespace", "a b"], "bad namespace"),
        (&["--url", "oracle"], "bad URL"),
        (&["--url", &dead.url("http")], "refused"),
    ] {
        fails_with(example("timelock").args(args), cause).await;
    }
}

#[tokio::test]
async fn oracle_never_goes_backwards_after_sigkill() {
    let state = tempdir().unwrap();
    let mut highest = None;
    // 150 full ranges pass the first stored bound.
    for ranges in [1, 150, 1] {
        let (process, url) = Process::listening(&mut oracle(state.path())).await;
        let timelock = transport::timelock(&config(vec![url])).unwrap();
        for _ in 0..ranges {
            let range = timelock.clone().oneshot(Count::new(10_000).unwrap()).await.unwrap();
            assert!(Some(range.first()) > highest, "{range:?} after {highest:?}");
            highest = Some(range.last());
        }
        process.kill().await;
    }
}

#[tokio::test]
async fn oracle_refuses_a_folder_in_use_and_a_damaged_file() {
    let state = tempdir().unwrap();
    let (first, _) = Process::listening(&mut oracle(state.path())).await;
    fails_with(&mut oracle(state.path()), "another oracle is using it").await;
    first.kill().await;
    std::fs::write(state.path().join("bounds.json"), "{").unwrap();
    fails_with(&mut oracle(state.path()), "bounds.json is damaged").await;
}
