//! The example's driver, on a real MariaDB.

use std::time::Duration;

use futures::future::{join_all, try_join_all};
use tower_coalesce::Timestamp;
use tower_coalesce::store::{Any, ErrorKind};

use crate::common::checks::{PASSWORD, assert_fails, one, traffic};
use crate::common::suite::{Abilities, behaves};
use crate::common::{PATIENCE, Proxy, example, fails_with, prints, until};
use crate::driver::MySql;
use crate::driver::pool::select_if_enabled;
use crate::mariadb::{Server, url};

fn open(port: u16) -> Any {
    Any::from_driver(MySql::new(&url(port), "commits").unwrap()).retry_for(PATIENCE)
}

#[tokio::test]
#[ignore = "needs Debian's mariadb-server"]
async fn passes_the_shared_suite() {
    let server = Server::start(&[]).await;
    let [store, other] = [(); 2].map(|()| open(server.port.number()));
    assert_fails(one(&store).await, ErrorKind::NoCounter, "doesn't exist");
    behaves([store.clone(), other], Abilities { can_be_hybrid: false, ..Abilities::ALL }).await;
    store.check().await.unwrap();

    for name in ["acme", "ACME", "acme "] {
        let tenant = store.sequence(name).unwrap();
        assert_fails(one(&tenant).await, ErrorKind::NoCounter, "`create`");
        assert_fails(tenant.raise_to(Timestamp::new(5)).await, ErrorKind::NoCounter, "`create`");
        tenant.create().await.unwrap();
        assert_eq!(one(&tenant).await.unwrap(), 1, "{name:?}");
    }
}

#[tokio::test]
#[ignore = "needs Debian's mariadb-server"]
async fn no_call_fails_through_a_crash_and_killed_or_silent_connections() {
    let mut server = Server::start(&[]).await;
    let proxy = Proxy::to(server.port.number());
    open(proxy.port).create().await.unwrap();
    let traffic = traffic([open(proxy.port), open(proxy.port)]);
    traffic.flows().await;

    server.sql("KILL CONNECTION USER app").await;
    traffic.flows().await;
    server.restart().await;
    traffic.flows().await;
    proxy.silence();
    traffic.flows().await;
    until("the silent connections are closed", async || proxy.silent_connections() == 0).await;
    assert_eq!(traffic.errors(), 0);
}

#[tokio::test]
#[ignore = "needs Debian's mariadb-server"]
async fn thousand_tenants_share_their_connects_in_an_outage() {
    let mut server = Server::start(&[]).await;
    let proxy = Proxy::to(server.port.number());
    let store = open(proxy.port);
    store.create().await.unwrap();
    server.sql("USE shop; INSERT INTO counters SELECT seq, 0 FROM seq_1_to_1000").await;
    let tenants =
        |store: &Any| Vec::from_iter((1..=1000).map(|n| store.sequence(&n.to_string()).unwrap()));

    proxy.set_connect_delay(Duration::from_millis(100));
    server.process.crash().await;
    let stores = tenants(&store);
    let recover = async {
        until("connects have failed", async || proxy.connections() > 5).await;
        server.restart().await;
    };
    tokio::join!(try_join_all(stores.iter().map(one)), recover).0.unwrap();

    let wrong = MySql::new(&url(proxy.port).replace('@', "x@"), "commits").unwrap();
    for result in join_all(tenants(&Any::from_driver(wrong)).iter().map(one)).await {
        assert_fails(result, ErrorKind::Denied, "Access denied");
    }
    assert!(proxy.connections() < 250, "{} connects", proxy.connections());
}

