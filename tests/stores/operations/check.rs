//! The set-ups that `check` refuses for a plain counter.

use std::time::Duration;

use axum::Router;
use axum::routing::{get, post};
use tower_coalesce::store::{ErrorKind, Etcd, Postgres};

use crate::common::checks::{PASSWORD, assert_fails, one};
use crate::common::etcd::Cluster;
use crate::common::postgres::{Server, url};
use crate::common::redis::{DURABLE, Site, VOLATILE};
use crate::common::{self, DeadPort, PATIENCE, serve, until};

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis_replica_is_refused_even_if_writable() {
    let (site, primary) = (Site::new(), DeadPort::new());
    let replica = ["--replicaof", "127.0.0.1", &primary.number().to_string()];
    let _server = site.start(&[DURABLE, &replica].concat()).await;
    for read_only in ["yes", "no"] {
        site.run::<()>(&["CONFIG", "SET", "replica-read-only", read_only]).await;
        assert_fails(site.store().check().await, ErrorKind::Unsafe, "replica");
    }
    assert_fails(one(&site.store()).await, ErrorKind::Unsafe, "replica");
    site.run::<()>(&["REPLICAOF", "NO", "ONE"]).await;
    site.store().create().await.unwrap();
    site.store().check().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis_cluster_node_is_refused_also_without_hello() {
    for hello in ["HELLO", ""] {
        let (site, bus) = (Site::new(), DeadPort::new());
        let cluster = ["--cluster-enabled", "yes", "--cluster-port", &bus.number().to_string()];
        let renamed: &[&str] =
            if hello.is_empty() { &["--rename-command", "HELLO", ""] } else { &[] };
        let _server = site.start(&[DURABLE, &cluster, renamed].concat()).await;
        assert_fails(site.store().check().await, ErrorKind::Unsafe, "cluster mode");
    }
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis_is_refused_until_its_first_log_is_written_but_not_during_a_later_rewrite() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    let redis = site.store().retry_for(Duration::ZERO);
    site.run::<()>(&["SET", "clock", "1"]).await;
    let delay =
        async |micros| site.run::<()>(&["CONFIG", "SET", "rdb-key-save-delay", micros]).await;
    let rewrites = async || site.info("aof_rewrite_in_progress").await;

    delay("20000000").await;
    site.run::<()>(&["CONFIG", "SET", "appendfsync", "always", "appendonly", "yes"]).await;
    assert_fails(redis.check().await, ErrorKind::Unsafe, "wait for its first rewrite");

    // Only a new rewrite forgets the delay.
    delay("0").await;
    site.run::<()>(&["CONFIG", "SET", "appendonly", "no"]).await;
    site.run::<()>(&["CONFIG", "SET", "appendonly", "yes"]).await;
    until("the log is written", async || rewrites().await == 0).await;
    delay("20000000").await;
    site.run::<()>(&["BGREWRITEAOF"]).await;
    redis.check().await.unwrap();
    assert_eq!(rewrites().await, 1);
    // This ends the process that rewrites.
    site.run::<()>(&["CONFIG", "SET", "appendonly", "no"]).await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis_key_must_be_an_integer_that_stays() {
    let site = Site::new();
    let _server = site.start(DURABLE).await;
    for (command, kind, cause) in [
        (&["LPUSH", "clock", "1"][..], ErrorKind::BadCounter, "WRONGTYPE"),
        (&["SET", "clock", "+1"], ErrorKind::BadCounter, "not an integer"),
        (&["SET", "clock", "1", "EX", "1000"], ErrorKind::Unsafe, "PERSIST"),
    ] {
        site.run::<()>(command).await;
        assert_fails(site.store().check().await, kind, cause);
    }
    site.run::<()>(&["PERSIST", "clock"]).await;
    site.store().check().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn postgres_names_each_cause() {
    let server = Server::new().await;
    server.sql("ALTER ROLE app NOSUPERUSER").await;
    let app = format!("postgres://app:{PASSWORD}@127.0.0.1:{}/postgres", server.port.number());
    let check = async || Postgres::new(&app, "orders").unwrap().check().await;

    assert_fails(check().await, ErrorKind::Denied, "permission denied");
    server.sql("GRANT SELECT ON counters TO app").await;
    assert_fails(check().await, ErrorKind::Denied, "grant it UPDATE");
    server.sql("GRANT UPDATE (last) ON counters TO app").await;
    check().await.unwrap();
    assert_eq!(server.sql("SELECT last FROM counters").await, "0");

    server.sql("ALTER ROLE app SET default_transaction_read_only = on").await;
    assert_fails(check().await, ErrorKind::Unsafe, "read-only");
    server.sql("ALTER ROLE app RESET ALL").await;

    server.sql("ALTER SYSTEM SET fsync = off").await;
    server.sql("SELECT pg_reload_conf()").await;
    until("fsync is off", async || server.sql("SHOW fsync").await == "off").await;
    assert_fails(check().await, ErrorKind::Unsafe, "fsync is off");

    server.sql("DELETE FROM counters").await;
    assert_fails(check().await, ErrorKind::NoCounter, "no counter is named");
    server.sql("DROP TABLE counters").await;
    assert_fails(check().await, ErrorKind::NoCounter, "name that with `table`");
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn postgres_skips_a_standby_if_the_primary_is_listed() {
    let primary = Server::new().await;
    let standby = primary.synchronous_standby().await;
    assert_fails(standby.store().check().await, ErrorKind::Unsafe, "read-only");
    let both = url(&[standby.port.number(), primary.port.number()]);
    Postgres::new(&both, "orders").unwrap().check().await.unwrap();
}

/// Starts a mock etcd server that answers the requests of `check`.
async fn member(cluster: u32, version: &str) -> String {
    let header = format!(r#"{{"header":{{"cluster_id":"{cluster}","revision":"7"}}}}"#);
    let version = format!(r#"{{"etcdserver":"{version}"}}"#);
    serve(Router::new().route("/v3/kv/txn", post(header)).route("/version", get(version))).await
}

#[tokio::test]
async fn etcd_looks_at_every_member_that_answers() {
    let (dead, safe) = (DeadPort::new(), member(1, "3.6.0").await);
    let check = async |last: String| {
        Etcd::new([&dead.url("http"), &safe, &last], "k").unwrap().check().await
    };
    for version in ["3.4.32", "3.5.14", "3.7.0-alpha.0", "4.0.0"] {
        check(member(1, version).await).await.unwrap();
    }
    for version in ["3.3.99", "3.4.31", "3.5.0", "3.5.13"] {
        assert_fails(check(member(1, version).await).await, ErrorKind::Unsafe, version);
    }
    assert_fails(check(member(2, "3.6.0").await).await, ErrorKind::Unsafe, "another cluster");
    assert_fails(check(member(1, "new").await).await, ErrorKind::Unsafe, "cannot be read");
}

#[tokio::test]
#[ignore = "needs Debian's etcd-server"]
async fn etcd_is_judged_by_its_real_replies_and_not_written_to() {
    let flags = ["--bcrypt-cost=4"];
    let (ours, theirs) = tokio::join!(Cluster::start(1, &flags), Cluster::start(1, &[]));
    let etcd = |urls: &[&String]| Etcd::new(urls, "clock").unwrap().timeout(PATIENCE);
    let store = etcd(&[&ours.urls[0]]);
    let trusting = store.clone().assume_safe(true);
    let before = one(&trusting).await.unwrap();

    let (_, version) = common::get(&format!("{}/version", ours.urls[0])).await;
    match version.contains(r#""etcdserver":"3.4.23""#) {
        true => assert_fails(store.check().await, ErrorKind::Unsafe, "3.4.23"),
        false => store.check().await.unwrap(),
    }
    assert_fails(
        etcd(&[&ours.urls[0], &theirs.urls[0]]).check().await,
        ErrorKind::Unsafe,
        "another cluster",
    );
    assert_eq!(one(&trusting).await.unwrap(), before + 10_000);

    ours.call(0, "auth/user/add", &format!(r#"{{"name":"app","password":"{PASSWORD}"}}"#)).await;
    ours.require_login().await;
    assert_fails(
        store.clone().login("app", PASSWORD).check().await,
        ErrorKind::Denied,
        "permission denied",
    );
    assert_fails(store.check().await, ErrorKind::Denied, "user name is empty");
}
