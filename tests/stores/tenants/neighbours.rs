//! A locked, slow or failing row does not harm the other rows of its statement.

use std::ops::Range;
use std::time::Duration;

use tower_coalesce::store::{ErrorKind, Postgres};

use super::{first_value, server_with, store_without_retries, tenant, together, transactions};
use crate::common::checks::{assert_fails, one};
use crate::common::postgres::Server;

/// Calls these tenants together, and asserts that each gets its value of this round.
async fn assert_served(store: &Postgres, tenants: Range<u64>, round: u64) {
    let call = async |n| assert_eq!(one(&tenant(store, n)).await.unwrap(), first_value(n) + round);
    together(tenants.map(call)).await;
}

async fn add_trigger(server: &Server, condition: &str, action: &str) {
    let sql = format!(
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN PERFORM {action}; RETURN NEW; END';
         CREATE TRIGGER t BEFORE UPDATE ON counters
             FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION f()"
    );
    server.sql(&sql).await;
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn locked_partition_delays_only_its_own_rows() {
    let server = server_with(1000).await;
    let setup = "ALTER TABLE counters RENAME TO old;
        CREATE TABLE counters (name text PRIMARY KEY, last bigint) PARTITION BY RANGE (name);
        CREATE TABLE digits PARTITION OF counters FOR VALUES FROM ('0') TO ('a');
        CREATE TABLE letters PARTITION OF counters FOR VALUES FROM ('a') TO (MAXVALUE);
        INSERT INTO counters TABLE old";
    server.sql(setup).await;
    let store = store_without_retries(server.port.number());
    let lock = server.hold("LOCK TABLE letters").await;

    assert_served(&store, 0..20, 0).await;
    assert_served(&store, 20..1000, 0).await;
    assert!(!server.log().contains("ERROR:"), "a statement waited for the partition");

    let others = async {
        assert_served(&store, 0..1000, 1).await;
        assert_served(&store, 0..1, 2).await;
        drop(lock);
    };
    assert_eq!(tokio::join!(one(&store), others).0.unwrap(), 1);
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn statement_that_is_too_slow_for_its_timeout_is_split() {
    let server = server_with(3000).await;
    add_trigger(&server, "true", "pg_sleep(0.01)").await;
    // A full statement takes 10 s. Retries would hide a failure, because they regroup the requests.
    let store = server.store().timeout(Duration::from_secs(8)).retry_for(Duration::ZERO);
    assert_served(&store, 0..3000, 0).await;
    assert!(server.log().contains("statement timeout"), "no statement was too slow");
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn rows_that_violate_a_constraint_stop_sharing_after_their_first_failure() {
    let server = server_with(400).await;
    server.sql("ALTER TABLE counters ADD CHECK (last % 4000000 <> 1)").await;
    let store = store_without_retries(server.port.number());
    let failures = || server.log().matches("ERROR:").count();
    let call_all = async |round| {
        let results = together((0..400).map(async |n| one(&tenant(&store, n)).await)).await;
        for (n, result) in (0..).zip(results) {
            match n % 4 {
                0 => assert_fails(result, ErrorKind::BadCounter, "check constraint"),
                _ => assert_eq!(result.unwrap(), first_value(n) + round),
            }
        }
    };
    call_all(0).await;

    let before = failures();
    call_all(1).await;
    assert_eq!(failures() - before, 100);
    assert_eq!(transactions(&server, "last % 1000000 = 2").await, 1);
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn row_whose_trigger_waits_for_a_lock_stops_sharing() {
    let server = server_with(200).await;
    add_trigger(&server, "OLD.name = 'orders'", "pg_advisory_xact_lock(1)").await;
    let store = store_without_retries(server.port.number());
    let lock = server.hold("SELECT pg_advisory_xact_lock(1)").await;

    let others = async {
        assert_served(&store, 0..200, 0).await;
        for round in 1..20 {
            assert_served(&store, 0..200, round).await;
        }
        assert_eq!(transactions(&server, "name <> 'orders'").await, 1);
        drop(lock);
    };
    assert_eq!(tokio::join!(biased; one(&store), others).0.unwrap(), 1);
}