#[tokio::test]
#[ignore = "needs Debian's mariadb-server"]
async fn check_refuses_unsafe_settings_and_requests_refuse_bad_rows() {
    let server = Server::start(&["--log-bin", "--sync-binlog=1"]).await;
    let port = server.port.number();
    open(port).create().await.unwrap();
    let (flush, table) = ("SET GLOBAL innodb_flush_log_at_trx_commit", "ALTER TABLE shop.counters");
    for (prefix, wrong, right, kind, cause) in [
        (flush, "= 2", "= 1", ErrorKind::Unsafe, "set innodb_flush_log_at_trx_commit"),
        ("SET GLOBAL sync_binlog", "= 0", "= 1", ErrorKind::Unsafe, "set sync_binlog"),
        (table, "ENGINE MyISAM", "ENGINE InnoDB", ErrorKind::Unsafe, "to InnoDB"),
        (
            table,
            "MODIFY name CHAR(9)",
            "MODIFY name VARBINARY(255)",
            ErrorKind::Unsafe,
            "VARBINARY",
        ),
        ("SET GLOBAL read_only", "= 1", "= 0", ErrorKind::Unavailable, "connect to the primary"),
    ] {
        server.sql(&format!("{prefix} {wrong}")).await;
        let store = open(port).timeout(PATIENCE).retry_for(Duration::ZERO);
        assert_fails(one(&store).await, kind, cause);
        assert_fails(store.check().await, kind, cause);
        assert_fails(store.sequence("missing").unwrap().check().await, kind, cause);
        server.sql(&format!("{prefix} {right}")).await;
        open(port).check().await.unwrap();
    }

    let store = open(port);
    for last in [-5, i64::MAX] {
        server.sql(&format!("UPDATE shop.counters SET last = {last}")).await;
        assert_fails(one(&store).await, ErrorKind::BadCounter, "of range");
        assert_eq!(store.clone().values::<i64>().current().await.unwrap(), last);
    }
    server.sql("UPDATE shop.counters SET last = 7").await;
    let undo = "CREATE TRIGGER shop.undone BEFORE UPDATE ON shop.counters FOR EACH ROW";
    server.sql(&format!("{undo} SET NEW.last = OLD.last")).await;
    assert_fails(one(&store).await, ErrorKind::BadCounter, "trigger");
    assert_fails(store.raise_to(Timestamp::new(9)).await, ErrorKind::BadCounter, "did not raise");

    server.sql("REVOKE UPDATE ON shop.* FROM app@localhost").await;
    assert_fails(open(port).check().await, ErrorKind::Denied, "UPDATE command denied");
}

#[tokio::test]
#[ignore = "needs Debian's mariadb-server"]
async fn example_creates_checks_and_takes_values() {
    let server = Server::start(&[]).await;
    let url = url(server.port.number());
    fails_with(example("mysql").arg(&url), "does not exist").await;
    assert_eq!(prints(example("mysql").args([&url, "--create"])).await, "1 to 100; requests: 1\n");
    fails_with(example("mysql").args([&url, "--above=101"]), "is at 100, but 101").await;
}

/// The words are those of MariaDB 12. The two server settings are enums on every version.
#[tokio::test]
#[ignore = "needs Debian's mariadb-server"]
async fn read_only_is_recognised_as_a_number_or_as_a_word() {
    let server = Server::start(&["--query-cache-type=OFF", "--delay-key-write=ON"]).await;
    for on in ["1", "'ON'", "'NO_LOCK'", "'NO_LOCK_NO_ADMIN'", "@@delay_key_write"] {
        assert!(server.has_rows(&select_if_enabled(on)).await, "{on}");
    }
    for off in ["0", "'OFF'", "@@query_cache_type"] {
        assert!(!server.has_rows(&select_if_enabled(off)).await, "{off}");
    }
}

#[tokio::test]
#[ignore = "needs Debian's mariadb-server"]
async fn create_above_never_stores_a_lower_value() {
    let server = Server::start(&[]).await;
    let store = open(server.port.number());
    store.create_above(Timestamp::new(50)).await.unwrap();
    assert_eq!(one(&store).await.unwrap(), 51);

    server.sql("ALTER TABLE shop.counters ADD CHECK (last >= 7)").await;
    let store = store.sequence("new").unwrap();
    for (value, next) in [(100, 101), (7, 102), (200, 201)] {
        store.create_above(Timestamp::new(value)).await.unwrap();
        assert_eq!(one(&store).await.unwrap(), next);
    }
}

#[test]
fn bad_input_is_refused_without_the_password() {
    for url in ["u:$@a/db", "mysql://u:$@a", "mysql://u:1/$@a/db", "mysql://a/db?$=1", "x$://a/db"]
    {
        assert_fails(
            MySql::new(&url.replace('$', PASSWORD), "k"),
            ErrorKind::Config,
            "mysql://USER",
        );
    }
    assert_fails(MySql::new(&url(1), &"x".repeat(256)), ErrorKind::Config, "at most 255 bytes");
}
