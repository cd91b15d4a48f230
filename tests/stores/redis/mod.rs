mod cluster;
mod faults;
mod fence;
mod history;
mod sentinel;
mod wrong_server;

use std::time::Duration;

use futures::future::try_join_all;
use redis::RedisError;
use tower::{Layer, ServiceExt};
use tower_coalesce::store::Redis;
use tower_coalesce::{CoalesceLayer, Count, ErrorKind};

use crate::common::checks::{ODD_NAMES, PASSWORD, assert_reconnects, fails_at_once, one};
use crate::common::mock::answering;
use crate::common::redis::{DURABLE, Site, VOLATILE, url};
use crate::common::{Proxy, until};

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn kill_without_persistence_is_a_regression() {
    let site = Site::new();
    let server = site.start(VOLATILE).await;
    let clock = CoalesceLayer::new().layer(site.store().retry_for(Duration::ZERO));
    let range = clock.ranges().fresh(Count::new(1000).unwrap()).await.unwrap();
    assert_eq!((range.first().get(), range.last().get()), (1, 1000));

    server.kill().await;
    assert_eq!(clock.fresh().await.unwrap_err().kind(), ErrorKind::Upstream);
    let _server = site.start(VOLATILE).await;
    assert_eq!(clock.fresh().await.unwrap_err().kind(), ErrorKind::Regressed);
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn silent_connection_is_replaced() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    let proxy = Proxy::to(site.port.number());
    let redis = Redis::new(&url(proxy.port), "clock").unwrap();
    assert_reconnects(&proxy, redis.retry_for(Duration::ZERO)).await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn connection_closed_while_idle_is_no_failure() {
    let site = Site::new();
    let _server = site.start(&["--timeout", "1"]).await;
    let redis = site.store().retry_for(Duration::ZERO);
    assert_eq!(one(&redis).await.unwrap(), 1);
    until("the server hangs up", async || site.info("connected_clients").await == 1).await;
    assert_eq!(one(&redis).await.unwrap(), 2);
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn counter_goes_on_from_its_number_and_never_wraps() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    let set = async |value| site.run::<()>(&["SET", "clock", value]).await;
    let redis = site.store();

    set("9007199254740992").await;
    assert_eq!(one(&redis).await.unwrap(), 9007199254740993);
    let error = redis.clone().values::<u32>().oneshot(Count::ONE).await.unwrap_err();
    assert!(error.to_string().ends_with("out of range for u32"), "{error}");

    set("-500").await;
    fails_at_once(&redis, "granted -499 to -499, which is out of range for Timestamp").await;
    assert_eq!(redis.clone().values::<i64>().oneshot(Count::ONE).await.unwrap().first(), -498);
    redis.clone().oneshot(Count::new(1000).unwrap()).await.unwrap_err();

    set("9223372036854775807").await;
    fails_at_once(&redis, "overflow").await;
    set("text").await;
    fails_at_once(&redis, "not an integer").await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn sequences_share_one_connection_even_if_one_is_broken() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    site.run::<()>(&["LPUSH", "clock", "item"]).await;
    let (redis, before) = (site.store(), site.info("total_connections_received").await);

    let tenants: Vec<_> = (0..500).map(|n| redis.sequence(&n.to_string()).unwrap()).collect();
    assert_eq!(try_join_all(tenants.iter().map(one)).await.unwrap(), [1; 500]);
    fails_at_once(&redis, "WRONGTYPE").await;
    assert_eq!(one(&tenants[0]).await.unwrap(), 2);
    // The other one asks for this number.
    assert_eq!(site.info("total_connections_received").await - before, 2);
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn keys_stay_text() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    for key in ODD_NAMES {
        assert_eq!(one(&site.store().sequence(key).unwrap()).await.unwrap(), 1);
        assert_eq!(site.run::<u64>(&["GET", key]).await, 1);
    }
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
    let _server = site.start(&["--unixsocket", "socket"]).await;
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
    for (url, expected) in urls.iter().zip(1..) {
        assert_eq!(one(&Redis::new(url, "clock").unwrap()).await.unwrap(), expected, "{url}");
    }
    assert_eq!(one(&site.store()).await.unwrap(), 1, "database 0 is another");
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn check_names_each_unsafe_setting() {
    let site = Site::new();
    let _server = site.start(&[DURABLE, &["--maxmemory", "1gb"]].concat()).await;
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
        site.store().check().await.unwrap();
    }
    site.run::<()>(&["ACL", "SETUSER", "default", "-config"]).await;
    let error = site.store().check().await.unwrap_err();
    assert!(error.to_string().ends_with("cannot read the setting appendonly"), "{error}");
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
