mod check;
mod pool;
mod rows;
mod standbys;
mod verification;

use std::time::Duration;

use futures::future::try_join_all;
use tokio::time;
use tower::Layer;
use tower_coalesce::CoalesceLayer;
use tower_coalesce::store::{ErrorKind, Postgres};

use crate::common::checks::{PASSWORD, fails_at_once, one, serves_impatient_callers, traffic};
use crate::common::mock::BlackHole;
use crate::common::postgres::{Server, app_url, url};
use crate::common::{DeadPort, PATIENCE, until};

/// The sessions of other clients than the one that asks.
const OTHERS: &str =
    "FROM pg_stat_activity WHERE backend_type = 'client backend' AND application_name <> 'psql'";

fn orders(url: &str) -> Postgres {
    Postgres::new(url, "orders").unwrap()
}

async fn skip_time(duration: Duration) {
    time::pause();
    time::advance(duration).await;
    time::resume();
}

#[tokio::test]
#[ignore = "needs Debian's postgresql and pgbouncer"]
async fn commit_that_missed_the_standby_grants_nothing() {
    let mut primary = Server::new().await;
    let mut standby = primary.synchronous_standby().await;
    let (_pooler, pooled) = primary.pooler().await;
    assert_eq!(one(&primary.store()).await.unwrap(), 1);
    standby.crash().await;

    for url in [primary.url(), app_url(pooled.number())] {
        let postgres = orders(&url).timeout(PATIENCE).retry_for(Duration::ZERO);
        let cancel =
            "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
        tokio::join!(
            fails_at_once(&postgres, "may not have reached the synchronous standby"),
            until("the wait is cancelled", async || primary.sql(cancel).await == "t"),
        );
    }
    assert_eq!(primary.sql("SELECT last FROM counters").await, "3");

    primary.crash().await;
    standby.start().await;
    standby.promote().await;
    assert_eq!(one(&standby.store()).await.unwrap(), 2);
}

#[tokio::test]
#[ignore = "needs Debian's postgresql and pgbouncer"]
async fn pooler_in_transaction_mode_works_and_is_left_clean() {
    let server = Server::new().await;
    let (_pooler, port) = server.pooler().await;
    let url = app_url(port.number());
    let state = "SELECT name, setting FROM pg_settings UNION SELECT name, statement \
                 FROM pg_prepared_statements UNION SELECT 'pid', pg_backend_pid()::text ORDER BY 1";
    let before = server.sql_at(&url, state).await;

    let traffic = traffic([orders(&url), orders(&url)]);
    traffic.flows().await;
    assert_eq!(server.sql_at(&url, state).await, before);
    assert_eq!(traffic.errors(), 0);

    fails_at_once(&orders(&url.replace('@', "x@")), "authentication failed").await;
    fails_at_once(&orders(&format!("{url}x")), "no such database").await;
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn store_fails_over_from_a_server_that_drops_syns() {
    let (hole, server) = (BlackHole::new().await, Server::new().await);
    let url = url(&[hole.port, server.port.number()]);
    assert_eq!(one(&orders(&url).retry_for(Duration::ZERO)).await.unwrap(), 1);
    serves_impatient_callers(orders(&url).timeout(PATIENCE)).await;
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn attempt_on_a_locked_row_leaves_no_backend_waiting() {
    let server = Server::new().await;
    let (holder, driver) =
        tokio_postgres::connect(&(server.url() + "?application_name=psql"), tokio_postgres::NoTls)
            .await
            .unwrap();
    tokio::spawn(driver);
    holder.batch_execute("BEGIN; SELECT * FROM counters FOR UPDATE").await.unwrap();

    let error = one(&server.store().retry_for(Duration::ZERO)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable, "{error:#}");
    let count = format!("SELECT count(*) {OTHERS}");
    until("the backend has ended", async || server.sql(&count).await == "0").await;
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn only_create_makes_a_counter_and_it_resets_none() {
    let server = Server::new().await;
    server.sql("DROP TABLE counters").await;
    fails_at_once(&server.store(), "the table `counters` is missing").await;

    let postgres = server.store().retry_for(Duration::ZERO).timeout(PATIENCE);
    try_join_all((0..8).map(|_| postgres.create())).await.unwrap();
    assert_eq!(one(&postgres).await.unwrap(), 1);
    // This schema comes first in the search path.
    server.sql("CREATE SCHEMA test").await;
    postgres.create().await.unwrap();
    assert_eq!(one(&postgres).await.unwrap(), 2);

    server.sql("DELETE FROM counters").await;
    fails_at_once(&postgres, r#"no counter is named "orders""#).await;
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn wrong_password_fails_at_once_and_shows_its_code() {
    let server = Server::new().await;
    let url = app_url(server.port.number());
    let postgres = orders(&url.replace('@', "x@"));
    fails_at_once(&postgres, "password authentication failed").await;
    let error = CoalesceLayer::new().layer(postgres).fresh().await.unwrap_err();
    assert!(format!("{error:#}").contains("SQLSTATE 28P01"), "{error:#}");

    fails_at_once(&orders(&url.replace(PASSWORD, "")), "password missing").await;
    fails_at_once(&orders(&format!("{url}x")), "does not exist").await;
}

#[tokio::test]
async fn panic_in_password_with_fails_the_request() {
    async fn vault() -> std::io::Result<String> {
        panic!("no vault")
    }
    let dead = DeadPort::new();
    let postgres = orders(&url(&[dead.number()])).password_with(vault);
    assert_eq!(fails_at_once(&postgres, "no vault").await.kind(), ErrorKind::Other);
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn urls_work_as_typed() {
    let (dead, server) = (DeadPort::new(), Server::new().await);
    server.sql("ALTER ROLE app PASSWORD 'a/b#c?d,e f''@g'").await;
    let (dead, port, folder) = (dead.number(), server.port.number(), server.folder().display());
    let urls = [
        format!(" POSTGRESQL://test@localhost:{port}/postgres/ \n"),
        format!("postgres://app:a/b#c?d,e f'@g@127.0.0.1:{port}/postgres"),
        format!("postgres://app:a%2Fb%23c%3Fd%2Ce%20f%27%40g@127.0.0.1:{port}/postgres"),
        format!("{}, {}", url(&[dead]), url(&[port])),
        format!("{}?pgbouncer=true&application_name=a@b&sslmode=disable", url(&[dead, port])),
        format!("postgres:///postgres?user=test&host={folder}&port={port}"),
        format!("hostaddr=127.0.0.1 port={port} user=test dbname=postgres"),
        format!(
            r"host=127.0.0.1,localhost port = {dead},{port} user=app password='a/b#c?d,e f\'@g' dbname=postgres"
        ),
    ];
    for (url, expected) in urls.iter().zip(1..) {
        assert_eq!(one(&orders(url)).await.unwrap(), expected, "{url}");
    }
}
