//! How many connections a store opens, and when it closes them.

use std::future::ready;
use std::io;
use std::num::NonZeroUsize;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use tokio::time::timeout;
use tower_coalesce::Timestamp;
use tower_coalesce::store::{ErrorKind, Postgres};

use super::{orders, skip_time};
use crate::common::checks::{assert_fails, one};
use crate::common::postgres::{Server, url};
use crate::common::{PATIENCE, Proxy, until};

const ROUND_TRIP: Duration = Duration::from_millis(20);

/// Keeps every connection of `store` busy until `proxy` has accepted `connections`.
async fn open_connections(store: &Postgres, proxy: &Proxy, connections: usize) {
    // Each `current` has a statement of its own.
    let burst = async || try_join_all((0..40).map(|_| store.current())).await.unwrap();
    until("the connections are open", async || {
        burst().await;
        proxy.connections() >= connections
    })
    .await;
    burst().await;
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn store_uses_max_connections_and_no_more() {
    let server = Server::new().await;
    for max in [1, 3, 12] {
        let proxy = Proxy::delayed(server.port.number(), ROUND_TRIP);
        let store = orders(&url(&[proxy.port])).timeout(PATIENCE);
        // The limit also applies if the store was used before.
        store.check().await.unwrap();
        let store = store.max_connections(NonZeroUsize::new(max).unwrap());
        open_connections(&store.sequence("orders").unwrap(), &proxy, 1 + max).await;
        assert_eq!(proxy.connections(), 1 + max);
    }
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn one_connection_serves_every_operation_while_other_rows_are_locked() {
    let server = Server::new().await;
    server.sql("INSERT INTO counters SELECT 'locked' || n, 0 FROM generate_series(0, 19) n").await;
    let proxy = Proxy::to(server.port.number());
    let store = orders(&url(&[proxy.port])).max_connections(NonZeroUsize::MIN);
    let store = store.timeout(4 * PATIENCE).retry_for(Duration::ZERO);
    let lock = server.lock_rows("name LIKE 'locked%'").await;

    let call_locked = async |n| one(&store.sequence(&format!("locked{n}"))?).await;
    let use_free = async |n| {
        let tenant = store.sequence(&format!("free{n}")).unwrap();
        assert_fails(one(&tenant).await, ErrorKind::NoCounter, "`create`");
        tenant.create().await.unwrap();
        tenant.raise_to(Timestamp::new(n)).await.unwrap();
        tenant.check().await.unwrap();
        assert_eq!(one(&tenant).await.unwrap(), n + 1);
    };
    let free = async {
        timeout(PATIENCE, join_all((0..20).map(use_free))).await.expect("free rows wait");
        drop(lock);
    };
    let (locked, ()) = tokio::join!(try_join_all((0..20).map(call_locked)), free);
    assert_eq!(locked.unwrap(), [1; 20]);
    assert_eq!(proxy.connections(), 1);
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn idle_connections_close_except_the_last() {
    let server = Server::new().await;
    let proxy = Proxy::delayed(server.port.number(), ROUND_TRIP);
    let store = orders(&url(&[proxy.port])).timeout(PATIENCE);
    let one_is_left = async || {
        let closed = until("they are closed", async || proxy.open_connections() == 1);
        // A wait of 30 s would pass even if the skipped time had not been enough.
        timeout(Duration::from_secs(15), closed).await.expect("idle connections stay open");
    };

    open_connections(&store, &proxy, 8).await;
    skip_time(Duration::from_secs(15)).await;
    assert_eq!(one(&store).await.unwrap(), 1);
    assert_eq!(proxy.open_connections(), 8);
    // That call kept only one connection in use.
    skip_time(Duration::from_secs(15)).await;
    one_is_left().await;

    // Without any call, too.
    open_connections(&store, &proxy, 15).await;
    skip_time(Duration::from_secs(30)).await;
    one_is_left().await;

    skip_time(Duration::from_secs(600)).await;
    assert_eq!(one(&store).await.unwrap(), 2);
    assert_eq!((proxy.connections(), proxy.open_connections()), (15, 1));

    drop(store);
    until("the last one is closed", async || proxy.open_connections() == 0).await;
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn waiting_tenants_share_one_refused_login() {
    let server = Server::new().await;
    let proxy = Proxy::to(server.port.number());
    let url = format!("postgres://app@127.0.0.1:{}/postgres?sslmode=disable", proxy.port);
    let store = orders(&url).password_with(|| ready(io::Result::Ok("wrong".into())));
    let store = store.timeout(PATIENCE);

    let call = async |n: u32| one(&store.sequence(&n.to_string()).unwrap()).await.unwrap_err();
    for error in join_all((0..2000).map(call)).await {
        assert_eq!(error.kind(), ErrorKind::Denied, "{error:#}");
        assert!(error.to_string().contains("SQLSTATE 28P01"), "{error:#}");
    }
    assert!(proxy.connections() <= 3, "{} logins", proxy.connections());
}
