//! Reading a log whose writers commit in another order than that of their values.

include!("event_log.rs");

use std::cell::RefCell;
use std::env;
use std::process::Stdio;
use std::time::Duration;

use tokio::time::sleep;
use tower::Layer;
use tower_coalesce::CoalesceLayer;
use tower_coalesce::store::{Memory, Postgres};

use crate::common::postgres::Server;
use crate::common::{PATIENCE, Process, this_test, until};

const PAGE: i64 = 7;

/// The test and its writers tell each other of their progress through `signals`.
async fn start() -> (Server, PgPool) {
    let server = Server::new().await;
    server.sql("CREATE TABLE events (ts bigint PRIMARY KEY, body text NOT NULL)").await;
    server.sql("CREATE TABLE signals (name text PRIMARY KEY, ts bigint NOT NULL)").await;
    let db = PgPool::connect(&server.url()).await.unwrap();
    (server, db)
}

fn clock(url: &str) -> Coalesce<i64> {
    CoalesceLayer::new().layer(Postgres::new(url, "orders").unwrap().timeout(PATIENCE).values())
}

async fn signal(db: &PgPool, name: &str, ts: i64) {
    let insert = sqlx::query("INSERT INTO signals VALUES ($1, $2)");
    insert.bind(name).bind(ts).execute(db).await.unwrap();
}

async fn signalled(db: &PgPool, name: &str) -> Option<i64> {
    let select = sqlx::query_scalar("SELECT ts FROM signals WHERE name = $1");
    select.bind(name).fetch_optional(db).await.unwrap()
}

async fn until_signalled(db: &PgPool, name: &str) -> i64 {
    until(name, async || signalled(db, name).await.is_some()).await;
    signalled(db, name).await.unwrap()
}

/// The values of the committed events after `cursor`, with no regard for running writers.
async fn committed(db: &PgPool, cursor: i64) -> Vec<i64> {
    let select = sqlx::query_scalar("SELECT ts FROM events WHERE ts > $1 ORDER BY ts");
    select.bind(cursor).fetch_all(db).await.unwrap()
}

/// Runs the test of several processes again, as the writer `name`.
fn spawn_writer(server: &Server, name: &str) -> Process {
    let mut command = this_test();
    command.stdout(Stdio::null());
    Process::start(command.env("LOG_WRITER", name).env("LOG_URL", server.url()))
}

/// The writers `slow` and `doomed` keep one transaction open. Any other commits until the end.
async fn write(name: &str, url: &str) {
    let (db, clock) = (PgPool::connect(url).await.unwrap(), clock(url));
    let mut random = fastrand::Rng::with_seed(name.bytes().map(u64::from).sum());
    while signalled(&db, "end").await.is_none() {
        let mut transaction = db.begin().await.unwrap();
        let ts = append(&mut transaction, &clock, name).await.unwrap();
        if matches!(name, "slow" | "doomed") {
            signal(&db, name, ts).await;
            sleep(Duration::from_secs(3)).await;
            until_signalled(&db, &format!("{name} may commit")).await;
            return transaction.commit().await.unwrap();
        }
        sleep(Duration::from_millis(random.u64(..10))).await;
        transaction.commit().await.unwrap();
    }
}

