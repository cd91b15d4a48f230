//! Another client of a PostgreSQL pooler changes the session, and the store names no schema.

use tower_coalesce::Timestamp;
use tower_coalesce::store::{ErrorKind, Postgres};

use crate::common::PATIENCE;
use crate::common::checks::{assert_fails, one};
use crate::common::postgres::{Server, app_url};

const OTHER_TABLE: &str = "CREATE ROLE other; CREATE SCHEMA AUTHORIZATION other;
    CREATE TABLE other.counters AS TABLE counters; ALTER TABLE other.counters OWNER TO other";

fn open(url: &str) -> Postgres {
    Postgres::new(url, "orders").unwrap().timeout(PATIENCE)
}

#[tokio::test]
#[ignore = "needs Debian's postgresql and pgbouncer"]
async fn session_that_leads_to_another_table_gives_the_right_counter_or_an_error() {
    let server = Server::new().await;
    server.sql(OTHER_TABLE).await;
    let (_pooler, port) = server.pooler().await;
    let url = app_url(port.number());
    let last = async || server.sql("SELECT last FROM public.counters").await.parse().ok();

    for leak in ["SET search_path = other", "SET ROLE other", "SET SESSION AUTHORIZATION other"] {
        let (running, new) = (open(&url), open(&url));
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

    server.sql_at(&url, "SET search_path = other").await;
    assert_eq!(one(&open(&format!("{url}?schema=public"))).await.ok(), last().await);
}

#[tokio::test]
#[ignore = "needs Debian's postgresql and pgbouncer"]
async fn session_that_only_hides_the_table_has_no_effect() {
    let server = Server::new().await;
    server.sql(&format!("{OTHER_TABLE}; CREATE SCHEMA empty")).await;
    let (_pooler, port) = server.pooler().await;
    let url = app_url(port.number());
    let temporary = "CREATE TEMPORARY TABLE counters AS TABLE other.counters";
    for (leak, above) in [("SET search_path = empty", 10), (temporary, 20)] {
        server.sql_at(&url, leak).await;
        open(&url).create_above(Timestamp::new(above)).await.unwrap();
        assert_eq!(one(&open(&url)).await.unwrap(), above + 1);
        assert_eq!(server.sql("SELECT last FROM public.counters").await, (above + 1).to_string());
    }
}

#[tokio::test]
#[ignore = "needs Debian's postgresql and pgbouncer"]
async fn only_table_is_used_on_the_poolers_own_path_and_after_a_move() {
    let server = Server::new().await;
    server.sql("CREATE SCHEMA a; CREATE SCHEMA b; ALTER TABLE counters SET SCHEMA b").await;
    let (_pooler, port) = server.pooler().await;
    let url = app_url(port.number());
    server.sql_at(&url, "SET search_path = a, b").await;
    let store = open(&url);
    assert_eq!(one(&store).await.unwrap(), 1);

    server.sql("ALTER TABLE b.counters SET SCHEMA a").await;
    assert_eq!(one(&store).await.unwrap(), 2);
}

#[tokio::test]
#[ignore = "needs Debian's postgresql and pgbouncer"]
async fn hidden_statistics_do_not_hide_a_changed_session() {
    let server = Server::new().await;
    let rights = "ALTER ROLE app NOSUPERUSER; GRANT other TO app;
        REVOKE ALL ON pg_stat_activity FROM PUBLIC; ALTER TABLE counters OWNER TO app";
    server.sql(&format!("{OTHER_TABLE}; {rights}")).await;
    let (_pooler, port) = server.pooler().await;
    let url = app_url(port.number());
    one(&open(&url).hybrid(true)).await.unwrap();
    server.sql_at(&url, "SET search_path = other").await;
    assert_fails(one(&open(&url).hybrid(true)).await, ErrorKind::Unsafe, "?schema=");
}

#[tokio::test]
#[ignore = "needs Debian's postgresql and pgbouncer"]
async fn changed_session_on_a_standby_does_not_keep_the_store_from_the_primary() {
    let primary = Server::new().await;
    primary.sql(OTHER_TABLE).await;
    let standby = primary.synchronous_standby().await;
    let (_pooler, port) = standby.pooler().await;
    standby.sql_at(&app_url(port.number()), "SET search_path = other").await;
    let both = format!("{},127.0.0.1:{}/", port.number(), primary.port.number());
    let url = app_url(port.number()).replace(&format!("{}/", port.number()), &both);
    assert_eq!(one(&open(&url)).await.unwrap(), 1);
    assert_eq!(open(&url).current().await.unwrap().get(), 1);
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn login_with_a_default_role_uses_that_roles_schema() {
    let server = Server::new().await;
    let role = "CREATE ROLE owner; ALTER TABLE counters OWNER TO owner; GRANT owner TO app;
        CREATE SCHEMA AUTHORIZATION owner; ALTER TABLE counters SET SCHEMA owner;
        ALTER ROLE app NOSUPERUSER NOINHERIT; ALTER ROLE app SET role = owner";
    server.sql(&format!("{OTHER_TABLE}; {role}")).await;
    let store = open(&app_url(server.port.number()));
    assert_eq!((one(&store).await.unwrap(), store.current().await.unwrap().get()), (1, 1));
}
