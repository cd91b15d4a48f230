//! `current` and `check_above`, before and after a server loses writes.

use std::time::{Duration, SystemTime};

use tower_coalesce::Timestamp;
use tower_coalesce::store::{Any, ErrorKind, Etcd, Memory};

use crate::common::checks::{PASSWORD, assert_fails, one};
use crate::common::mock::Scripted;
use crate::common::redis::{DURABLE, Site, VOLATILE};
use crate::common::{PATIENCE, oracle, postgres, serve};

fn open(url: &str) -> Any {
    Any::new(url, "commits").unwrap().timeout(PATIENCE)
}

/// Takes values, rewinds the counter to 7, and starts a new client again and again.
async fn detects_a_rewind(restart: impl Fn() -> Any, rewind: impl AsyncFnOnce()) {
    restart().raise_to(Timestamp::new(9)).await.unwrap();
    let highest = Timestamp::new(one(&restart()).await.unwrap());
    restart().check_above(highest).await.unwrap();
    assert_fails(restart().check_above(Timestamp::new(11)).await, ErrorKind::Unsafe, "at 10,");

    rewind().await;
    for _ in 0..5 {
        let refused = restart().check_above(highest).await;
        assert_fails(refused, ErrorKind::Unsafe, "the counter is at 7, but 10 is already in use");
    }
    assert_eq!(restart().current().await.unwrap().get(), 7);
    restart().raise_to(highest).await.unwrap();
    restart().check_above(highest).await.unwrap();
    assert_eq!(one(&restart()).await.unwrap(), 11);
}

/// Takes a store whose counter is far behind the clock.
async fn hybrid_counts_as_its_clock(store: Any) {
    let (now, minute) = (SystemTime::now(), Duration::from_secs(60));
    let [past, future] = [now - minute, now + 10 * minute].map(Timestamp::from_hybrid_time);
    let store = store.hybrid(true).unwrap();
    store.check_above(past.unwrap()).await.unwrap();
    assert_fails(store.check_above(future.unwrap()).await, ErrorKind::Unsafe, "`raise_to`");
    let narrow = store.values::<u32>().check_above(0).await;
    assert_fails(narrow, ErrorKind::Config, "too narrow");
}

#[tokio::test]
async fn memory() {
    let memory = Memory::new();
    // Unlike a clone, a new sequence remembers no earlier `check_above`.
    let restart = || memory.sequence("commits").unwrap();
    detects_a_rewind(|| restart().into(), async || restart().set(Timestamp::new(7))).await;
    hybrid_counts_as_its_clock(restart().into()).await;
    let memory = restart();
    assert_eq!(memory.current().await.unwrap().get(), 11);

    let too_high = memory.check_above(Timestamp::new(u64::MAX)).await;
    assert_fails(too_high, ErrorKind::Config, "out of range");
    memory.clone().values::<i64>().set(-1);
    assert_fails(memory.current().await, ErrorKind::BadCounter, "at -1, which is out of range");
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis() {
    let site = Site::new();
    let _server = site.start(DURABLE).await;
    let store = open(&site.url());
    assert_fails(store.current().await, ErrorKind::NoCounter, "does not exist");
    assert_fails(store.check_above(Timestamp::new(0)).await, ErrorKind::NoCounter, "`create`");
    hybrid_counts_as_its_clock(store).await;
    assert_eq!(site.run::<u64>(&["DBSIZE"]).await, 0);

    detects_a_rewind(|| open(&site.url()), async || site.run(&["SET", "commits", "7"]).await).await;
    hybrid_counts_as_its_clock(open(&site.url())).await;

    // A script must read the key.
    let login = format!(">{PASSWORD}");
    site.run::<()>(&["ACL", "SETUSER", "blind", "on", &login, "~*", "+incrby", "+config"]).await;
    let blind = open(&site.url().replace("//", "//blind"));
    assert_fails(blind.check_above(Timestamp::new(0)).await, ErrorKind::Denied, "permission");
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn check_above_refuses_what_check_refuses() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    site.run::<()>(&["SET", "commits", "7"]).await;
    let refused = open(&site.url()).check_above(Timestamp::new(0)).await;
    assert_fails(refused, ErrorKind::Unsafe, "appendonly");
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn postgres() {
    let server = postgres::Server::new().await;
    let store = open(&server.url());
    assert_fails(store.current().await, ErrorKind::NoCounter, "`create`");
    assert_fails(store.check_above(Timestamp::new(0)).await, ErrorKind::NoCounter, "`create`");
    store.create().await.unwrap();
    let rewind = async || drop(server.sql("UPDATE counters SET last = 7").await);
    detects_a_rewind(|| open(&server.url()), rewind).await;
    hybrid_counts_as_its_clock(store.clone()).await;
    assert_eq!(store.current().await.unwrap().get(), 11);
}

/// On a stand-in, because `check` refuses the version of etcd that Debian has.
#[tokio::test]
async fn etcd_counts_to_the_end_of_its_revision() {
    let revision = (200, r#"{"header":{"cluster_id":"1","revision":"7"}}"#);
    let check = [revision, revision, (200, r#"{"etcdserver":"3.5.14"}"#)];
    let members = Scripted::new(&[check, check].concat()).await;
    let etcd = Etcd::new(&members.urls[..1], "commits").unwrap();
    etcd.check_above(Timestamp::new(79_999)).await.unwrap();
    assert_fails(etcd.check_above(Timestamp::new(80_000)).await, ErrorKind::Unsafe, "at 79999");
}

#[tokio::test]
async fn timelock_takes_one_value_for_each_check() {
    let state = tempfile::tempdir().unwrap();
    let store = open(&format!("timelock+{}", serve(oracle::app(state.path()).unwrap()).await));
    store.check_above(Timestamp::new(1)).await.unwrap();
    assert_fails(store.check_above(Timestamp::new(9)).await, ErrorKind::Unsafe, "is at 2, but 9");
    assert_fails(one(&store).await, ErrorKind::Unsafe, "is at 2, but 9");
}
