//! The stores' examples, run as commands.

use tokio::process::Command;

use crate::common::checks::PASSWORD;
use crate::common::redis::{DURABLE, Site};
use crate::common::{DeadPort, etcd, example, fails_with, postgres, prints, run};

const FIRST_HUNDRED: &str = "timestamps 1 to 100; requests: 1\n";

fn store(url: &str, name: &str) -> Command {
    let mut command = example("store");
    command.args([url, name]);
    command
}

#[tokio::test]
async fn store_needs_no_server_in_memory() {
    assert_eq!(prints(&mut store("memory:", "commits")).await, FIRST_HUNDRED);
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn store_prints_timestamps_from_redis() {
    let site = Site::new();
    let _server = site.start(DURABLE).await;
    site.run::<()>(&["SET", "commits", "0"]).await;
    assert_eq!(prints(&mut store(&site.url(), "commits")).await, FIRST_HUNDRED);
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn store_prints_timestamps_from_postgres_and_refuses_a_missing_row() {
    let server = postgres::Server::new().await;
    assert_eq!(prints(&mut store(&server.url(), "orders")).await, FIRST_HUNDRED);
    fails_with(&mut store(&server.url(), "' OR ''='"), "no counter is named").await;
}

#[tokio::test]
#[ignore = "needs Debian's etcd-server"]
async fn store_prints_timestamps_from_etcd() {
    // Build the example first, so that the build does not slow down the election.
    example("store");
    let cluster = etcd::Cluster::start(3, &[]).await;
    // Verification refuses the version of etcd that Debian has.
    let url = format!("etcd+{}?assume_safe=true", cluster.urls.join(","));
    let output = prints(&mut store(&url, "commits")).await;
    let numbers = output.split([' ', ';', '\n']).filter_map(|word| word.parse().ok());
    let [first, last, requests] = numbers.collect::<Vec<u64>>()[..] else { panic!("{output}") };
    assert_eq!((first % 10_000, last - first, requests), (0, 99, 1), "{output}");
}

#[tokio::test]
async fn store_reports_bad_input_in_one_line_without_the_password() {
    let dead = DeadPort::new();
    fails_with(&mut store("nonsense", "commits"), "bad URL").await;
    for rest in ["/path", "?query"] {
        fails_with(&mut store(&(dead.url("etcd+http") + rest), "commits"), "bad URL").await;
    }

    let url = format!("redis://:{PASSWORD}@127.0.0.1:{}", dead.number());
    for args in [&[&*url][..], &["commits", &url], &[&url, "commits", &url]] {
        let output = run(example("store").args(args)).await;
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && said.lines().count() == 1, "{said}");
        assert!(said.contains("URL") && !said.contains(PASSWORD), "{said}");
    }
}

#[tokio::test]
async fn order_ids_have_a_type_of_their_own() {
    let output = prints(&mut example("order_ids")).await;
    assert_eq!(output, "OrderId(1) to OrderId(100); requests: 1\n");
}

#[tokio::test]
async fn transport_written_by_hand_retries_once_for_the_whole_batch() {
    let output = run(&mut example("transport")).await;
    let log = String::from_utf8(output.stderr).unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), FIRST_HUNDRED, "{log}");
    assert!(log.starts_with("retrying: ") && log.lines().count() == 1, "{log}");
}
