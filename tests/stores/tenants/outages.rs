//! PostgreSQL's connections when some of them are stuck, or cannot be made.

use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tower_coalesce::store::{ErrorKind, Postgres};

use super::{MAX_CONNECTIONS, ROUND_TRIP, first_value, server_with, store_without_retries, tenant};
use crate::common::checks::one;
use crate::common::postgres::{Server, app_url};
use crate::common::{PATIENCE, Proxy, until};

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn backends_do_not_pile_up_while_the_synchronous_standby_is_down() {
    const BACKENDS: &str = "SELECT count(*) FROM pg_stat_activity \
                            WHERE backend_type = 'client backend' AND application_name <> 'psql'";
    let primary = server_with(120).await;
    let mut standby = primary.synchronous_standby().await;
    let store = store_without_retries(primary.port.number());
    standby.crash().await;

    // Half of the callers give up, and half wait until their attempt times out.
    let short_timeout = store.clone().timeout(Duration::from_millis(200));
    let mut calls = JoinSet::new();
    let mut most = 0;
    for n in 0..120 {
        let tenant = tenant(&short_timeout, n);
        let deadline = if n % 2 == 0 { ROUND_TRIP } else { PATIENCE };
        calls.spawn(async move {
            match timeout(deadline, one(&tenant)).await {
                Ok(result) => assert_eq!(result.unwrap_err().kind(), ErrorKind::Unavailable),
                Err(_) => assert_eq!(deadline, ROUND_TRIP, "the call never ends"),
            }
        });
        sleep(ROUND_TRIP).await;
        most = most.max(primary.sql(BACKENDS).await.parse().unwrap());
    }
    calls.join_all().await;
    most = most.max(primary.sql(BACKENDS).await.parse().unwrap());
    assert!((1..=MAX_CONNECTIONS).contains(&most), "{most} backends");

    standby.start().await;
    until("the store has recovered", async || one(&short_timeout).await.is_ok()).await;
    let store = store.retry_for(PATIENCE);
    let call = async |n| assert!(one(&tenant(&store, n)).await.unwrap() >= first_value(n));
    timeout(PATIENCE, join_all((0..120).map(call))).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn refused_connection_fails_nobody_while_another_serves() {
    let server = server_with(100).await;
    server.sql("ALTER ROLE app NOSUPERUSER CONNECTION LIMIT 1; GRANT ALL ON counters TO app").await;
    let proxy = Proxy::delayed(server.port.number(), 5 * ROUND_TRIP);
    let store = Postgres::new(&app_url(proxy.port), "orders").unwrap();
    let store = store.timeout(PATIENCE).retry_for(Duration::ZERO);
    one(&store).await.unwrap();

    let call = async |n| {
        sleep(ROUND_TRIP * n as u32).await;
        assert_eq!(one(&tenant(&store, n)).await.unwrap(), first_value(n));
    };
    join_all((0..100).map(call)).await;
    assert!(proxy.connections() > 1, "no connection was refused");
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn idle_runtimes_do_not_stop_the_others() {
    let server = Server::new().await;
    let store = server.store().timeout(Duration::from_millis(500)).retry_for(PATIENCE / 2);
    let mut idle = Vec::new();
    for _ in 0..2 * MAX_CONNECTIONS {
        // It is never driven, so neither is any task that the call starts on it.
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let entered = runtime.enter();
        assert!(one(&store).now_or_never().is_none());
        drop(entered);
        idle.push(runtime);
    }
    let result = one(&store).await;
    idle.into_iter().for_each(Runtime::shutdown_background);
    result.unwrap();
}
