//! Many stores that call the same tenants, on a primary whose synchronous standby is far away.
//!
//! Stores share nothing with each other, so the server sees each one as a separate process.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::task::JoinSet;
use tower::Layer;
use tower_coalesce::{Coalesce, CoalesceLayer, Error};

use crate::common::Proxy;
use crate::common::postgres::Server;
use crate::latency;
use crate::report::Row;

const STORES: usize = 12;
const TENANTS: usize = 100;
const ROUND_TRIP: Duration = Duration::from_millis(20);
const WARM_UP: Duration = Duration::from_millis(1500);
const WINDOW: Duration = Duration::from_secs(4);

pub async fn run() -> Result<Row> {
    let primary = Server::new().await;
    let rows = format!("SELECT n::text, 0 FROM generate_series(0, {STORES} * {TENANTS}) n");
    primary.sql(&format!("INSERT INTO counters {rows}")).await;
    let replication = Proxy::to(primary.port.number());
    let _standby = Server::standby_of(replication.port).await;
    primary.make_standby_synchronous().await;
    replication.set_round_trip(ROUND_TRIP);

    let [shared_p50, shared] = percentiles(&primary, |_| 0).await?;
    let [separate_p50, separate] = percentiles(&primary, |store| store * TENANTS).await?;
    Ok(Row {
        case: format!(
            "{STORES} stores share {TENANTS} busy tenants, a synchronous standby {ROUND_TRIP:?} away"
        ),
        target: "At most twice the p99 of separate tenants".into(),
        measured: format!(
            "{:.1}: p99 {shared:.0?} against {separate:.0?}; p50 {shared_p50:.0?} against \
             {separate_p50:.0?}",
            shared.div_duration_f64(separate)
        ),
        is_met: Some(shared <= 2 * separate),
    })
}

/// Returns the p50 and the p99 when each store has a looping caller for each of its tenants.
async fn percentiles(server: &Server, first_tenant: fn(usize) -> usize) -> Result<[Duration; 2]> {
    let (layer, start) = (CoalesceLayer::new(), Instant::now() + WARM_UP);
    let mut callers = JoinSet::new();
    for first in (0..STORES).map(first_tenant) {
        let store = server.store();
        for tenant in first..first + TENANTS {
            callers.spawn(latencies(layer.layer(store.sequence(&tenant.to_string())?), start));
        }
    }
    let all = callers.join_all().await.into_iter().collect::<Result<Vec<_>, _>>()?.concat();
    ensure!(!all.is_empty(), "no call was measured");
    Ok(latency::percentiles(all, [50, 99]))
}

/// Calls in a loop, and returns the latencies of the calls that end after `start`.
async fn latencies(clock: Coalesce, start: Instant) -> Result<Vec<Duration>, Error> {
    let mut latencies = Vec::new();
    while start.elapsed() < WINDOW {
        let called = Instant::now();
        clock.fresh().await?;
        latencies.extend((Instant::now() > start).then(|| called.elapsed()));
    }
    Ok(latencies)
}
