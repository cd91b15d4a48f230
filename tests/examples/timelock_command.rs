use std::fs;
use std::path::Path;

use futures::future::join_all;
use serde_json::Value;
use tempfile::tempdir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;

use crate::common::{Process, example, fails_with, post, prints, run, until};

fn oracle(state: &Path) -> Command {
    let mut command = example("timelock");
    command.args(["serve", "--listen", "127.0.0.1:0", "--state"]).arg(state);
    command
}

#[tokio::test]
async fn store_example_takes_timestamps_from_the_oracle() {
    let state = tempdir().unwrap();
    let (_process, url) = Process::listening(&mut oracle(state.path())).await;
    let output = prints(example("store").args([&format!("timelock+{url}"), "orders"])).await;
    assert_eq!(output, "timestamps 1 to 100; requests: 1\n");
    assert!(fs::read_to_string(state.path().join("bounds.json")).unwrap().contains("orders"));
}

#[tokio::test]
async fn usage_names_the_command_that_runs_a_load() {
    let output = run(&mut example("timelock")).await;
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8(output.stderr).unwrap().contains("tower-coalesce bench"));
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
