//! A PostgreSQL store whose tasks stop running while they use all of its connections.
//!
//! A current-thread runtime runs its tasks only inside `block_on`, so these tests pause one by
//! returning from that call.

use std::thread;
use std::time::Duration;

use futures::FutureExt;
use futures::future::try_join_all;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_postgres::NoTls;
use tower_coalesce::Timestamp;
use tower_coalesce::store::{Error, Postgres};

use crate::common::checks::one;
use crate::common::postgres::{Server, url};
use crate::common::{PATIENCE, Proxy, until};

const MAX_CONNECTIONS: usize = 8;
const SLOW_ROWS: usize = 3 * MAX_CONNECTIONS;
const TIMEOUT: Duration = Duration::from_secs(1);
/// Long enough for a store with that timeout to conclude that its tasks have stopped.
const PAUSE: Duration = Duration::from_secs(5);

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

fn open(port: u16) -> Postgres {
    Postgres::new(&url(&[port]), "orders").unwrap().timeout(TIMEOUT).retry_for(PATIENCE)
}

/// Starts a server on which each update of the rows `0`, `1` and so on takes 300 ms.
async fn server_with_slow_rows() -> Server {
    let server = Server::new().await;
    let setup = format!(
        "INSERT INTO counters SELECT n::text, 0 FROM generate_series(0, {SLOW_ROWS} - 1) n;
         CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN PERFORM pg_sleep(0.3); RETURN NEW; END';
         CREATE TRIGGER slow BEFORE UPDATE ON counters
             FOR EACH ROW WHEN (NEW.name <> 'orders') EXECUTE FUNCTION slow()"
    );
    server.sql(&setup).await;
    server
}

/// Occupies one connection for a while, because `raise_to` does not share its statement.
async fn update_slow_row(store: &Postgres, row: usize) -> Result<(), Error> {
    store.sequence(&row.to_string())?.raise_to(Timestamp::new(1)).await
}

/// Returns looping callers, once they use every connection of `store` and more of them are waiting.
async fn occupy_all_connections(server: &Server, store: &Postgres) -> JoinSet<()> {
    let update_forever = |row| {
        let store = store.clone();
        async move {
            loop {
                _ = update_slow_row(&store, row).await;
            }
        }
    };
    let callers = (0..SLOW_ROWS).map(update_forever).collect();
    let all_sleep = format!(
        "SELECT count(*) >= {MAX_CONNECTIONS} FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    );
    until("every connection is in use", async || server.sql(&all_sleep).await == "t").await;
    callers
}

/// Updates `orders` again and again, and keeps its lock for 20 ms each time.
async fn keep_row_busy(url: String) {
    let (client, driver) = tokio_postgres::connect(&url, NoTls).await.unwrap();
    tokio::spawn(driver);
    let update = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; \
                  UPDATE counters SET last = last + 1 WHERE name = 'orders'; SELECT pg_sleep(0.02)";
    loop {
        client.batch_execute(update).await.unwrap();
    }
}

/// Only a few requests at a time may wait for a row's lock. Requests on a paused runtime must not
/// use up that allowance permanently.
#[test]
#[ignore = "needs Debian's postgresql"]
fn busy_row_is_served_while_another_runtime_stays_paused() {
    let (running, paused) = (runtime(), runtime());
    let server = running.block_on(server_with_slow_rows());
    let store = open(server.port.number());
    let _callers = paused.block_on(occupy_all_connections(&server, &store));

    running.block_on(async {
        let mut last = one(&store).await.unwrap();

        // One rival always waits for another, so a request gets the row only by waiting too.
        let mut rivals: JoinSet<_> = (0..3).map(|_| keep_row_busy(server.url())).collect();
        let has_moved = format!("SELECT last > {last} + 10 FROM counters WHERE name = 'orders'");
        until("the row is busy", async || server.sql(&has_moved).await == "t").await;

        let store = store.timeout(PATIENCE);
        let calls = async {
            for _ in 0..20 {
                let value = one(&store).await.unwrap();
                assert!(value > last, "{value} after {last}");
                last = value;
            }
        };
        timeout(PATIENCE, calls).await.expect("the store does not get its turn at the row");
        assert!(rivals.try_join_next().is_none(), "a rival has failed");
    });
}

/// After a long pause the store replaces its connections, but the tasks that have the old ones run
/// again too.
#[test]
#[ignore = "needs Debian's postgresql"]
fn process_that_was_paused_keeps_no_extra_connections() {
    let process = runtime();
    let server = process.block_on(server_with_slow_rows());
    let proxy = Proxy::to(server.port.number());
    let store = open(proxy.port);
    let callers = process.block_on(async {
        let callers = occupy_all_connections(&server, &store).await;
        // This request is the last thing that the store sees before the pause.
        assert!(one(&store).now_or_never().is_none());
        callers
    });

    thread::sleep(PAUSE);

    process.block_on(async {
        drop(callers);
        // These requests reach the store before any of its tasks has run again.
        try_join_all((0..SLOW_ROWS).map(|row| update_slow_row(&store, row))).await.unwrap();
        let closed = until("the extra connections are closed", async || {
            proxy.open_connections() <= MAX_CONNECTIONS
        });
        // A longer wait could pass because connections were closed for being idle.
        let result = timeout(Duration::from_secs(15), closed).await;
        assert!(result.is_ok(), "{} connections are open", proxy.open_connections());
    });
}

/// The statement's own timeout cannot fire, and replies to other requests keep extending the
/// timeout of the attempt.
#[test]
#[ignore = "needs Debian's postgresql"]
fn request_in_a_statement_of_a_paused_runtime_is_sent_again() {
    let (running, paused) = (runtime(), runtime());
    let server = running.block_on(Server::new());
    let proxy = Proxy::to(server.port.number());
    let store = open(proxy.port);
    paused.block_on(one(&store)).unwrap();
    proxy.silence();

    // The first request starts a task on `paused`, and that task sends both requests.
    let (mut first, mut second) = (Box::pin(one(&store)), Box::pin(one(&store)));
    for (runtime, request) in [(&paused, &mut first), (&running, &mut second)] {
        let _entered = runtime.enter();
        assert!(request.now_or_never().is_none());
    }
    let before = proxy.request_bytes();
    paused.block_on(until("the statement is sent", async || proxy.request_bytes() > before));

    running.block_on(async {
        let other_requests = async {
            loop {
                one(&store).await.unwrap();
            }
        };
        tokio::select! {
            result = timeout(PATIENCE, second) => result.expect("the request hangs").unwrap(),
            never = other_requests => never,
        }
    });
}