fn cursor(seen: &RefCell<Vec<i64>>) -> i64 {
    seen.borrow().last().copied().unwrap_or(0)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn reader_skips_no_event_and_blocks_no_writer() {
    if let (Ok(name), Ok(url)) = (env::var("LOG_WRITER"), env::var("LOG_URL")) {
        return write(&name, &url).await;
    }
    let (server, db) = start().await;
    for setting in ["log_lock_waits = on", "deadlock_timeout = '1ms'"] {
        server.sql(&format!("ALTER DATABASE postgres SET {setting}")).await;
    }
    let (clock, safe, plain) = (clock(&server.url()), RefCell::default(), RefCell::default());

    let readers = async {
        loop {
            let page = read(&db, &clock, cursor(&safe), PAGE).await.unwrap();
            assert!(page.len() <= PAGE as usize);
            safe.borrow_mut().extend(page.iter().map(|(ts, _)| ts));
            let rows = committed(&db, cursor(&plain)).await;
            plain.borrow_mut().extend(rows);
            if page.is_empty() {
                sleep(Duration::from_millis(2)).await;
            }
        }
    };
    let scenario = async {
        let steady = ["a", "b", "c"].map(|name| spawn_writer(&server, name));
        let until_all_have_written_after = async |ts: i64| {
            let busy = format!(
                "SELECT body FROM events WHERE ts > {ts} GROUP BY 1 HAVING count(*) > 20 ORDER BY 1"
            );
            until("all have written", async || server.sql(&busy).await == "a\nb\nc").await;
        };
        until_all_have_written_after(0).await;
        let slow = spawn_writer(&server, "slow");
        let slow_ts = until_signalled(&db, "slow").await;
        let doomed = spawn_writer(&server, "doomed");
        let doomed_ts = until_signalled(&db, "doomed").await;

        // The other writers go on while both transactions are open and the reader polls.
        until_all_have_written_after(doomed_ts).await;
        until("the plain reader is past both", async || cursor(&plain) > doomed_ts).await;
        assert!(cursor(&safe) < slow_ts);

        signal(&db, "slow may commit", 0).await;
        assert!(slow.ended().await.success());
        until("the slow event is read", async || cursor(&safe) >= slow_ts).await;
        assert!(cursor(&safe) < doomed_ts);

        doomed.kill().await;
        let killed_at = clock.fresh().await.unwrap();
        until("the reader goes on", async || cursor(&safe) > killed_at).await;

        signal(&db, "end", 0).await;
        for writer in steady {
            assert!(writer.ended().await.success());
        }
        let all = committed(&db, 0).await;
        let is_done = |seen| Some(&cursor(seen)) == all.last();
        until("both have read to the end", async || is_done(&safe) && is_done(&plain)).await;
        assert_eq!(*safe.borrow(), all);
        assert!(all.contains(&slow_ts) && !all.contains(&doomed_ts));
        assert!(!plain.borrow().contains(&slow_ts), "the plain reader skipped nothing");
    };
    tokio::select! {
        () = readers => {}
        () = scenario => {}
    }
    assert!(!server.log().contains("advisory lock"), "a writer waited:\n{}", server.log());
}

/// A coalescer whose next value is `last + 1`.
fn clock_after(last: i64) -> Coalesce<i64> {
    let memory = Memory::new().values();
    memory.set(last);
    CoalesceLayer::new().layer(memory)
}

async fn commit(db: &PgPool, clock: &Coalesce<i64>) -> i64 {
    let mut transaction = db.begin().await.unwrap();
    let ts = append(&mut transaction, clock, "").await.unwrap();
    transaction.commit().await.unwrap();
    ts
}

async fn readable(db: &PgPool, clock: &Coalesce<i64>, cursor: i64) -> Vec<i64> {
    read(db, clock, cursor, 1000).await.unwrap().into_iter().map(|(ts, _)| ts).collect()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn other_advisory_locks_hold_up_neither_writer_nor_reader() {
    let (server, db) = start().await;
    let others = "SELECT pg_advisory_lock(n), pg_advisory_lock(7, n), pg_advisory_lock_shared(-n),
        pg_advisory_lock((1001::bigint << 32) + n), pg_advisory_lock((1002::bigint << 32) + n)
        FROM generate_series(0, 9) AS n";
    let _others = server.hold(others).await;
    server.sql("CREATE DATABASE other").await;
    let other = (*db.connect_options()).clone().database("other");
    let other = PgPool::connect_with(other).await.unwrap();
    let mut same_log_elsewhere = other.begin().await.unwrap();
    sqlx::query(PIN).bind(LOG).bind(0_i64).execute(&mut *same_log_elsewhere).await.unwrap();

    let clock = clock_after(0);
    let ts = tokio::time::timeout(PATIENCE, commit(&db, &clock)).await.expect("the writer waits");
    assert_eq!(readable(&db, &clock, 0).await, [ts]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn reader_stops_at_the_oldest_writer_whatever_the_size_of_the_values() {
    let (_server, db) = start().await;
    // The values cross the sign bit of a pin's lower half, and carry into its upper half.
    for last in [0, (1 << 31) - 4, (1 << 32) - 4, (1 << 59) + (1 << 31), i64::MAX - 100] {
        let clock = clock_after(last);
        let before = commit(&db, &clock).await;
        let mut old = db.begin().await.unwrap();
        let old_ts = append(&mut old, &clock, "").await.unwrap();
        let between = commit(&db, &clock).await;
        assert_eq!(readable(&db, &clock, last).await, [before]);

        let mut new = db.begin().await.unwrap();
        append(&mut new, &clock, "").await.unwrap();
        let after = commit(&db, &clock).await;
        assert_eq!(readable(&db, &clock, before).await, [0; 0]);
        old.commit().await.unwrap();
        assert_eq!(readable(&db, &clock, before).await, [old_ts, between]);
        new.rollback().await.unwrap();
        assert_eq!(readable(&db, &clock, between).await, [after]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn transaction_pins_once_and_again_after_a_rollback_to_a_savepoint() {
    let ((server, db), clock) = (start().await, clock_after(0));
    let locks = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'";
    let mut connection = db.acquire().await.unwrap();
    for _ in 0..2 {
        let mut transaction = sqlx::Connection::begin(&mut *connection).await.unwrap();
        let mut savepoint = sqlx::Connection::begin(&mut *transaction).await.unwrap();
        append(&mut savepoint, &clock, "").await.unwrap();
        savepoint.rollback().await.unwrap();
        assert_eq!(server.sql(locks).await, "0");
        for _ in 0..10 {
            append(&mut transaction, &clock, "").await.unwrap();
        }
        assert_eq!(server.sql(locks).await, "2");
        transaction.commit().await.unwrap();
    }
}
