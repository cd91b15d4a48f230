//! The axum example on real servers.

use std::fs;

use tempfile::NamedTempFile;

use crate::axum_tenants::{start, tenant, value};
use crate::common::redis::{DURABLE, Site, VOLATILE};
use crate::common::{Process, etcd, example, fails_with, get, post, postgres};

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis_that_fails_the_check_serves_with_a_warning() {
    for (settings, is_safe) in [(DURABLE, true), (VOLATILE, false)] {
        let (site, log) = (Site::new(), NamedTempFile::new().unwrap());
        let _server = site.start(settings).await;
        let mut command = example("axum");
        command.args(["--listen", "127.0.0.1:0", "--store", &site.url()]);
        let (_process, url) = Process::listening(command.stderr(log.reopen().unwrap())).await;

        assert_eq!(post(&url, "").await, value(site.run(&["GET", "timestamps"]).await));
        assert_eq!(tenant(&url, "acme").await, value(1));
        assert_eq!(site.run::<u64>(&["GET", "timestamps-tenant-acme"]).await, 1);
        let log = fs::read_to_string(&log).unwrap();
        assert_eq!(log.starts_with("warning: the store may not be safe"), !is_safe, "{log}");
    }
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis_user_who_may_only_count_is_enough() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    site.run::<()>(&["ACL", "SETUSER", "app", "on", ">secret", "~*", "+incrby"]).await;
    let store = format!("redis://app:secret@127.0.0.1:{}", site.port.number());
    let (_process, url) = start(&["--store", &store]).await;
    assert_eq!(post(&url, "").await.0, 200);
    assert_eq!(tenant(&url, "acme").await, value(1));
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn postgres_gets_a_row_for_a_tenant_but_must_have_the_main_one() {
    let server = postgres::Server::new().await;
    fails_with(example("axum").args(["--store", &server.url()]), "no counter is named").await;

    let flags = ["--store", &server.url(), "--counter", "orders"];
    for expected in [1, 2] {
        let (_process, url) = start(&flags).await;
        assert_eq!(tenant(&url, "orders").await, value(expected));
    }
    let rows = server.sql("SELECT name, last FROM counters ORDER BY name").await;
    assert_eq!(rows, "orders|0\norders-tenant-orders|2");
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn postgres_user_who_may_only_count_serves_the_rows_that_exist() {
    let server = postgres::Server::new().await;
    let limit = "ALTER ROLE app NOSUPERUSER; GRANT SELECT, UPDATE ON counters TO app;
                 INSERT INTO counters VALUES ('orders-tenant-acme', 6)";
    server.sql(limit).await;
    let store = postgres::app_url(server.port.number());
    let (_process, url) = start(&["--store", &store, "--counter", "orders"]).await;
    assert_eq!(post(&url, "").await.0, 200);
    assert_eq!(tenant(&url, "acme").await, value(7));
    assert_eq!(tenant(&url, "other").await, (502, "upstream request failed\n".into()));
}

#[tokio::test]
#[ignore = "needs Debian's etcd-server"]
async fn etcd_serves_its_one_sequence_and_a_tenant_is_501() {
    example("axum");
    let cluster = etcd::Cluster::start(1, &[]).await;
    let (_process, url) = start(&["--store", &format!("etcd+{}", cluster.urls[0])]).await;
    assert_eq!(post(&url, "").await.0, 200);
    let (status, body) = tenant(&url, "acme").await;
    assert!(status == 501 && body.contains("only one sequence"), "{status} {body}");
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn production_flags_stop_the_service_after_a_regression_and_keep_it_stopped() {
    let site = Site::new();
    let _server = site.start(DURABLE).await;
    site.run::<()>(&["SET", "timestamps", "50"]).await;
    let flags = ["--store", &site.url(), "--above", "50"];
    let (_process, url) = start(&flags).await;
    let ready = async || get(&format!("{url}/ready")).await.0;
    assert_eq!(ready().await, 200);
    assert_eq!(site.run::<u64>(&["GET", "timestamps"]).await, 50, "nothing has taken a value");

    // The service has had no reply yet, so only `observe` can detect this.
    site.run::<()>(&["SET", "timestamps", "7"]).await;
    assert_eq!((post(&url, "").await.0, ready().await), (500, 503));
    for _ in 0..2 {
        fails_with(example("axum").args(flags), "the counter is at 8, but 50").await;
    }
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn without_create_an_unknown_tenant_is_404_and_does_not_count() {
    let server = postgres::Server::new().await;
    server.sql("INSERT INTO counters VALUES ('orders-tenant-acme', 6)").await;
    let flags = ["--store", &server.url(), "--counter=orders", "--no-create", "--max-tenants=1"];
    let (_process, url) = start(&flags).await;
    assert_eq!(tenant(&url, "other").await.0, 404);
    assert_eq!(tenant(&url, "acme").await, value(7));
    assert_eq!(server.sql("SELECT count(*) FROM counters").await, "2");
}
