//! `check` must fail where values could repeat, and where every call would fail.

use std::time::Duration;

use futures::future::join_all;
use tower_coalesce::store::ErrorKind;

use super::orders;
use crate::common::checks::{PASSWORD, assert_fails, fails_at_once, one};
use crate::common::postgres::{Server, app_url, url};
use crate::common::{DeadPort, PATIENCE, Proxy, until};

const LEAST_PERMISSIONS: &str =
    "ALTER ROLE app NOSUPERUSER; GRANT SELECT (name, last), UPDATE (last) ON counters TO app";

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn unlogged_table_is_unsafe_for_a_plain_counter() {
    let mut server = Server::new().await;
    let setup = "ALTER TABLE counters SET UNLOGGED;
        CREATE VIEW viewed AS SELECT * FROM counters;
        CREATE TABLE parted (LIKE counters) PARTITION BY LIST (name);
        CREATE UNLOGGED TABLE part PARTITION OF parted DEFAULT;
        INSERT INTO parted VALUES ('orders', 0);
        GRANT SELECT, UPDATE ON viewed, parted TO app";
    server.sql(&format!("{setup}; {LEAST_PERMISSIONS}")).await;
    let store = orders(&app_url(server.port.number())).timeout(PATIENCE);
    for (table, unlogged) in [("counters", "counters"), ("viewed", "counters"), ("parted", "part")]
    {
        let store = store.clone().table("public", table).unwrap();
        let fix = format!("ALTER TABLE {unlogged} SET LOGGED");
        assert_fails(store.check().await, ErrorKind::Unsafe, &fix);
        assert_fails(one(&store).await, ErrorKind::Unsafe, &fix);
        store.hybrid(true).check().await.unwrap();
    }

    server.sql("CHECKPOINT").await;
    server.crash().await;
    server.start().await;
    assert_fails(one(&store).await, ErrorKind::NoCounter, "call `create_above`");
    server.sql("ALTER TABLE counters SET LOGGED; INSERT INTO counters VALUES ('orders', 0)").await;
    store.check().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Debian's postgresql and pgbouncer"]
async fn two_primaries_are_unsafe_but_one_server_at_two_addresses_passes() {
    let (server, other) = tokio::join!(Server::new(), Server::new());
    let (port, dead) = (server.port.number(), DeadPort::new());
    let check = async |url: String| orders(&url).timeout(PATIENCE).check().await;
    for ports in [&[port, other.port.number()][..], &[dead.number(), other.port.number(), port]] {
        assert_fails(check(url(ports)).await, ErrorKind::Unsafe, "both accept writes");
    }

    let (proxy, (_pooler, pooled)) = (Proxy::to(port), server.pooler().await);
    check(url(&[port, proxy.port, dead.number()])).await.unwrap();
    check(format!("{},{}", app_url(pooled.number()), server.url())).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn url_that_names_two_databases_is_unsafe_even_while_one_server_is_down() {
    let (server, dead) = (Server::new().await, DeadPort::new());
    server.sql("CREATE DATABASE other").await;
    for port in [server.port.number(), dead.number()] {
        let urls = format!("{},postgres://test@127.0.0.1:{port}/other", server.url());
        let result = orders(&urls).timeout(PATIENCE).check().await;
        assert_fails(result, ErrorKind::Unsafe, "different databases");
    }
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn hybrid_counter_that_is_ahead_is_unsafe_with_an_asynchronous_standby() {
    let primary = Server::new().await;
    primary.sql(LEAST_PERMISSIONS).await;
    let _standby = Server::standby_of(primary.port.number()).await;
    let standbys = "SELECT count(*) FROM pg_stat_replication WHERE state = 'streaming'";
    until("it is attached", async || primary.sql(standbys).await == "1").await;
    let store = orders(&app_url(primary.port.number())).hybrid(true).timeout(PATIENCE);
    store.check().await.unwrap();

    let in_a_year = "extract(epoch FROM now() + interval '1 year') * 262144000";
    primary.sql(&format!("UPDATE counters SET last = {in_a_year}")).await;
    assert_fails(store.check().await, ErrorKind::Unsafe, "ahead of the server's clock");
    assert_fails(store.check().await, ErrorKind::Unsafe, "asynchronous standby");

    primary.make_standby_synchronous().await;
    store.check().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn policy_that_allows_only_select_is_denied_in_the_first_attempt() {
    let server = Server::new().await;
    let setup = "INSERT INTO counters SELECT n::text, 0 FROM generate_series(1, 30) n;
        ALTER TABLE counters ENABLE ROW LEVEL SECURITY;
        CREATE POLICY reads ON counters FOR SELECT USING (true)";
    server.sql(&format!("{setup}; {LEAST_PERMISSIONS}")).await;
    let store = orders(&app_url(server.port.number())).timeout(PATIENCE);
    assert_fails(store.check().await, ErrorKind::Denied, "add a policy FOR UPDATE");

    let call = async |name: String| {
        let error = fails_at_once(&store.sequence(&name).unwrap(), "row security policy").await;
        assert_eq!(error.kind(), ErrorKind::Denied);
    };
    call("orders".into()).await;
    join_all((1..=30).map(|n| call(n.to_string()))).await;

    server.sql("CREATE POLICY updates ON counters FOR UPDATE USING (true)").await;
    store.check().await.unwrap();
    assert_eq!(one(&store).await.unwrap(), 1);
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn check_fails_as_a_call_does() {
    let server = Server::new().await;
    let refuse = "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
        AS $$BEGIN RAISE 'refused at the commit'; END$$";
    server.sql(refuse).await;
    for (table, change, is_hybrid, cause) in [
        ("narrow", "ALTER TABLE narrow ALTER last TYPE integer", true, "integer out of range"),
        ("published", "CREATE PUBLICATION p FOR TABLE published", false, "replica identity"),
        ("capped", "ALTER TABLE capped ADD CHECK (last < 1)", false, "check constraint"),
        (
            "deferred",
            "CREATE CONSTRAINT TRIGGER t AFTER UPDATE ON deferred INITIALLY DEFERRED
                FOR EACH ROW EXECUTE FUNCTION refuse()",
            false,
            "refused at the commit",
        ),
    ] {
        server.sql(&format!("CREATE TABLE {table} AS TABLE counters")).await;
        let store = server.store().table("public", table).unwrap().hybrid(is_hybrid);
        let store = store.timeout(PATIENCE).retry_for(Duration::ZERO);
        store.check().await.unwrap();

        server.sql(change).await;
        let checked = store.check().await.expect_err(table);
        let called = fails_at_once(&store, cause).await;
        assert_eq!((checked.kind(), checked.to_string()), (called.kind(), called.to_string()));
        assert_fails(Err::<(), _>(checked), called.kind(), cause);
    }
}

#[tokio::test]
#[ignore = "needs Debian's postgresql and pgbouncer"]
async fn check_changes_nothing_and_refuses_a_trigger_that_resets_the_counter() {
    let server = Server::new().await;
    let setup = "CREATE TABLE audit (last bigint);
        CREATE FUNCTION on_update() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO audit VALUES (NEW.last); RETURN NEW; END';
        CREATE TRIGGER t BEFORE UPDATE ON counters FOR EACH ROW EXECUTE FUNCTION on_update()";
    server.sql(setup).await;
    let (_pooler, port) = server.pooler().await;
    let store = orders(&app_url(port.number())).timeout(PATIENCE);
    for is_hybrid in [false, true] {
        store.clone().hybrid(is_hybrid).check().await.unwrap();
    }
    assert_eq!(one(&store).await.unwrap(), 1);
    assert_eq!(server.sql("TABLE audit").await, "1");

    // The pooler has one connection, which a failed check must not leave in a transaction.
    server.sql("ALTER TABLE audit ADD CHECK (last = 1)").await;
    assert_fails(store.check().await, ErrorKind::BadCounter, "check constraint");
    assert_eq!(server.sql_at(&app_url(port.number()), "SELECT last FROM counters").await, "1");

    let reset = "CREATE OR REPLACE FUNCTION on_update() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN RETURN OLD; END'";
    server.sql(reset).await;
    assert_fails(store.check().await, ErrorKind::Unsafe, "does not raise the counter");
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn password_that_is_joined_to_the_user_is_not_shown() {
    let server = Server::new().await;
    let port = server.port.number();
    // The server truncates the second name.
    for user in [format!("app{PASSWORD}"), format!("app{}", PASSWORD.repeat(10))] {
        for database in ["", "/postgres"] {
            let store = orders(&format!("postgres://{user}@127.0.0.1:{port}{database}"));
            let store = store.timeout(PATIENCE);
            fails_at_once(&store, "no pg_hba.conf entry").await;
            assert_fails(store.check().await, ErrorKind::Denied, "<user>");
        }
    }
}
