//! The axum example on real servers.

use crate::axum_tenants::{start, tenant, value};
use crate::common::redis::{DURABLE, Site, VOLATILE};
use crate::common::{Reply, etcd, example, fails_with, get, post, postgres};

fn number((status, body): Reply) -> u64 {
    assert_eq!(status, 200, "{body}");
    body.trim().parse().unwrap()
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn stock_redis_needs_no_settings_and_repeats_nothing_after_a_flush() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    let mut last = [0, 0];
    for _ in 0..2 {
        let (_process, url) = start(&["--store", &site.url(), "--tenants", "acme"]).await;
        let next = [post(&url, "").await, tenant(&url, "acme").await].map(number);
        assert!(next[0] > last[0] && next[1] > last[1], "{next:?} after {last:?}");
        assert_eq!(site.run::<u64>(&["GET", "timestamps-tenant-acme"]).await, next[1]);
        site.run::<()>(&["FLUSHALL"]).await;
        last = next;
    }
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn unsafe_server_stops_it_from_starting() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    site.run::<()>(&["SET", "timestamps", "50"]).await;
    fails_with(example("axum").args(["--store", &site.url()]), "appendonly").await;
    assert_eq!(site.run::<u64>(&["GET", "timestamps"]).await, 50);
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis_user_who_may_not_read_the_settings_is_enough() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    site.add_user("app on >secret ~* +@all -config -info").await;
    let store = format!("redis://app:secret@127.0.0.1:{}", site.port.number());
    let (_process, url) = start(&["--store", &store, "--tenants", "acme"]).await;
    assert_eq!((post(&url, "").await.0, tenant(&url, "acme").await.0), (200, 200));
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn postgres_counter_that_is_missing_or_lost_is_never_created() {
    let server = postgres::Server::new().await;
    fails_with(example("axum").args(["--store", &server.url()]), "no counter is named").await;

    server.sql("INSERT INTO counters VALUES ('orders-tenant-acme', 6)").await;
    let flags = ["--store", &server.url(), "--counter=orders", "--tenants=acme"];
    let (_process, url) = start(&flags).await;
    assert_eq!(tenant(&url, "acme").await, value(7));

    server.sql("DELETE FROM counters WHERE name <> 'orders'").await;
    let (_process, url) = start(&flags).await;
    assert_eq!(tenant(&url, "acme").await, (502, "upstream request failed\n".into()));
    assert_eq!(server.sql("SELECT name, last FROM counters").await, "orders|0");
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn postgres_user_who_may_only_count_is_enough() {
    let server = postgres::Server::new().await;
    let limit = "ALTER ROLE app NOSUPERUSER; GRANT SELECT, UPDATE ON counters TO app;
                 INSERT INTO counters VALUES ('orders-tenant-acme', 6)";
    server.sql(limit).await;
    let store = postgres::app_url(server.port.number());
    let (_process, url) = start(&["--store", &store, "--counter=orders", "--tenants=acme"]).await;
    assert_eq!((post(&url, "").await, tenant(&url, "acme").await), (value(1), value(7)));
}

#[tokio::test]
#[ignore = "needs Debian's etcd-server"]
async fn etcd_serves_its_one_sequence_and_refuses_tenants() {
    // Build the example first, so that the build does not slow down the election.
    example("axum");
    let cluster = etcd::Cluster::start(1, &[]).await;
    // Verification refuses the version of etcd that Debian has.
    let store = format!("etcd+{}?assume_safe=true", cluster.urls[0]);
    let (_process, url) = start(&["--store", &store]).await;
    assert_eq!(post(&url, "").await.0, 200);
    fails_with(example("axum").args(["--store", &store, "--tenants=acme"]), "one sequence").await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn above_stops_the_service_after_a_regression_and_keeps_it_stopped() {
    let site = Site::new();
    let _server = site.start(DURABLE).await;
    site.run::<()>(&["SET", "timestamps", "50"]).await;
    let flags = ["--store", &site.url(), "--above", "50"];
    let (_process, url) = start(&flags).await;
    let ready = async || get(&format!("{url}/ready")).await.0;
    assert_eq!(ready().await, 200);
    assert_eq!(site.run::<u64>(&["GET", "timestamps"]).await, 50, "nothing has taken a value");

    // The service has had no reply yet, so only `--above` can detect this.
    site.run::<()>(&["SET", "timestamps", "7"]).await;
    assert_eq!((post(&url, "").await.0, ready().await), (500, 503));
    for _ in 0..2 {
        fails_with(example("axum").args(flags), "the counter is at 8, but 50").await;
    }
}
