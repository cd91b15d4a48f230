//! Rows that another transaction has locked.

use std::time::{Duration, Instant};

use futures::future::join_all;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tower::Layer;
use tower_coalesce::CoalesceLayer;
use tower_coalesce::store::{ErrorKind, Postgres};

use super::{MAX_CONNECTIONS, first_value, server_with, store_without_retries, tenant};
use crate::common::checks::one;
use crate::common::postgres::{Server, app_url};
use crate::common::{PATIENCE, Proxy, Traffic};

const LOCKED: u64 = 64;

/// Calls each of the locked tenants once. A task returns the number of its tenant.
async fn call_locked(store: &Postgres) -> JoinSet<u64> {
    let call = |n| {
        let tenant = tenant(store, n);
        async move {
            assert_eq!(one(&tenant).await.unwrap(), first_value(n));
            n
        }
    };
    let calls = (0..LOCKED).map(call).collect();
    tokio::task::yield_now().await;
    calls
}

/// Asserts that the counter `orders` of `store` is served while all other rows are locked.
async fn assert_is_served(server: &Server, store: Postgres) {
    let lock = server.lock_rows("name <> 'orders'").await;
    let mut calls = call_locked(&store).await;

    // No wait for a lock may last until the timeout, which is later than this one.
    let free = async {
        for _ in 0..100 {
            one(&store).await.unwrap();
        }
    };
    timeout(PATIENCE, free).await.expect("the free tenant waits");
    assert!(calls.try_join_next().is_none());

    drop(lock);
    timeout(PATIENCE, calls.join_all()).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn free_tenant_is_served_while_64_rows_are_locked_and_called() {
    let server = server_with(LOCKED).await;
    let proxy = Proxy::to(server.port.number());
    assert_is_served(&server, store_without_retries(proxy.port)).await;
    assert!(proxy.connections() <= MAX_CONNECTIONS, "{}", proxy.connections());
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn contended_tenant_is_served_while_64_rows_are_locked_and_called() {
    let server = server_with(LOCKED).await;
    let rivals =
        [(); 4].map(|()| CoalesceLayer::new().layer(store_without_retries(server.port.number())));
    let traffic = Traffic::start(&rivals);
    traffic.flows().await;
    assert_is_served(&server, store_without_retries(server.port.number())).await;
}

#[tokio::test]
#[ignore = "needs Debian's postgresql and pgbouncer"]
async fn locked_rows_do_not_keep_the_connection_of_a_pooler() {
    let server = server_with(LOCKED).await;
    let (_pooler, port) = server.pooler().await;
    let store = Postgres::new(&app_url(port.number()), "orders").unwrap();
    assert_is_served(&server, store.timeout(4 * PATIENCE).retry_for(Duration::ZERO)).await;
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn locked_rows_are_awaited_without_spinning_and_each_by_itself() {
    let server = server_with(LOCKED).await;
    let proxy = Proxy::to(server.port.number());
    let _others = server.lock_rows("name <> '40'").await;
    let lock = server.lock_rows("name = '40'").await;
    let mut calls = call_locked(&store_without_retries(proxy.port)).await;

    sleep(Duration::from_millis(500)).await;
    let (before, since) = (proxy.round_trips(), Instant::now());
    sleep(Duration::from_secs(1)).await;
    let rate = (proxy.round_trips() - before) as f64 / since.elapsed().as_secs_f64();
    assert!(rate < 500.0, "{rate} statements a second");

    drop(lock);
    let served = timeout(PATIENCE, calls.join_next()).await.expect("it waits for the others");
    assert_eq!(served.unwrap().unwrap(), 40);
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn row_that_stays_locked_times_out_alone() {
    let server = server_with(LOCKED).await;
    // Only requests with the same timeout share a statement.
    let [store, other] = [(); 2]
        .map(|()| store_without_retries(server.port.number()).timeout(Duration::from_secs(3)));
    let _lock = server.lock_rows("name = 'orders'").await;

    let free = async |n| assert_eq!(one(&tenant(&store, n)).await.unwrap(), first_value(n));
    let all = async { tokio::join!(one(&store), join_all((0..LOCKED).map(free)), one(&other)) };
    let (together, _, alone) = timeout(PATIENCE, all).await.unwrap();
    let (together, alone) = (together.unwrap_err(), alone.unwrap_err());
    assert_eq!(together.kind(), ErrorKind::Unavailable, "{together:#}");
    assert_eq!(together.to_string(), alone.to_string());
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn hot_counter_starves_no_client_not_even_one_with_other_tenants() {
    let server = Server::new().await;
    server.sql("INSERT INTO counters VALUES ('0', 0)").await;
    let stores = [(); 6].map(|()| store_without_retries(server.port.number()));
    let clock = |store| CoalesceLayer::new().layer(store);
    // A statement for one row may wait for its lock, where one for several must not.
    let beside = Traffic::start(&[clock(tenant(&stores[0], 0))]);
    let hot = Traffic::start(&stores.map(clock));
    tokio::join!(hot.flows(), beside.flows());
    assert_eq!(hot.errors() + beside.errors(), 0);
}
