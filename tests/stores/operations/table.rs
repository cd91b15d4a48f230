//! Which table a PostgreSQL counter is in.

use tower_coalesce::Timestamp;
use tower_coalesce::store::{ErrorKind, Postgres};

use crate::common::checks::{ODD_NAMES, assert_fails, one};
use crate::common::postgres::Server;

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn check_refuses_a_counter_that_several_schemas_hold_unless_one_is_named() {
    let server = Server::new().await;
    server.sql("CREATE SCHEMA other; CREATE TABLE other.counters (LIKE counters)").await;
    server.store().check().await.unwrap();

    server.sql("INSERT INTO other.counters VALUES ('orders', 0)").await;
    assert_fails(server.store().check().await, ErrorKind::Unsafe, r#""other" and "public""#);
    server.store().table("public", "counters").unwrap().check().await.unwrap();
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
