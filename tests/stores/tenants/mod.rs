//! Many sequences on one store.

mod connections;
mod contention;
mod locks;
mod neighbours;
mod opening;
mod outages;
mod processes;
mod statements;
mod tables;

use std::time::Duration;

use futures::future::join_all;
use tokio::task::unconstrained;
use tokio::time::timeout;
use tower_coalesce::store::Postgres;

use crate::common::PATIENCE;
use crate::common::postgres::{Server, url};

const MAX_CONNECTIONS: usize = 8;
/// The round trip to a distant server.
const ROUND_TRIP: Duration = Duration::from_millis(20);

/// A server with the rows `0`, `1` and so on. Each row starts at a different value, so that a test
/// notices a value that went to the wrong tenant.
async fn server_with(tenants: u64) -> Server {
    let server = Server::new().await;
    let rows =
        format!("SELECT n::text, n * 1000000::bigint FROM generate_series(0, {tenants} - 1) n");
    server.sql(&format!("INSERT INTO counters {rows}")).await;
    server
}

fn first_value(tenant: u64) -> u64 {
    tenant * 1_000_000 + 1
}

/// Returns a store that hides no failure by retrying, and does not time out on a slow machine.
fn store_without_retries(port: u16) -> Postgres {
    Postgres::new(&url(&[port]), "orders").unwrap().timeout(4 * PATIENCE).retry_for(Duration::ZERO)
}

fn tenant(store: &Postgres, number: u64) -> Postgres {
    store.sequence(&number.to_string()).unwrap()
}

/// Submits all of `calls` before the store can send any of them, and returns their results.
async fn together<F: Future>(calls: impl IntoIterator<Item = F>) -> Vec<F::Output> {
    timeout(2 * PATIENCE, unconstrained(join_all(calls))).await.expect("the calls never end")
}

/// Returns how many transactions wrote the current versions of the rows that meet `condition`.
async fn transactions(server: &Server, condition: &str) -> usize {
    let sql = format!("SELECT count(DISTINCT xmin::text) FROM counters WHERE {condition}");
    server.sql(&sql).await.parse().unwrap()
}
