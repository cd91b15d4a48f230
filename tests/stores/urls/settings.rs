//! The parameters that stand for a setter reach the store, and the setter overrides them.

use tower_coalesce::Timestamp;
use tower_coalesce::store::{Any, ErrorKind, Postgres};

use crate::common::PATIENCE;
use crate::common::checks::{assert_fails, one};
use crate::common::etcd::Cluster;
use crate::common::postgres::Server;
use crate::common::redis::{DURABLE, Site, VOLATILE};

const FIRST_HYBRID: u64 = 1 << 58;

fn open(url: &str, query: &str) -> Any {
    Any::new(&format!("{url}?{query}"), "k").unwrap().timeout(PATIENCE)
}

async fn assert_hybrid_is_read(url: &str) {
    open(url, "").create_above(Timestamp::new(10)).await.unwrap();
    assert_eq!(one(&open(url, "hybrid=true").hybrid(false).unwrap()).await.unwrap(), 11);
    let first = one(&open(url, "hybrid=true")).await.unwrap();
    assert!(first > FIRST_HYBRID, "{first}");
    assert_eq!(one(&open(url, "hybrid=false")).await.unwrap(), first + 1);
}

async fn assert_assume_safe_is_read(url: &str) {
    assert_fails(one(&open(url, "assume_safe=false")).await, ErrorKind::Unsafe, "assume_safe");
    let overridden = open(url, "assume_safe=true").assume_safe(false);
    assert_fails(one(&overridden).await, ErrorKind::Unsafe, "assume_safe");
    one(&open(url, "assume_safe=true")).await.unwrap();
}

#[tokio::test]
#[cfg(feature = "sqlite")]
async fn sqlite_reads_hybrid() {
    let folder = tempfile::tempdir().unwrap();
    assert_hybrid_is_read(&format!("sqlite:{}/a.db", folder.path().display())).await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis_reads_hybrid_and_assume_safe() {
    let (durable, volatile) = (Site::new(), Site::new());
    let _servers = (durable.start(DURABLE).await, volatile.start(VOLATILE).await);
    assert_hybrid_is_read(&durable.url()).await;
    volatile.run::<()>(&["SET", "k", "5"]).await;
    assert_assume_safe_is_read(&volatile.url()).await;
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn postgres_reads_hybrid_and_assume_safe() {
    let server = Server::new().await;
    assert_hybrid_is_read(&server.url()).await;
    server.sql("ALTER TABLE counters SET UNLOGGED; UPDATE counters SET last = 5").await;
    assert_assume_safe_is_read(&server.url()).await;
}

/// Debian's etcd is a version that the store refuses.
#[tokio::test]
#[ignore = "needs Debian's etcd-server"]
async fn etcd_reads_assume_safe_from_any_url_of_a_list() {
    let cluster = Cluster::start(1, &[]).await;
    let url = format!("etcd+{}", cluster.urls[0]);
    assert_assume_safe_is_read(&format!("{url},{url}")).await;
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn schema_selects_the_table_unless_table_is_set() {
    let server = Server::new().await;
    let url = server.url();
    server.sql(r#"CREATE SCHEMA app; CREATE SCHEMA "App"; CREATE SCHEMA empty"#).await;
    for (schema, value) in [("public", 100), ("app", 200), ("App", 300)] {
        let store = Postgres::new(&url, "k").unwrap().table(schema, "counters").unwrap();
        store.timeout(PATIENCE).create_above(Timestamp::new(value)).await.unwrap();
    }
    for (query, value) in [
        ("schema=app", 201),
        ("search_path=app", 202),
        ("currentSchema=App", 203),
        ("options[search_path]=app", 204),
        ("schema=App", 301),
        ("currentSchema=%22App%22", 302),
        ("schema=", 101),
    ] {
        assert_eq!(one(&open(&url, query)).await.expect(query), value, "{query}");
    }
    let store = Postgres::new(&format!("{url}?schema=app"), "k").unwrap().timeout(PATIENCE);
    assert_eq!(one(&store.table("public", "counters").unwrap()).await.unwrap(), 102);
    assert_fails(one(&open(&url, "schema=empty")).await, ErrorKind::NoCounter, "empty");
}
