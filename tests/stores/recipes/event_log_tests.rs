//! Reading a log whose writers commit in another order than that of their values.

include!("event_log.rs");

use std::cell::Cell;

use futures::future::join_all;
use tower::Layer;
use tower_coalesce::CoalesceLayer;

use crate::common::postgres::Server;
use crate::common::{PATIENCE, until};

/// The event `slow` cannot be inserted while the advisory lock 7 is held.
const SCHEMA: &str = "CREATE TABLE events (ts bigint PRIMARY KEY, body text);
    CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NEW; END';
    CREATE TRIGGER hold BEFORE INSERT ON events FOR EACH ROW WHEN (NEW.body = 'slow')
        EXECUTE FUNCTION hold()";

async fn start() -> Server {
    let server = Server::new().await;
    server.sql(SCHEMA).await;
    server
}

/// A connection and a coalescer, as a separate process would have them.
async fn process(server: &Server) -> (Client, Coalesce<i64>) {
    let (db, driver) = tokio_postgres::connect(&server.url(), tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(driver);
    (db, CoalesceLayer::new().layer(server.store().timeout(PATIENCE).values::<i64>()))
}

async fn until_waiting(server: &Server, sessions: &str) {
    let waiting = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted";
    until("sessions wait for a lock", async || server.sql(waiting).await == sessions).await;
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn reader_waits_for_a_slow_writer_that_a_plain_query_would_skip() {
    let server = start().await;
    let ((mut slow, clock), (mut fast, _)) = (process(&server).await, process(&server).await);
    let (reader, reader_clock) = process(&server).await;
    fast.batch_execute("SELECT pg_advisory_lock(7)").await.unwrap();

    let overtake = async {
        until_waiting(&server, "1").await;
        append(&mut fast, &clock, "fast").await.unwrap();
        assert_eq!(server.sql("SELECT ts, body FROM events WHERE ts > 0").await, "2|fast");
        let release = async {
            until_waiting(&server, "2").await;
            fast.batch_execute("SELECT pg_advisory_unlock(7)").await.unwrap();
        };
        tokio::join!(read(&reader, &reader_clock, 0), release).0.unwrap()
    };
    let (appended, (events, cursor)) = tokio::join!(append(&mut slow, &clock, "slow"), overtake);
    appended.unwrap();
    assert_eq!(Vec::from_iter(events.iter().map(|row| row.get::<_, &str>(1))), ["slow", "fast"]);
    assert_eq!(cursor, 3);
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn reader_gets_every_event_of_concurrent_writers_in_order() {
    let (server, is_done) = (start().await, Cell::new(false));
    let write = async |_| {
        let (mut db, clock) = process(&server).await;
        for _ in 0..125 {
            append(&mut db, &clock, "event").await.unwrap();
        }
    };
    let write_all = async {
        join_all((0..8).map(write)).await;
        is_done.set(true);
    };
    let read_all = async {
        let ((db, clock), mut seen, mut cursor) = (process(&server).await, Vec::new(), 0);
        loop {
            let is_last = is_done.get();
            let (events, next) = read(&db, &clock, cursor).await.unwrap();
            seen.extend(events.iter().map(|row| row.get::<_, i64>(0)));
            cursor = next;
            if is_last {
                return seen;
            }
        }
    };
    let ((), seen) = tokio::join!(write_all, read_all);
    assert!(seen.len() == 1000 && seen.is_sorted(), "{} events", seen.len());
}
