use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use axum::Router;
use axum::extract::Request;
use axum::middleware::map_request;
use futures::future::join_all;
use serde_json::Value;
use tempfile::tempdir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::sync::Barrier;

use crate::common::{DeadPort, Process, example, fails_with, post, prints, run, serve, until};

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
        (&["--token", "a b"], "bad token"),
        (&["--url", "oracle"], "bad URL"),
        (&["--url", &dead.url("http")], "refused"),
    ] {
        fails_with(example("timelock").args(args), cause).await;
    }
}

#[tokio::test]
async fn load_run_skips_a_dead_server_and_sends_its_namespace_and_token() {
    let state = tempdir().unwrap();
    let check_token = async |request: Request| {
        assert_eq!(request.headers()["authorization"], "Bearer secret");
        request
    };
    let oracle = crate::common::oracle::app(state.path()).unwrap();
    let (dead, url) = (DeadPort::new(), serve(oracle.layer(map_request(check_token))).await);

    let mut command = example("timelock");
    command.args(["--url", &dead.url("http"), "--url", &url, "--namespace", "orders"]);
    prints(command.args(["--token", "secret", "--seconds", "0.05", "--callers", "2"])).await;
    assert!(fs::read_to_string(state.path().join("bounds.json")).unwrap().contains("orders"));
}

#[tokio::test]
async fn password_in_a_url_is_refused_and_not_shown() {
    let state = tempdir().unwrap();
    let (_process, url) = Process::listening(&mut oracle(state.path())).await;
    let url = url.replace("://", "://root:hunter2@");
    let output = run(example("timelock").args(["--url", &url])).await;
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && stderr.contains("credentials"), "{stderr}");
    assert!(!stderr.contains("hunter2"), "{stderr}");
}

#[tokio::test]
async fn oracle_never_goes_backwards_after_sigkill() {
    let state = tempdir().unwrap();
    let mut highest = 0;
    // 150 full ranges pass the first stored bound.
    for ranges in [1, 150, 1] {
        let (process, url) = Process::listening(&mut oracle(state.path())).await;
        for _ in 0..ranges {
            let (_, body) = post(&format!("{url}/tl/t2/a"), "10000").await;
            let range: Value = serde_json::from_str(&body).unwrap();
            let [start, count] = ["start", "count"].map(|field| range[field].as_u64().unwrap());
            assert!(start > highest, "{range} after {highest}");
            highest = start + count - 1;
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
    fs::write(state.path().join("bounds.json"), "{").unwrap();
    fails_with(&mut oracle(state.path()), "bounds.json is damaged").await;
}

#[tokio::test]
async fn oracle_closes_stalled_connections_and_keeps_a_busy_one() {
    const REQUEST: &str = "POST /tl/t2/a HTTP/1.1\r\nhost: oracle\r\nauthorization: Bearer omitted\r\n\
                           content-length: 1\r\n\r\n1";
    let state = tempdir().unwrap();
    let oracle = oracle(state.path()).into_std();
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"ulimit -n 256 && exec "$0" "$@""#]);
    let (_process, url) =
        Process::listening(limited.arg(oracle.get_program()).args(oracle.get_args())).await;
    let connect = async || TcpStream::connect(url.trim_start_matches("http://")).await.unwrap();

    let mut busy = connect().await;
    let mut ask = async || {
        busy.write_all(REQUEST.as_bytes()).await.unwrap();
        let mut reply = Vec::new();
        while !reply.ends_with(b"}") {
            assert!(busy.read_buf(&mut reply).await.unwrap() > 0, "the busy one was closed");
        }
        assert!(reply.starts_with(b"HTTP/1.1 200"), "{}", reply.escape_ascii());
    };
    ask().await;

    // The clients stall before the head, within it, before the body, and after a whole request.
    let lengths = [0, 20, REQUEST.len() - 1, REQUEST.len()].into_iter().cycle();
    let stalled = join_all(lengths.take(256).map(async |length| {
        let mut stream = connect().await;
        stream.write_all(&REQUEST.as_bytes()[..length]).await.unwrap();
        // Returns once the oracle closes or resets the connection.
        _ = stream.read_to_end(&mut Vec::new()).await;
    }));
    let mut stalled = std::pin::pin!(stalled);
    until("the stalled ones are closed", async || {
        ask().await;
        futures::poll!(&mut stalled).is_ready()
    })
    .await;
    // A new namespace needs a descriptor for the state file too.
    assert_eq!(post(&format!("{url}/tl/ts1/new"), "").await, (200, "1".into()));
}

/// Requests a value while the state's disk is full, and again after the disk has space.
#[cfg(target_os = "linux")]
async fn ask_through_a_full_disk(state: &Path, url: &str) {
    let draft = state.join("bounds.tmp");
    std::os::unix::fs::symlink("/dev/full", &draft).unwrap();
    for _ in 0..3 {
        assert_eq!(post(url, "").await.0, 500);
    }
    fs::remove_file(draft).unwrap();
    assert_eq!(post(url, "").await, (200, "1".into()));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn oracle_says_once_each_time_that_its_disk_is_full() {
    let (state, log) = (tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
    let (_process, url) =
        Process::listening(oracle(state.path()).stderr(log.reopen().unwrap())).await;
    for (namespace, lines) in [("a", 1), ("b", 2)] {
        ask_through_a_full_disk(state.path(), &format!("{url}/tl/ts1/{namespace}")).await;
        let log = fs::read_to_string(&log).unwrap();
        assert_eq!(log.lines().count(), lines, "{log}");
        assert_eq!(log.matches("bounds.json: No space left on device").count(), lines, "{log}");
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn oracle_outlasts_a_full_disk_that_also_holds_its_log() {
    let (state, log) = (tempdir().unwrap(), fs::File::options().write(true).open("/dev/full"));
    let (_process, url) = Process::listening(oracle(state.path()).stderr(log.unwrap())).await;
    ask_through_a_full_disk(state.path(), &format!("{url}/tl/ts1/a")).await;
}
