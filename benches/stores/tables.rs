//! The client's CPU time when each tenant has its own PostgreSQL table.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use tokio::runtime::Builder;
use tokio::task::spawn_blocking;
use tower::ServiceExt;
use tower_coalesce::Count;
use tower_coalesce::store::Postgres;

use crate::common::postgres::Server;
use crate::report::Row;

const FEW: u32 = 600;
const MANY: u32 = 6_000;

pub async fn run() -> Result<Row> {
    let server = Server::new().await;
    // The client cannot tell a view from a table, and views are much quicker to create.
    server.sql(&format!("INSERT INTO counters SELECT generate_series(0, {MANY}), 0")).await;
    for first in (0..MANY).step_by(FEW as usize) {
        let view = |n| format!("CREATE VIEW t{n} AS TABLE counters;");
        server.sql(&(first..first + FEW).map(view).collect::<String>()).await;
    }
    let measure = |tables| {
        let store = server.store();
        spawn_blocking(move || call_each_table(&store, tables))
    };
    let (few, many) = (measure(FEW).await??, measure(MANY).await??);
    let ratio = (many / MANY).div_duration_f64(few / FEW);
    Ok(Row {
        case: format!("A PostgreSQL table for each of {MANY} tenants, called at once"),
        target: format!("At most 1.5 times the CPU time a call of {FEW} tenants"),
        measured: format!("{ratio:.2}: {many:.0?} in all against {few:.0?}"),
        is_met: Some(ratio <= 1.5),
    })
}

/// Returns the CPU time that the calls took. All of the store's tasks run on this thread.
fn call_each_table(store: &Postgres, tables: u32) -> Result<Duration> {
    let call = async |n: u32| {
        let tenant = store.clone().table("public", &format!("t{n}"))?.sequence(&n.to_string())?;
        tenant.oneshot(Count::ONE).await
    };
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let before = thread_cpu_time()?;
    runtime.block_on(try_join_all((0..tables).map(call)))?;
    Ok(thread_cpu_time()? - before)
}

fn thread_cpu_time() -> Result<Duration> {
    let stats = fs::read_to_string("/proc/thread-self/schedstat")?;
    Ok(Duration::from_nanos(stats.split(' ').next().context("no CPU time")?.parse()?))
}
