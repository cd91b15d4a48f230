mod cluster;
mod faults;
mod fence;
mod history;
mod sentinel;
mod wrong_server;

use std::time::Duration;

use redis::RedisError;
use tower::Layer;
use tower_coalesce::store::{self, Redis};
use tower_coalesce::{CoalesceLayer, Count, ErrorKind};

use crate::common::checks::{PASSWORD, fails_at_once, one};
use crate::common::mock::answering;
use crate::common::redis::{DURABLE, Site, VOLATILE, url};
use crate::common::{Proxy, until};

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn kill_of_a_server_that_was_assumed_safe_is_a_regression() {
    let site = Site::new();
    let server = site.start(VOLATILE).await;
    let store = site.store().assume_safe(true).retry_for(Duration::ZERO);
    store.create().await.unwrap();
    let clock = CoalesceLayer::new().layer(store.clone());
    let range = clock.ranges().fresh(Count::new(1000).unwrap()).await.unwrap();
    assert_eq!((range.first().get(), range.last().get()), (1, 1000));

    server.kill().await;
    assert_eq!(clock.fresh().await.unwrap_err().kind(), ErrorKind::Upstream);
    let _server = site.start(VOLATILE).await;
    let lost = clock.fresh().await.unwrap_err();
    assert_eq!(lost.find::<store::Error>().unwrap().kind(), store::ErrorKind::NoCounter);
    store.create().await.unwrap();
    assert_eq!(clock.fresh().await.unwrap_err().kind(), ErrorKind::Regressed);
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn key_that_holds_no_integer_is_a_bad_counter_and_keeps_the_connection() {
    let site = Site::new();
    let _server = site.start(DURABLE).await;
    site.run::<()>(&["SET", "text", "text"]).await;
    site.run::<()>(&["LPUSH", "list", "item"]).await;
    let proxy = Proxy::to(site.port.number());
    let redis = Redis::new(&url(proxy.port), "clock").unwrap();
    redis.create().await.unwrap();
    for (key, cause) in [("text", "not an integer"), ("list", "WRONGTYPE")] {
        let error = fails_at_once(&redis.sequence(key).unwrap(), cause).await;
        assert_eq!(error.kind(), store::ErrorKind::BadCounter);
    }
    assert_eq!((one(&redis).await.unwrap(), proxy.connections()), (1, 1));
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn refusal_by_an_old_verdict_is_tested_again_on_the_same_connection() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    site.run::<()>(&["SET", "plain", "7"]).await;
    let proxy = Proxy::to(site.port.number());
    let redis = Redis::new(&url(proxy.port), "clock").unwrap();
    one(&redis).await.unwrap();
    let verified = std::time::Instant::now();
    until("the verdict is old", async || verified.elapsed() > Duration::from_secs(1)).await;

    let error = fails_at_once(&redis.sequence("plain").unwrap(), "appendonly").await;
    assert_eq!(error.kind(), store::ErrorKind::Unsafe);
    assert_eq!((site.calls("hello").await, proxy.connections()), (2, 1));
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn wrong_password_fails_at_once_and_keeps_its_type() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    let redis = Redis::new(&site.url().replace('@', "x@"), "clock").unwrap();
    fails_at_once(&redis, "cannot log in").await;
    let error = CoalesceLayer::new().layer(redis).fresh().await.unwrap_err();
    assert_eq!(error.find::<RedisError>().unwrap().kind(), redis::ErrorKind::AuthenticationFailed);

    fails_at_once(&Redis::new(&site.port.url("redis"), "clock").unwrap(), "needs a password").await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn urls_work_as_typed() {
    let site = Site::new();
    let _server = site.start(&[DURABLE, &["--unixsocket", "socket"]].concat()).await;
    site.run::<()>(&["ACL", "SETUSER", "app", "on", ">a/b#c?d,e:f@g%", "~*", "+@all"]).await;
    let (port, socket) = (site.port.number(), site.folder().join("socket"));
    let urls = [
        format!(" REDIS://:{PASSWORD}@localhost:{port}/3/ \n"),
        format!("valkey://default:{PASSWORD}@127.0.0.1:{port}/3?protocol=resp3"),
        format!("redis://app:a/b#c?d,e:f@g%@127.0.0.1:{port}/3"),
        format!("redis://app:a%2Fb%23c%3Fd%2Ce%3Af%40g%25@127.0.0.1:{port}/3"),
        format!("redis+unix://{}?db=3&pass={PASSWORD}", socket.display()),
        format!("unix:{}?db=3&pass={PASSWORD}", socket.display()),
    ];
    Redis::new(&urls[0], "clock").unwrap().create().await.unwrap();
    for (url, expected) in urls.iter().zip(1..) {
        assert_eq!(one(&Redis::new(url, "clock").unwrap()).await.unwrap(), expected, "{url}");
    }
    assert_eq!(site.run::<u64>(&["DBSIZE"]).await, 0, "database 0 is another");
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn check_names_each_unsafe_setting() {
    let site = Site::new();
    let _server = site.start(&[DURABLE, &["--maxmemory", "1gb"]].concat()).await;
    site.store().create().await.unwrap();
    for (name, bad, good) in [
        ("appendfsync", "everysec", "always"),
        ("no-appendfsync-on-rewrite", "yes", "no"),
        ("maxmemory-policy", "allkeys-lru", "volatile-lru"),
        ("appendonly", "no", "yes"),
    ] {
        site.run::<()>(&["CONFIG", "SET", name, bad]).await;
        let error = site.store().check().await.unwrap_err();
        assert!(error.to_string().contains(&format!("{name} is {bad:?}")), "{error}");
        site.run::<()>(&["CONFIG", "SET", name, good]).await;
        until("the check passes", async || site.store().check().await.is_ok()).await;
    }
    site.run::<()>(&["ACL", "SETUSER", "default", "-config"]).await;
    let error = site.store().check().await.unwrap_err();
    assert!(error.to_string().contains("allow CONFIG GET"), "{error}");
}

/// Follows the steps in `docs/redis.md`.
#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn making_an_existing_server_durable_keeps_its_counter() {
    let site = Site::new();
    let server = site.start(VOLATILE).await;
    site.run::<()>(&["SET", "clock", "1000"]).await;
    site.run::<()>(&["SAVE"]).await;
    assert!(site.store().check().await.unwrap_err().to_string().contains("CONFIG SET"));

    site.run::<()>(&["CONFIG", "SET", "appendonly", "yes"]).await;
    site.run::<()>(&["CONFIG", "SET", "appendfsync", "always"]).await;
    until("the log is written", async || {
        site.info("aof_rewrite_scheduled").await + site.info("aof_rewrite_in_progress").await == 0
    })
    .await;
    assert_eq!(one(&site.store()).await.unwrap(), 1001);

    server.kill().await;
    let _server = site.start(DURABLE).await;
    assert_eq!(one(&site.store()).await.unwrap(), 1002);
}

#[tokio::test]
async fn endless_reply_is_cut_off() {
    let port = answering([b"$500000000\r\n".as_slice(), &vec![b'x'; 4 << 20]].concat()).await;
    fails_at_once(&Redis::new(&url(port), "clock").unwrap(), "more than 1048576 bytes").await;
}
