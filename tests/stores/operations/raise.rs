//! `raise_to`, on the stores that can be raised.

use std::time::Duration;

use futures::future::try_join_all;
use tower::ServiceExt;
use tower_coalesce::store::{Any, ErrorKind, Memory, Redis};
use tower_coalesce::{Count, Ordinal, Timestamp};

use crate::common::checks::{PASSWORD, assert_fails, one, traffic};
use crate::common::postgres::Server;
use crate::common::redis::{DURABLE, Site, VOLATILE};
use crate::common::{PATIENCE, until};

/// Counts from a million, and has no conversion to a number.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Invoice(u64);

impl TryFrom<i64> for Invoice {
    type Error = ();

    fn try_from(number: i64) -> Result<Self, ()> {
        u64::try_from(number).ok().filter(|&n| n >= 1_000_000).map(Self).ok_or(())
    }
}

impl Ordinal for Invoice {
    fn to_ordinal(self) -> u64 {
        self.0 - 1_000_000
    }

    fn from_ordinal(ordinal: u64) -> Option<Self> {
        ordinal.checked_add(1_000_000).map(Self)
    }
}

async fn no_value_repeats_under_traffic([store, other]: [Any; 2]) {
    let traffic = traffic([store.clone(), other.clone()]);
    traffic.flows().await;
    for value in [1 << 30, 1 << 30, 5, (1 << 53) + 1, 1 << 53, (1 << 53) + 1, 1 << 62] {
        let raises = [&store, &other, &store].map(|store| store.raise_to(Timestamp::new(value)));
        try_join_all(raises).await.unwrap();
        assert!(one(&other).await.unwrap() > value);
        assert_fails(
            store.raise_to(Timestamp::new(u64::MAX)).await,
            ErrorKind::Config,
            "out of range",
        );
        traffic.flows().await;
    }
    assert!(one(&store).await.unwrap() < (1 << 62) + (1 << 30), "raising twice overshoots");
    assert_eq!(traffic.errors(), 0);
}

/// Asserts that `raise_to` compares each pair of numbers exactly, in both orders. `set` must set
/// the counter named `exact`.
async fn is_exact(store: &Any, set: impl AsyncFn(i64)) {
    const BIG: i64 = (1 << 53) + 1;
    let store = store.sequence("exact").unwrap().values::<i64>();
    store.create().await.unwrap();
    let next = async || store.clone().oneshot(Count::ONE).await.map(|range| range.first());
    let negative = [i64::MIN, -BIG - 1, -BIG, -1_000_000_000, -999_999_999, -10, -9];
    let positive = [0, 9, 10, 999_999_999, 1_000_000_000, BIG - 1, BIG, i64::MAX - 2, i64::MAX - 1];
    for &last in negative.iter().chain(&positive) {
        for &value in negative.iter().chain(&positive) {
            set(last).await;
            store.raise_to(value).await.unwrap();
            assert_eq!(next().await.unwrap(), last.max(value) + 1, "from {last} to {value}");
        }
    }
    set(0).await;
    let invoices = store.clone().values::<Invoice>();
    invoices.raise_to(Invoice(1_000_041)).await.unwrap();
    assert_eq!(invoices.oneshot(Count::ONE).await.unwrap().first(), Invoice(1_000_042));

    store.raise_to(i64::MAX).await.unwrap();
    assert_eq!(next().await.unwrap_err().kind(), ErrorKind::BadCounter);
}

#[tokio::test]
async fn memory() {
    let memory = Memory::new();
    no_value_repeats_under_traffic([memory.clone().into(), memory.clone().into()]).await;
    let exact = memory.sequence("exact").unwrap().values::<i64>();
    is_exact(&memory.into(), async |last| exact.set(last)).await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    let store = || Any::from(site.store().assume_safe(true));
    store().create().await.unwrap();
    no_value_repeats_under_traffic([store(), store()]).await;
    let set = async |last: i64| site.run(&["SET", "exact", &last.to_string()]).await;
    is_exact(&store(), set).await;
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn postgres() {
    let server = Server::new().await;
    let store = || Any::from(server.store().timeout(PATIENCE));
    no_value_repeats_under_traffic([store(), store()]).await;

    let (client, driver) =
        tokio_postgres::connect(&server.url(), tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(driver);
    let sql = "UPDATE counters SET last = $1 WHERE name = 'exact'";
    is_exact(&store(), async |last| _ = client.execute(sql, &[&last]).await.unwrap()).await;

    let missing = store().sequence("missing").unwrap();
    assert_fails(missing.raise_to(Timestamp::new(1)).await, ErrorKind::NoCounter, "`create`");
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn postgres_waits_for_a_higher_value_to_reach_the_standby() {
    let primary = Server::new().await;
    let mut standby = primary.synchronous_standby().await;
    standby.crash().await;
    primary.sql("SET synchronous_commit = local; UPDATE counters SET last = 100").await;

    let once = primary.store().timeout(Duration::from_secs(3)).retry_for(Duration::ZERO);
    let raised = once.raise_to(Timestamp::new(50)).await;
    assert_fails(raised, ErrorKind::Unavailable, "waiting for a synchronous standby");

    let store = primary.store().timeout(PATIENCE);
    let waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    until("that wait is cancelled", async || primary.sql(waiting).await == "0").await;
    let (raised, ()) = tokio::join!(store.raise_to(Timestamp::new(50)), async {
        until("it waits", async || primary.sql(waiting).await == "1").await;
        standby.start().await;
    });
    raised.unwrap();
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis_leaves_a_bad_key_and_an_expiry_alone() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    for text in ["text", "1.5", "007", ""] {
        site.run::<()>(&["SET", "clock", text]).await;
        assert_fails(
            site.store().raise_to(Timestamp::new(9)).await,
            ErrorKind::BadCounter,
            "integer",
        );
        assert_eq!(site.run::<String>(&["GET", "clock"]).await, text);
    }
    site.run::<()>(&["SET", "clock", "1", "EX", "1000"]).await;
    site.store().raise_to(Timestamp::new(9)).await.unwrap();
    assert!(site.run::<i64>(&["TTL", "clock"]).await > 0);
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis_user_with_the_fewest_permissions_can_do_all_but_raise() {
    let site = Site::new();
    let _server = site.start(DURABLE).await;
    site.add_user(&format!("app on >{PASSWORD} ~clock +eval +get +incrby +config|get +info")).await;
    let redis = Redis::new(&site.url().replace("//:", "//app:"), "clock").unwrap();

    redis.create().await.unwrap();
    redis.check().await.unwrap();
    assert_eq!(one(&redis).await.unwrap(), 1);
    assert_fails(redis.raise_to(Timestamp::new(9)).await, ErrorKind::Denied, "permissions EVAL");
    assert_eq!(one(&redis).await.unwrap(), 2);

    site.run::<()>(&["REPLICAOF", "127.0.0.1", &site.port.number().to_string()]).await;
    assert_fails(redis.check().await, ErrorKind::Unsafe, "replica");
}
