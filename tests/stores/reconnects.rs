//! Every store that has sequences recovers from an outage with many tenants and a slow connect.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use axum::http::Uri;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tower_coalesce::store::{Any, Error, Redis};

use crate::common::checks::{PASSWORD, one};
use crate::common::redis::{self, Cluster, Sentinels, Site, VOLATILE, with_password};
use crate::common::{DeadPort, PATIENCE, Process, Proxy, oracle, postgres, serve};

const TENANTS: u32 = 1_000;
/// Longer than the stores' `timeout`, so that the waiting requests have every possible age.
const OUTAGE: Duration = Duration::from_secs(3);
/// Enough to fill the largest pool three times.
const MAX_CONNECTS: usize = 250;

type Calls = JoinSet<Result<u64, Error>>;

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// The server closes each connection.
    Down,
    /// The server accepts connections, and does not answer.
    Frozen,
}

/// `url` returns the store's URL for a port, and the server listens on `port`. The tenants use
/// `sequences` names, `0`, `1` and so on, which must be ready for use.
async fn assert_recovers(port: u16, sequences: u32, url: impl Fn(u16) -> String) {
    for fault in [Fault::Down, Fault::Frozen] {
        let (proxy, dead) = (Proxy::delayed(port, Duration::from_millis(70)), DeadPort::new());
        proxy.set_connect_delay(Duration::from_millis(100));
        let store = Any::new(&url(proxy.port), "0").unwrap().retry_for(PATIENCE / 2);
        one(&store).await.unwrap();

        match fault {
            Fault::Down => {
                proxy.retarget(dead.number());
                proxy.cut();
            }
            Fault::Frozen => proxy.pause(),
        }
        let mut calls = start_calls(&store, sequences).await;
        assert!(calls.try_join_next().is_none(), "{fault:?}: a call ended during the outage");
        // The old connections stay unusable, so the store must connect again.
        proxy.retarget(port);
        proxy.cut();
        proxy.resume();

        assert_all_succeed(calls, fault).await;
        let connects = proxy.connections();
        assert!(connects <= MAX_CONNECTS, "{fault:?}: {connects} connects");
    }
}

/// Starts one call for each tenant, spread evenly over `OUTAGE`.
async fn start_calls(store: &Any, sequences: u32) -> Calls {
    let (start, mut calls) = (Instant::now(), JoinSet::new());
    for number in 1..=TENANTS {
        let tenant = store.sequence(&(number % sequences).to_string()).unwrap();
        calls.spawn(async move { one(&tenant).await });
        sleep_until(start + OUTAGE * number / TENANTS).await;
    }
    calls
}

async fn assert_all_succeed(calls: Calls, fault: Fault) {
    let errors: Vec<_> = calls.join_all().await.into_iter().filter_map(Result::err).collect();
    assert!(errors.is_empty(), "{fault:?}: {} calls failed: {:#}", errors.len(), errors[0]);
}

/// Like `assert_recovers`, but the outage ends with a failover. The servers use each other's proxies
/// too, so this counts the store's logins.
async fn assert_follows_failover(store: Redis, primary: &mut Process, fault: Fault) {
    let (store, logins) = with_password(store, PASSWORD, Duration::from_millis(100));
    let store = store.retry_for(PATIENCE / 2).into();
    one(&store).await.unwrap();
    match fault {
        Fault::Down => primary.crash().await,
        Fault::Frozen => primary.freeze().await,
    }
    let start = Instant::now();
    assert_all_succeed(start_calls(&store, TENANTS).await, fault).await;
    // An election has no fixed length, so the limit is a rate.
    let limit = MAX_CONNECTS as f64 * start.elapsed().div_duration_f64(OUTAGE);
    assert!(logins.load(SeqCst) <= limit as usize, "{logins:?} logins in {:?}", start.elapsed());
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis_sentinel() {
    let mut setup = Sentinels::start().await;
    assert_follows_failover(setup.store(), &mut setup.servers[0].process, Fault::Frozen).await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis_cluster() {
    let mut cluster = Cluster::start().await;
    assert_follows_failover(cluster.store(), &mut cluster.nodes[0].process, Fault::Down).await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    assert_recovers(site.port.number(), TENANTS, redis::url).await;
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn postgres() {
    let server = postgres::Server::new().await;
    let rows = format!("SELECT n::text, 0 FROM generate_series(0, {TENANTS}) n");
    server.sql(&format!("INSERT INTO counters {rows}")).await;
    assert_recovers(server.port.number(), TENANTS, |port| postgres::url(&[port])).await;
}

#[tokio::test]
async fn timelock() {
    let state = tempfile::tempdir().unwrap();
    let url: Uri = serve(oracle::app(state.path()).unwrap()).await.parse().unwrap();
    let through = |port| format!("timelock+http://127.0.0.1:{port}");
    // The oracle takes 500 namespaces, as TimeLock does by default.
    assert_recovers(url.port_u16().unwrap(), 500, through).await;
}
