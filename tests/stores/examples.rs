//! The stores' examples, run as commands.

use crate::common::redis::{DURABLE, Site};
use crate::common::{DeadPort, etcd, example, fails_with, postgres, prints};

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis_prints_its_timestamps() {
    let (site, mut example) = (Site::new(), example("redis"));
    let _server = site.start(DURABLE).await;
    assert_eq!(prints(example.arg(site.url())).await, "timestamps 1 to 100; requests: 1\n");
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn postgres_prints_its_ids_and_refuses_a_missing_row() {
    let server = postgres::Server::new().await;
    let output = prints(example("postgres").arg(server.url())).await;
    assert_eq!(output, "OrderId(1) to OrderId(100); requests: 1\n");

    let args = [&server.url(), "--counter", "' OR ''='"];
    fails_with(example("postgres").args(args), "no counter is named").await;
}

#[tokio::test]
#[ignore = "needs Debian's etcd-server"]
async fn etcd_prints_its_timestamps() {
    let mut example = example("etcd");
    let cluster = etcd::Cluster::start(3, &[]).await;
    let output = prints(example.args(&cluster.urls)).await;
    let numbers = output.split([' ', ';', '\n']).filter_map(|word| word.parse().ok());
    let [first, last, requests] = numbers.collect::<Vec<u64>>()[..] else { panic!("{output}") };
    assert_eq!((first % 10_000, last - first, requests), (0, 99, 1), "{output}");
}

#[tokio::test]
async fn transport_written_by_hand_prints_its_timestamps() {
    assert_eq!(prints(&mut example("transport")).await, "timestamps 1 to 100; requests: 1\n");
}

#[tokio::test]
async fn bad_or_unreachable_url_gets_one_prompt_line() {
    let dead = DeadPort::new();
    // This also shows that there was no retry, which would add the attempt's number after the port.
    let unreachable = format!("127.0.0.1:{}: cannot connect", dead.number());
    for (name, url, cause) in [
        ("redis", dead.url("redis"), &*unreachable),
        ("redis", dead.url("http"), "bad URL"),
        ("postgres", dead.url("postgres"), &unreachable),
        ("postgres", "nonsense".into(), "invalid connection string"),
        ("etcd", dead.url("http"), &unreachable),
        ("etcd", dead.url("http") + "/path", "must be http://HOST:PORT"),
        ("etcd", dead.url("http") + "?query", "http://HOST:PORT"),
    ] {
        fails_with(example(name).arg(url), cause).await;
    }
}
