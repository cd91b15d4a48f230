//! Tests of the proxy, the processes, `Ledger` and `Traffic`. A fault that had no effect, or a
//! check that never failed, would let other tests pass in silence.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tower::Layer;
use tower_coalesce::store::Memory;
use tower_coalesce::{CoalesceLayer, Timestamp};

use crate::common::checks::one;
use crate::common::ledger::Violation;
use crate::common::redis::{DURABLE, Site};
use crate::common::{DeadPort, Ledger, PATIENCE, Proxy, Traffic, postgres, until};

/// How long a test waits to see that nothing happens.
const BRIEFLY: Duration = Duration::from_millis(100);

async fn proxy_to_echo_server() -> Proxy {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy = Proxy::to(listener.local_addr().unwrap().port());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (mut from, mut to) = client.into_split();
            tokio::spawn(async move { copy(&mut from, &mut to).await });
        }
    });
    proxy
}

async fn connect(proxy: &Proxy) -> TcpStream {
    TcpStream::connect(("127.0.0.1", proxy.port)).await.unwrap()
}

async fn echoes(client: &mut TcpStream) -> bool {
    client.write_u8(1).await.is_ok() && timeout(PATIENCE, client.read_u8()).await.unwrap().is_ok()
}

#[tokio::test]
async fn proxy_delays_connects_and_replies() {
    let (proxy, start) = (proxy_to_echo_server().await, Instant::now());
    proxy.set_connect_delay(BRIEFLY);
    let mut client = connect(&proxy).await;
    assert!(echoes(&mut client).await && start.elapsed() >= BRIEFLY);

    proxy.set_round_trip(BRIEFLY);
    let start = Instant::now();
    assert!(echoes(&mut client).await && start.elapsed() >= BRIEFLY);
    assert_eq!((proxy.round_trips(), proxy.request_bytes()), (2, 2));
}

#[tokio::test]
async fn proxy_delivers_held_bytes_when_it_resumes() {
    let proxy = proxy_to_echo_server().await;
    let mut client = connect(&proxy).await;
    for fault in [Proxy::silence, Proxy::pause, Proxy::hold_replies] {
        assert!(echoes(&mut client).await);
        fault(&proxy);
        client.write_u8(7).await.unwrap();
        assert!(timeout(BRIEFLY, client.read_u8()).await.is_err());
        proxy.resume();
        assert_eq!(timeout(PATIENCE, client.read_u8()).await.unwrap().unwrap(), 7);
    }
}

#[tokio::test]
async fn proxy_cuts_retargets_and_counts_connections() {
    let proxy = proxy_to_echo_server().await;
    let mut old = connect(&proxy).await;
    assert!(echoes(&mut old).await);
    proxy.cut();
    assert!(!echoes(&mut old).await);

    let (mut new, dead) = (connect(&proxy).await, DeadPort::new());
    assert!(echoes(&mut new).await);
    proxy.retarget(dead.number());
    assert!(!echoes(&mut connect(&proxy).await).await);
    assert!(echoes(&mut new).await);
    assert_eq!((proxy.connections(), proxy.open_connections()), (3, 1));
    drop(new);
    until("all are closed", async || proxy.open_connections() == 0).await;
}

#[test]
fn ledger_agrees_with_a_set_of_single_values() {
    let mut random = fastrand::Rng::with_seed(1);
    for base in [0, u64::MAX - 63].repeat(200) {
        let (mut ledger, mut seen) = (Ledger::default(), BTreeSet::new());
        for _ in 0..20 {
            let first = base + random.u64(..60);
            let values = first..=first + random.u64(..5);
            let floor = random.bool().then(|| base + random.u64(..60));
            let expected = match (values.clone().find(|value| seen.contains(value)), floor) {
                (Some(value), _) => Err(Violation::Repeated(value)),
                (_, Some(floor)) if floor >= first => Err(Violation::Stale { value: first, floor }),
                _ => Ok(()),
            };
            assert_eq!(ledger.record(floor, values.clone()), expected);
            seen.extend(values);
            assert_eq!(ledger.highest().as_ref(), seen.last());
        }
        assert!((base..=base + 63).all(|value| ledger.contains(value) == seen.contains(&value)));
    }
}

#[tokio::test]
async fn traffic_reports_a_stale_value_when_it_is_dropped() {
    let memory = Memory::new();
    let clock = CoalesceLayer::new().layer(memory.clone());
    let rival = CoalesceLayer::new().layer(Memory::new());
    memory.raise_to(Timestamp::new(1 << 40)).await.unwrap();
    let traffic = Traffic::start(&[clock.clone(), rival.clone()]);
    let has_run = async || [&clock, &rival].iter().all(|it| it.stats().requests > 100);
    until("both have given out values", has_run).await;
    assert!(catch_unwind(AssertUnwindSafe(|| drop(traffic))).is_err());
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn process_is_restarted_after_a_crash() {
    let site = Site::new();
    let mut server = site.start(DURABLE).await;
    site.store().create().await.unwrap();
    assert_eq!(one(&site.store()).await.unwrap(), 1);
    server.freeze().await;
    server.crash().await;
    assert!(one(&site.store().retry_for(Duration::ZERO)).await.is_err());
    server.restart().await;
    assert_eq!(one(&site.store().retry_for(PATIENCE)).await.unwrap(), 2);
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn frozen_process_includes_its_children() {
    let server = postgres::Server::new().await;
    let store = server.store().timeout(PATIENCE);
    one(&store).await.unwrap();
    server.process().freeze().await;
    let mut call = Box::pin(one(&store));
    assert!(timeout(BRIEFLY, &mut call).await.is_err());
    server.process().wake();
    assert_eq!(call.await.unwrap(), 2);
}
