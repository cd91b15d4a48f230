//! Connections belong to the store, and do not depend on how many calls there are or how they end.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::{sleep, timeout};
use tower::Layer;
use tower_coalesce::store::{Any, Postgres, Redis};
use tower_coalesce::{CoalesceLayer, Timestamp};

use super::{MAX_CONNECTIONS, ROUND_TRIP, first_value, server_with, store_without_retries, tenant};
use crate::common::checks::one;
use crate::common::postgres::{Server, url};
use crate::common::redis::{self, DURABLE, Site};
use crate::common::{PATIENCE, Proxy, until};

const TENANTS: u64 = 2000;

/// Calls every tenant twice, at 5,000 calls a second, and returns the values in that order.
async fn call_quiet_tenants(store: Any) -> Vec<u64> {
    let open = |n: u64| CoalesceLayer::new().layer(store.sequence(&n.to_string()).unwrap());
    let clocks: Vec<_> = (0..TENANTS).map(open).collect();
    let mut calls = Vec::new();
    for wave in clocks.chunks(50).chain(clocks.chunks(50)) {
        for clock in wave {
            let clock = clock.clone();
            calls.push(tokio::spawn(async move { clock.fresh().await.unwrap().get() }));
        }
        sleep(Duration::from_millis(10)).await;
    }
    timeout(PATIENCE, join_all(calls)).await.unwrap().into_iter().map(Result::unwrap).collect()
}

/// Cancels many calls. The first ones are cancelled before a connection can be made.
async fn give_up_again_and_again(store: Any) {
    let clock = CoalesceLayer::new().layer(store);
    for _ in 0..100 {
        _ = timeout(ROUND_TRIP / 4, clock.fresh()).await;
        // Lets the worker see that the request has no caller left.
        sleep(ROUND_TRIP / 4).await;
    }
    clock.fresh().await.unwrap();
    assert!(clock.stats().abandoned_requests > 2 * MAX_CONNECTIONS as u64, "{:?}", clock.stats());
}

fn redis(proxy: &Proxy) -> Any {
    Redis::new(&redis::url(proxy.port), "clock").unwrap().timeout(PATIENCE).into()
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn quiet_tenants_share_statements_on_a_distant_postgres() {
    let server = server_with(TENANTS).await;
    let proxy = Proxy::delayed(server.port.number(), ROUND_TRIP);
    let values = call_quiet_tenants(store_without_retries(proxy.port).into()).await;

    let first = (0..TENANTS).map(first_value);
    assert!(first.clone().chain(first.map(|value| value + 1)).eq(values));
    assert!(proxy.connections() <= MAX_CONNECTIONS, "{}", proxy.connections());
    assert!(proxy.round_trips() < 800, "{} round trips for 4,000 calls", proxy.round_trips());
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn quiet_tenants_share_one_connection_to_a_distant_redis() {
    let site = Site::new();
    let _server = site.start(DURABLE).await;
    site.run::<()>(&["EVAL", &format!("for n = 0, {TENANTS} do redis.call('SET', n, 0) end"), "0"])
        .await;
    let proxy = Proxy::delayed(site.port.number(), ROUND_TRIP);
    let values = call_quiet_tenants(redis(&proxy)).await;
    assert_eq!(values, [[1; TENANTS as usize], [2; TENANTS as usize]].concat());
    assert_eq!(proxy.connections(), 1);
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn cancelled_calls_do_not_close_the_redis_connection() {
    let site = Site::new();
    let _server = site.start(DURABLE).await;
    site.run::<()>(&["SET", "clock", "0"]).await;
    for is_hybrid in [false, true] {
        let proxy = Proxy::delayed(site.port.number(), 2 * ROUND_TRIP);
        give_up_again_and_again(redis(&proxy).hybrid(is_hybrid).unwrap()).await;
        assert_eq!(proxy.connections(), 1);
    }
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn cancelled_calls_do_not_close_postgres_connections() {
    let server = Server::new().await;
    let proxy = Proxy::delayed(server.port.number(), 2 * ROUND_TRIP);
    give_up_again_and_again(store_without_retries(proxy.port).into()).await;
    assert!(proxy.connections() <= MAX_CONNECTIONS, "{}", proxy.connections());
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn cancelled_calls_fail_over_from_a_standby() {
    let primary = Server::new().await;
    let standby = Server::standby_of(primary.port.number()).await;
    // It takes two round trips to be refused there, and each caller waits for one.
    let far = Proxy::delayed(standby.port.number(), 3 * ROUND_TRIP);
    let store = Postgres::new(&url(&[far.port, primary.port.number()]), "orders").unwrap();
    let clock = CoalesceLayer::new().layer(store.hybrid(true));
    until("a call is answered", async || {
        timeout(3 * ROUND_TRIP, clock.fresh()).await.is_ok_and(|result| result.is_ok())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn waiting_for_a_connection_does_not_time_out() {
    let server = server_with(150).await;
    // One by one, on eight connections, the calls below take well over the timeout.
    let proxy = Proxy::delayed(server.port.number(), 5 * ROUND_TRIP);
    let store = store_without_retries(proxy.port).timeout(Duration::from_secs(3));
    let call = async |n| {
        let (old, new) = (tenant(&store, n), tenant(&store, 1000 + n));
        tokio::try_join!(new.create(), old.check(), old.raise_to(Timestamp::new(0)), one(&old))
    };
    for result in timeout(PATIENCE, join_all((0..150).map(call))).await.unwrap() {
        result.unwrap();
    }
    assert!(proxy.connections() <= MAX_CONNECTIONS, "{}", proxy.connections());
}
