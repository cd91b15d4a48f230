#[path = "../../examples/etcd/transport.rs"]
mod transport;

use std::fs::File;
use std::future::pending;
use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use serde_json::Value;
use tempfile::{TempDir, tempdir};
use tokio::process::Command;
use tokio::sync::Semaphore;
use tower::{Layer, ServiceExt};
use tower_coalesce::{CoalesceLayer, Count};

use crate::support::{DeadPort, Process, Traffic, example, fails_with, post, prints, serve, until};

struct Cluster {
    members: Vec<Process>,
    urls: Vec<String>,
    _ports: [[DeadPort; 2]; 3],
    _folder: TempDir,
}

impl Cluster {
    async fn start() -> Self {
        let folder = tempdir().unwrap();
        let ports = [(); 3].map(|()| [DeadPort::new(), DeadPort::new()]);
        let urls: Vec<_> = ports.iter().map(|[client, _]| client.url("http")).collect();
        let peers = ports.each_ref().map(|[_, peer]| peer.url("http"));
        let all = [0, 1, 2].map(|i| format!("m{i}={}", peers[i])).join(",");
        let start = |i: usize| {
            let mut command = Command::new("etcd");
            command.args(["--name", &format!("m{i}"), "--initial-cluster", &all]);
            command.args(["--listen-client-urls", &urls[i], "--advertise-client-urls", &urls[i]]);
            command.args(["--listen-peer-urls", &peers[i]]);
            command.args(["--initial-advertise-peer-urls", &peers[i]]);
            command.stderr(File::create(folder.path().join(format!("m{i}.log"))).unwrap());
            Process::start(command.current_dir(&folder))
        };
        let mut members: Vec<_> = (0..3).map(start).collect();
        for (member, url) in members.iter_mut().zip(&urls) {
            let probe = etcd(&[url]);
            member.until_up(async || probe.clone().oneshot(Count::ONE).await.is_ok()).await;
        }
        Self { members, urls, _ports: ports, _folder: folder }
    }

    async fn leader(&self) -> usize {
        let mut turns = (0..3).cycle();
        let mut index = 0;
        until("a member leads", async || {
            index = turns.next().unwrap();
            let (_, body) =
                post(&format!("{}/v3/maintenance/status", self.urls[index]), "{}").await;
            let status: Value = serde_json::from_str(&body).unwrap();
            status.get("leader") == Some(&status["header"]["member_id"])
        })
        .await;
        index
    }
}

fn etcd(members: &[&String]) -> transport::Etcd {
    let members: Vec<_> = members.iter().copied().cloned().collect();
    transport::revisions(&members, "clock").unwrap()
}

/// A member that always gives the same answer to a well-formed put.
async fn member(status: StatusCode, reply: String) -> String {
    serve(Router::new().fallback(async move |headers: HeaderMap, body: String| {
        assert_eq!(headers["grpc-metadata-hasleader"], "true");
        assert_eq!(body, r#"{"key":"Y2xvY2s="}"#);
        (status, reply)
    }))
    .await
}

fn revision(revision: u64) -> String {
    format!(r#"{{"header":{{"revision":"{revision}"}}}}"#)
}

#[tokio::test]
#[ignore = "needs Debian's etcd-server"]
async fn two_clients_stay_unique_and_fresh_when_the_leader_is_killed() {
    let mut cluster = Cluster::start().await;
    let leader = cluster.leader().await;
    // One client begins at the leader, the other at a follower.
    let clients = [leader, leader + 1].map(|first| {
        let members = [0, 1, 2].map(|i| &cluster.urls[(first + i) % 3]);
        CoalesceLayer::new().layer(etcd(&members))
    });
    let traffic = Traffic::start(&clients);
    traffic.flows().await;

    let leader = cluster.leader().await;
    cluster.members.remove(leader).kill().await;
    let killed = Instant::now();
    traffic.flows().await;
    println!("recovered in {:.1?}; {} calls failed", killed.elapsed(), traffic.errors());
}

#[tokio::test]
#[ignore = "needs Debian's etcd-server"]
async fn example_prints_its_timestamps() {
    let mut example = example("etcd");
    let cluster = Cluster::start().await;
    let output = prints(example.args(&cluster.urls)).await;
    let numbers = output.split([' ', ';', '\n']).filter_map(|word| word.parse().ok());
    let [first, last, requests] = numbers.collect::<Vec<u64>>()[..] else { panic!("{output}") };
    assert_eq!((first % 10_000, last - first, requests), (0, 99, 1), "{output}");
}

#[tokio::test]
async fn range_stays_within_the_block_of_its_revision() {
    let etcd = etcd(&[&member(StatusCode::OK, revision(7)).await]);
    let range = etcd.oneshot(Count::new(25_000).unwrap()).await.unwrap();
    assert_eq!((range.first().get(), range.last().get()), (70_000, 79_999));
}

#[tokio::test]
async fn hung_member_is_left_behind_after_a_timeout_or_a_drop() {
    let asked = Arc::new(Semaphore::new(0));
    let counter = asked.clone();
    let hung = serve(Router::new().fallback(async move || {
        counter.add_permits(1);
        pending::<()>().await
    }))
    .await;
    let members = [&hung, &member(StatusCode::OK, revision(7)).await];

    let dropped = etcd(&members);
    tokio::select! {
        result = dropped.clone().oneshot(Count::ONE) => panic!("{result:?}"),
        permit = asked.acquire() => permit.unwrap().forget(),
    }
    dropped.oneshot(Count::ONE).await.unwrap();
    assert_eq!(asked.available_permits(), 0);

    let timed_out = etcd(&members);
    for _ in 0..3 {
        timed_out.clone().oneshot(Count::ONE).await.unwrap();
    }
    assert_eq!(asked.available_permits(), 1);
}

#[tokio::test]
async fn bad_reply_is_a_clear_error() {
    let no_leader = r#"{"message":"etcdserver: no leader","code":14}"#;
    for (status, reply, cause) in [
        (StatusCode::SERVICE_UNAVAILABLE, no_leader.into(), r#"no leader" (code 14)"#),
        (StatusCode::NOT_FOUND, "<html>".into(), "404 Not Found without JSON"),
        (StatusCode::OK, "{}".into(), "no usable revision"),
        (StatusCode::OK, revision(u64::MAX), "no usable revision"),
        (StatusCode::OK, revision(7) + &" ".repeat(100_000), "length limit exceeded"),
    ] {
        let error = etcd(&[&member(status, reply).await]).oneshot(Count::ONE).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn bad_or_unreachable_url_gets_one_line() {
    let dead = DeadPort::new();
    fails_with(example("etcd").arg(dead.url("http")), "no etcd member took the write").await;
    for url in [dead.url("https"), dead.url("http") + "/path", dead.url("http") + "?query"] {
        fails_with(example("etcd").arg(url), "must be http://HOST:PORT").await;
    }
}
