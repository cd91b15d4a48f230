//! Which table a PostgreSQL counter is in.

use tower_coalesce::Timestamp;
use tower_coalesce::store::{ErrorKind, Postgres};

use crate::common::PATIENCE;
use crate::common::checks::{ODD_NAMES, assert_fails, one};
use crate::common::postgres::{Server, app_url};

#[tokio::test]
#[ignore = "needs Debian's postgresql and pgbouncer"]
async fn search_path_that_another_client_leaks_cannot_pick_the_counter() {
    let server = Server::new().await;
    server.sql("CREATE SCHEMA other; CREATE TABLE other.counters (LIKE counters)").await;
    let (_pooler, port) = server.pooler().await;
    let url = app_url(port.number());
    let by_path = Postgres::new(&url, "orders").unwrap();
    let named = by_path.clone().table("public", "counters").unwrap();
    by_path.check().await.unwrap();

    server.sql("INSERT INTO other.counters VALUES ('orders', 0)").await;
    assert_fails(by_path.check().await, ErrorKind::Unsafe, r#""other" and "public""#);
    named.check().await.unwrap();
    assert_eq!(one(&named).await.unwrap(), 1);

    server.sql_at(&url, "SET search_path = other").await;
    assert_eq!(one(&named.sequence("orders").unwrap()).await.unwrap(), 2);

    server.sql("DROP TABLE other.counters").await;
    let new = Postgres::new(&url, "orders").unwrap();
    assert_fails(one(&new).await, ErrorKind::NoCounter, "name that with `table`");
}

#[tokio::test]
#[ignore = "needs Debian's postgresql and pgbouncer"]
async fn session_that_another_client_changed_gives_the_right_counter_or_an_error() {
    let server = Server::new().await;
    let other = "CREATE ROLE other; CREATE SCHEMA AUTHORIZATION other;
        CREATE TABLE other.counters AS TABLE counters; ALTER TABLE other.counters OWNER TO other";
    server.sql(other).await;
    let (_pooler, port) = server.pooler().await;
    let url = app_url(port.number());
    let open = || Postgres::new(&url, "orders").unwrap().timeout(PATIENCE);
    let last = async || server.sql("SELECT last FROM public.counters").await.parse().ok();

    let temporary = "CREATE TEMPORARY TABLE counters AS TABLE other.counters";
    for leak in ["SET search_path = other", "SET ROLE other", temporary] {
        let (running, new) = (open(), open());
        let before = one(&running).await.unwrap();
        server.sql_at(&url, leak).await;
        let after = one(&running).await;
        assert!(after.as_ref().ok().is_none_or(|&it| it == before + 1), "{leak}: {after:?}");

        assert_fails(one(&new).await, ErrorKind::Unsafe, "?schema=");
        assert_fails(new.current().await, ErrorKind::Unsafe, "?schema=");
        assert_fails(new.raise_to(Timestamp::new(99)).await, ErrorKind::Unsafe, "?schema=");
        assert_fails(new.create_above(Timestamp::new(99)).await, ErrorKind::Unsafe, "?schema=");

        server.sql_at(&url, "DISCARD ALL").await;
        assert_eq!(one(&new).await.ok(), last().await, "{leak}");
    }
    assert_eq!(server.sql("SELECT last FROM other.counters").await, "0");
}

#[tokio::test]
#[ignore = "needs Debian's postgresql and pgbouncer"]
async fn only_table_is_used_through_a_changed_search_path_and_after_a_move() {
    let server = Server::new().await;
    let (_pooler, port) = server.pooler().await;
    let url = app_url(port.number());
    server.sql_at(&url, "CREATE SCHEMA new; SET search_path = new, public").await;
    let store = Postgres::new(&url, "orders").unwrap().timeout(PATIENCE);
    assert_eq!(one(&store).await.unwrap(), 1);

    server.sql("ALTER TABLE counters SET SCHEMA new").await;
    assert_eq!(one(&store).await.unwrap(), 2);
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn names_of_tables_stay_text() {
    let server = Server::new().await;
    for name in ODD_NAMES.into_iter().chain(["Counters", "asked", "a.b"]) {
        let store = server.store().table(name, name).unwrap();
        assert_fails(store.create().await, ErrorKind::Config, "does not exist");
        server.sql(&format!("CREATE SCHEMA \"{}\"", name.replace('"', "\"\""))).await;
        assert_fails(store.check().await, ErrorKind::NoCounter, "`create` makes it");

        let other = store.sequence("other").unwrap();
        tokio::try_join!(store.create(), other.create()).unwrap();
        store.check().await.unwrap();
        store.raise_to(Timestamp::new(5)).await.unwrap();
        let default = server.store();
        let values = tokio::try_join!(one(&store), one(&other), default.check()).unwrap();
        assert_eq!(values, (6, 1, ()), "{name}");
    }
    assert_eq!(server.sql("SELECT last FROM counters").await, "0");
}

#[test]
fn name_that_the_server_would_change_is_refused() {
    for name in ["", "a\0b", &"é".repeat(32)] {
        let store = || Postgres::new("host=a", "k").unwrap();
        assert_fails(store().table(name, "t"), ErrorKind::Config, "1 to 63 bytes");
        assert_fails(store().table("s", name), ErrorKind::Config, "1 to 63 bytes");
    }
}
