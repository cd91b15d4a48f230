//! One suite of behaviour, which every store passes through `Any`.

use std::time::Duration;

use futures::future::try_join_all;
use tower::ServiceExt;
use tower_coalesce::store::{Any, ErrorKind};
use tower_coalesce::{Count, Timestamp};

use super::fails;
use crate::common::checks::{ODD_NAMES, PASSWORD, one, traffic};
use crate::common::oracle;
use crate::common::redis::{DURABLE, Site};
use crate::common::{DeadPort, PATIENCE, serve};
use crate::common::{etcd, postgres};

/// How a store differs from the others.
#[derive(Clone, Copy, PartialEq)]
enum Abilities {
    All,
    /// TimeLock: its names are restricted, and only an operator can raise it.
    Namespaces,
    /// etcd.
    OneSequence,
}

fn open(url: &str) -> Any {
    Any::new(url, "commits").unwrap().timeout(PATIENCE)
}

/// Takes two clients of one counter.
async fn behaves([store, other]: [Any; 2], abilities: Abilities) {
    assert!(!format!("{store:?}").contains(PASSWORD));
    store.create().await.unwrap();
    let first = one(&store).await.unwrap();
    store.create().await.unwrap();
    assert!(one(&other).await.unwrap() > first, "`create` resets nothing");

    grants_ranges_of_any_type(&store).await;
    has_sequences(&store, abilities).await;
    is_raised_or_verified(&store, abilities).await;
    match store.clone().hybrid(true) {
        Ok(_) => assert!(abilities == Abilities::All),
        refused => fails(refused, ErrorKind::Unsupported, "cannot be hybrid"),
    }
    store.clone().hybrid(false).unwrap();

    let traffic = traffic([store, other]);
    traffic.flows().await;
    assert_eq!(traffic.errors(), 0);
}

async fn grants_ranges_of_any_type(store: &Any) {
    let count = Count::new(7).unwrap();
    let mut ranges = try_join_all((0..20).map(|_| store.clone().oneshot(count))).await.unwrap();
    ranges.sort_by_key(|range| range.first());
    assert!(ranges.iter().all(|range| range.count() == count));
    assert!(ranges.windows(2).all(|pair| pair[0].last() < pair[1].first()));

    let signed = store.clone().values::<i64>().oneshot(Count::ONE).await.unwrap().first();
    assert!(signed > ranges[19].last().try_into().unwrap());
}

async fn has_sequences(store: &Any, abilities: Abilities) {
    let names = match abilities {
        Abilities::All => &ODD_NAMES[..],
        Abilities::Namespaces => {
            fails(store.sequence(ODD_NAMES[0]), ErrorKind::Config, "bad namespace");
            &["a", "B-2"]
        }
        Abilities::OneSequence => {
            return fails(store.sequence("a"), ErrorKind::Unsupported, "one sequence");
        }
    };
    for name in names {
        store.sequence(name).unwrap().create().await.unwrap();
        for expected in [1, 2] {
            assert_eq!(one(&store.sequence(name).unwrap()).await.unwrap(), expected, "{name}");
        }
    }
    let last = one(store).await.unwrap();
    assert_eq!(one(&store.sequence("commits").unwrap()).await.unwrap(), last + 1);
}

async fn is_raised_or_verified(store: &Any, abilities: Abilities) {
    let last = one(store).await.unwrap();
    let too_high = Timestamp::new(1 << 63);
    fails(store.raise_to(too_high).await, ErrorKind::Config, "out of range");
    store.raise_to(Timestamp::new(last)).await.unwrap();
    store.raise_to(Timestamp::new(0)).await.unwrap();
    assert!((last + 1..=last + 10_000).contains(&one(store).await.unwrap()));

    let high = (1 << 53) + 1;
    let raised = store.raise_to(Timestamp::new(high)).await;
    match abilities {
        Abilities::All => assert_eq!((raised.unwrap(), one(store).await.unwrap()), ((), high + 1)),
        Abilities::Namespaces => fails(raised, ErrorKind::Unsupported, "fast-forward"),
        Abilities::OneSequence => fails(raised, ErrorKind::Unsupported, "--bump-revision"),
    }
}

#[tokio::test]
async fn memory() {
    let store = open("memory:");
    store.check().await.unwrap();
    behaves([store.clone(), store], Abilities::All).await;
}

#[tokio::test]
async fn example_oracle() {
    let state = tempfile::tempdir().unwrap();
    let url = format!("timelock+{}", serve(oracle::app(state.path()).unwrap()).await);
    behaves([open(&url), open(&url)], Abilities::Namespaces).await;
    open(&url).check().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis() {
    let site = Site::new();
    let _server = site.start(DURABLE).await;
    open(&site.url()).check().await.unwrap();
    assert_eq!(site.run::<u64>(&["DBSIZE"]).await, 0, "`check` changes nothing");
    behaves([open(&site.url()), open(&site.url())], Abilities::All).await;
    fails(open(&site.url().replace('@', "x@")).check().await, ErrorKind::Denied, "log in");
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn postgres() {
    let server = postgres::Server::new().await;
    let url = postgres::app_url(server.port.number());
    fails(one(&open(&url)).await, ErrorKind::NoCounter, "`create`");
    behaves([open(&url), open(&url)], Abilities::All).await;
    open(&url).check().await.unwrap();
    fails(open(&url.replace('@', "x@")).check().await, ErrorKind::Denied, "log in");
}

#[tokio::test]
#[ignore = "needs Debian's etcd-server"]
async fn etcd() {
    let cluster = etcd::Cluster::start(3, &[]).await;
    let urls = cluster.urls.iter().map(|url| format!("etcd+{url}")).collect::<Vec<_>>().join(",");
    behaves([open(&urls), open(&urls)], Abilities::OneSequence).await;
}

#[tokio::test]
async fn server_that_is_down_is_unavailable() {
    let dead = DeadPort::new();
    for scheme in ["redis", "postgres", "etcd+http", "timelock+http"] {
        let store = open(&dead.url(scheme)).retry_for(Duration::ZERO);
        fails(one(&store).await, ErrorKind::Unavailable, "cannot connect");
        fails(store.check().await, ErrorKind::Unavailable, "cannot connect");
        fails(store.raise_to(Timestamp::new(1)).await, ErrorKind::Unavailable, "cannot connect");
    }
}
