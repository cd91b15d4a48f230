//! Details of the server tests. The binary `safety` has each unsafe condition at each moment.

use std::num::NonZeroUsize;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use tokio::task::unconstrained;
use tokio::time::timeout;
use tower_coalesce::store::ErrorKind;

use super::{orders, skip_time};
use crate::common::checks::{assert_fails, one};
use crate::common::postgres::{Server, app_url};
use crate::common::{PATIENCE, until};

const HYBRID: u64 = 1 << 58;

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn caller_does_not_wait_while_a_verdict_is_renewed() {
    let server = Server::new().await;
    let second_verification_hangs = "CREATE SEQUENCE verifications;
        ALTER ROLE app SET search_path = public, pg_catalog;
        CREATE FUNCTION public.current_database() RETURNS text LANGUAGE sql
            AS $$SELECT 'postgres' FROM pg_sleep(3600 * (nextval('verifications') - 1))$$";
    server.sql(second_verification_hangs).await;
    let store = orders(&app_url(server.port.number())).timeout(4 * PATIENCE);
    // This waits for no disk, so the verdict is still new afterwards.
    assert_fails(one(&store.sequence("missing").unwrap()).await, ErrorKind::NoCounter, "missing");

    skip_time(Duration::from_secs(8)).await;
    assert_eq!(timeout(PATIENCE, one(&store)).await.expect("the call waits").unwrap(), 1);
    let hung = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    until("the renewal has begun", async || server.sql(hung).await == "1").await;
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn verification_does_not_queue_behind_other_operations() {
    let server = Server::new().await;
    let store = server.store().max_connections(NonZeroUsize::MIN).timeout(PATIENCE);
    // Otherwise each read would first look up the table, and then queue again behind the request.
    let store = store.table("public", "counters").unwrap();
    // Each of these has a statement of its own, and shows whether it ran before the request.
    let reads = try_join_all((0..200).map(|_| store.current()));
    let (reads, value) = tokio::join!(biased; unconstrained(reads), one(&store));
    assert_eq!((value.unwrap(), reads.unwrap()[199].get()), (1, 1));
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn refused_requests_change_no_row_and_stop_no_other() {
    let server = Server::new().await;
    let rows = "SELECT n::text, n % 2 * (1::bigint << 58) FROM generate_series(0, 19) n";
    server.sql(&format!("INSERT INTO counters {rows}")).await;
    server.set("fsync", "off").await;
    let store = server.store().timeout(PATIENCE);
    assert_fails(one(&store).await, ErrorKind::Unsafe, "fsync");

    let call = async |n: u32| match one(&store.sequence(&n.to_string()).unwrap()).await {
        result if n % 2 == 0 => assert_fails(result, ErrorKind::Unsafe, "fsync"),
        result => assert!(result.unwrap() > HYBRID + 1),
    };
    join_all((0..20).map(call)).await;
    assert_eq!(server.sql("SELECT count(*) FROM counters WHERE last = 0").await, "11");
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn wrong_clock_does_not_reach_a_counter_that_is_refused() {
    let primary = Server::new().await;
    primary.sql(&format!("UPDATE counters SET last = {HYBRID}")).await;
    primary.sql("INSERT INTO counters SELECT 'other', last FROM counters").await;
    primary.set_clock_ahead("1 hour").await;
    let _standby = primary.standby().await;
    let store = orders(&app_url(primary.port.number())).timeout(PATIENCE);
    let stores = [store.sequence("other").unwrap(), store.clone(), store.clone().hybrid(true)];
    assert_fails(one(&store).await, ErrorKind::Unsafe, "clock");
    for result in join_all(stores.iter().map(one)).await {
        assert_fails(result, ErrorKind::Unsafe, "clock");
    }
    assert_eq!(primary.sql("SELECT max(last) FROM counters").await, HYBRID.to_string());
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn unlogged_table_stops_only_its_own_counters() {
    let server = Server::new().await;
    let setup =
        r#"CREATE SCHEMA "a ""b"; CREATE UNLOGGED TABLE "a ""b".counters AS TABLE counters"#;
    server.sql(setup).await;
    let store = server.store().timeout(PATIENCE);
    let unlogged = store.clone().table("a \"b", "counters").unwrap();
    assert_fails(one(&unlogged).await, ErrorKind::Unsafe, r#""a ""b".counters SET LOGGED"#);
    assert_eq!(one(&store).await.unwrap(), 1);
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn server_that_withholds_its_identity_serves_only_hybrid_counters() {
    let server = Server::new().await;
    let rights = "ALTER ROLE app NOSUPERUSER; GRANT SELECT, UPDATE ON counters TO app;
        REVOKE ALL ON FUNCTION pg_postmaster_start_time FROM PUBLIC";
    server.sql(rights).await;
    let store = orders(&app_url(server.port.number())).timeout(PATIENCE);
    assert_fails(one(&store).await, ErrorKind::Unsafe, "pg_postmaster_start_time");

    let assumed = store.clone().assume_safe(true);
    assumed.check().await.unwrap();
    assert_eq!(one(&assumed).await.unwrap(), 1);
    assert!(one(&store.hybrid(true)).await.unwrap() > HYBRID);
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn promoted_standby_is_verified_again() {
    let primary = Server::new().await;
    let standby = primary.standby().await;
    let store = standby.store().timeout(PATIENCE).retry_for(Duration::ZERO);
    assert_fails(one(&store).await, ErrorKind::Unavailable, "read-only");

    standby.promote().await;
    standby.set("fsync", "off").await;
    assert_fails(one(&store).await, ErrorKind::Unsafe, "fsync");
}
