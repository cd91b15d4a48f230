//! Choosing a store by its URL, and the `Memory` store.

use std::fmt::Debug;

use futures::executor::block_on;
use tower::{BoxError, Layer};
use tower_coalesce::store::{self, Any, ErrorKind, Etcd, Memory, Postgres, Redis, TimeLock};
use tower_coalesce::{Coalesce, CoalesceLayer, Timestamp};

use crate::common::checks::{assert_fails, one};
use crate::common::redis::{DURABLE, Site};

#[test]
fn scheme_picks_the_store() {
    for (url, shown) in [
        (" MEMORY: ", r#"store: "Memory""#),
        ("memory://", r#"store: "Memory""#),
        ("Redis://a", r#"store: "Redis""#),
        ("valkey://a", r#"["a:6379"]"#),
        ("unix:/a.sock", r#"["/a.sock"]"#),
        ("postgresql://u@a,b/db", r#"["a:5432", "b:5432"]"#),
        (" host=a,b user=u password=x:y", r#"["a:5432", "b:5432"]"#),
        ("etcd+http://a:1, ETCD+http://b:2,http://c:3", r#"["a:1", "b:2", "c:3"]"#),
        ("timelock+http://a:1/api", r#"store: "TimeLock""#),
    ] {
        let store = format!("{:?}", Any::new(url, "k").unwrap());
        assert!(store.contains(shown), "{store}");
    }
}

#[test]
fn unknown_scheme_lists_the_known_ones() {
    for url in ["", "a:6379", "http://a", "hunter2://a", "u:hunter2@a", "memory:hunter2"] {
        assert_fails(Any::new(url, "k"), ErrorKind::Config, "postgres://, etcd+http(s)://");
    }
    assert_fails(
        Any::new("etcd+http://a,timelock+http://b", "k"),
        ErrorKind::Config,
        "http://HOST:PORT",
    );
}

#[test]
#[cfg(not(feature = "pd"))]
fn scheme_names_the_missing_feature() {
    assert_fails(Any::new("pd+http://a:2379", "k"), ErrorKind::Config, "the feature `pd`");
}

#[test]
fn stores_and_their_futures_cross_threads() {
    fn shared<S: Clone + Debug + Send + Sync + 'static>(store: S) -> S {
        store
    }
    fn is_send(_: impl Send) {}
    let stores: [Any; 5] = [
        shared(Memory::new()).into(),
        shared(Redis::new("redis://a", "k").unwrap()).into(),
        shared(Postgres::new("host=a", "k").unwrap()).into(),
        shared(Etcd::new(["http://a"], "k").unwrap()).into(),
        shared(TimeLock::new(["http://a"], "k").unwrap()).into(),
    ];
    let names = ["Memory", "Redis", "PostgreSQL", "etcd", "TimeLock"];
    for (store, name) in stores.map(shared).iter().zip(names) {
        is_send((store.check(), store.create(), store.raise_to(Timestamp::new(1))));
        is_send((store.current(), store.check_above(Timestamp::new(1))));
        is_send(store.create_above(Timestamp::new(1)));
        assert!(format!("{store:?}").contains(name));
    }
}

#[test]
fn memory_needs_no_runtime_and_can_be_set_back() {
    let memory = Memory::new();
    assert_eq!(block_on(one(&memory)).unwrap(), 1);
    assert_eq!(block_on(one(&Memory::new())).unwrap(), 1, "each is a counter of its own");
    block_on(memory.raise_to(Timestamp::new(50))).unwrap();
    assert_eq!(block_on(one(&memory.clone())).unwrap(), 51);
    memory.set(Timestamp::new(7));
    assert_eq!(block_on(one(&memory)).unwrap(), 8);
    memory.set(Timestamp::new(u64::MAX));
    assert_fails(block_on(one(&memory)), ErrorKind::BadCounter, "overflow");
}

async fn start(url: &str, highest: Timestamp) -> Result<Coalesce, BoxError> {
    let store = store::Any::new(url, "commits")?;
    store.check().await?;
    let clock = CoalesceLayer::new().metrics("commits").layer(store);
    clock.observe(highest);
    Ok(clock)
}

async fn serves_and_guards(url: &str) {
    let ahead = start(url, Timestamp::new(5)).await.unwrap();
    assert!(ahead.fresh().await.unwrap_err().is_regression() && ahead.is_closed());
    assert!(start(url, Timestamp::new(0)).await.unwrap().fresh().await.unwrap().get() <= 2);
}

#[tokio::test]
async fn production_set_up_runs_in_memory() {
    serves_and_guards("memory:").await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn production_set_up_runs_on_a_server() {
    let site = Site::new();
    let _server = site.start(DURABLE).await;
    site.run::<()>(&["SET", "commits", "0"]).await;
    serves_and_guards(&site.url()).await;
}
