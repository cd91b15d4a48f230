//! Runs the shared suite on each store.

use std::time::Duration;

use tower_coalesce::Timestamp;
use tower_coalesce::store::{Any, ErrorKind};

use crate::common::checks::{assert_fails, one};
use crate::common::redis::{DURABLE, Site, VOLATILE};
use crate::common::suite::{Abilities, behaves};
use crate::common::{DeadPort, PATIENCE, etcd, oracle, postgres, serve};

fn open(url: &str) -> Any {
    Any::new(url, "commits").unwrap().timeout(PATIENCE)
}

#[tokio::test]
async fn memory() {
    let store = open("memory:");
    store.check().await.unwrap();
    behaves([store.clone(), store], Abilities::ALL).await;
}

#[tokio::test]
async fn example_oracle() {
    let state = tempfile::tempdir().unwrap();
    let url = format!("timelock+{}", serve(oracle::app(state.path()).unwrap()).await);
    behaves([open(&url), open(&url)], Abilities::TIMELOCK).await;
    open(&url).check().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis() {
    let site = Site::new();
    let _server = site.start(DURABLE).await;
    assert_fails(open(&site.url()).check().await, ErrorKind::NoCounter, "`create`");
    assert_eq!(site.run::<u64>(&["DBSIZE"]).await, 0, "`check` changes nothing");
    behaves([open(&site.url()), open(&site.url())], Abilities::ALL).await;
    assert_fails(open(&site.url().replace('@', "x@")).check().await, ErrorKind::Denied, "log in");
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn hybrid_redis() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    open(&site.url()).check().await.unwrap();
    assert_eq!(site.run::<u64>(&["DBSIZE"]).await, 0, "`check` changes nothing");
    // The suite raises the counter far ahead of the clock.
    let open = |()| open(&site.url()).hybrid(true).unwrap().assume_safe(true);
    behaves([(); 2].map(open), Abilities::HYBRID).await;
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn postgres() {
    let server = postgres::Server::new().await;
    let url = postgres::app_url(server.port.number());
    assert_fails(one(&open(&url)).await, ErrorKind::NoCounter, "`create`");
    behaves([open(&url), open(&url)], Abilities::ALL).await;
    open(&url).check().await.unwrap();
    assert_fails(open(&url.replace('@', "x@")).check().await, ErrorKind::Denied, "log in");
}

#[tokio::test]
#[ignore = "needs Debian's etcd-server"]
async fn etcd() {
    let cluster = etcd::Cluster::start(3, &[]).await;
    let urls = cluster.urls.iter().map(|url| format!("etcd+{url}")).collect::<Vec<_>>().join(",");
    behaves([(); 2].map(|()| open(&urls).assume_safe(true)), Abilities::ETCD).await;
}

#[tokio::test]
async fn server_that_is_down_is_unavailable() {
    let dead = DeadPort::new();
    for scheme in ["redis", "postgres", "etcd+http", "timelock+http"] {
        let store = open(&dead.url(scheme)).retry_for(Duration::ZERO);
        assert_fails(one(&store).await, ErrorKind::Unavailable, "cannot connect");
        assert_fails(store.check().await, ErrorKind::Unavailable, "cannot connect");
        assert_fails(
            store.raise_to(Timestamp::new(1)).await,
            ErrorKind::Unavailable,
            "cannot connect",
        );
    }
}
