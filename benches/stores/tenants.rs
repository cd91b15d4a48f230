//! Many quiet sequences on one distant store, from a cold start.

use std::future::ready;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;
use tower::Layer;
use tower_coalesce::store::Any;
use tower_coalesce::{CoalesceLayer, Error, Sequences};

use crate::common::Proxy;
use crate::latency;
use crate::report::Row;

const TENANTS: usize = 2_000;
const ROUND_TRIP: Duration = Duration::from_millis(20);
const CALLS_A_SECOND: u32 = 5_000;
const CALLS: usize = 20_000;

pub struct Case {
    pub store: &'static str,
    /// The URL of this store at a port of loopback.
    pub url: fn(u16) -> String,
    pub port: u16,
    pub most_connections: usize,
    pub p99_under: Option<Duration>,
}

impl Case {
    pub async fn run(&self) -> Result<Row> {
        let near = Any::new(&(self.url)(self.port), &name(0))?;
        for tenant in 0..TENANTS {
            near.sequence(&name(tenant))?.create().await?;
        }
        drop(near);

        let proxy = Proxy::delayed(self.port, ROUND_TRIP);
        let far = Any::new(&(self.url)(proxy.port), &name(0))?;
        self.measure(far, &proxy, ROUND_TRIP).await
    }

    /// `store` must connect through `proxy`. `distance` is only for the report.
    pub async fn measure(&self, store: Any, proxy: &Proxy, distance: Duration) -> Result<Row> {
        let layer = CoalesceLayer::new();
        let tenants = Sequences::new(move |name: String| {
            ready(store.sequence(&name).map(|store| layer.layer(store)))
        });
        let outcomes = offer(tenants).await?;
        if let Some(Err(error)) = outcomes.iter().find(|outcome| outcome.is_err()) {
            eprintln!("the first failure: {error:#}");
        }
        let latencies = outcomes.into_iter().flatten().collect();
        Ok(self.row(latencies, proxy.connections(), distance))
    }

    fn row(&self, latencies: Vec<Duration>, connections: usize, distance: Duration) -> Row {
        let served = latencies.len();
        let [p50, p99, longest] = latency::percentiles(latencies, [50, 99, 100]);
        let p99_target = self.p99_under.map(|limit| format!("p99 under {limit:?}; "));
        Row {
            case: format!(
                "{TENANTS} tenants, {} {distance:?} away, {CALLS_A_SECOND} calls a second",
                self.store
            ),
            target: format!(
                "All served; {}connections opened: at most {}",
                p99_target.unwrap_or_default(),
                self.most_connections
            ),
            measured: format!(
                "{served} of {CALLS}; p50 {p50:.0?}, p99 {p99:.0?}, longest {longest:.0?}; \
                 connections opened: {connections}"
            ),
            is_met: Some(
                served == CALLS
                    && self.p99_under.is_none_or(|limit| p99 < limit)
                    && connections <= self.most_connections,
            ),
        }
    }
}

/// Makes calls at random times, whether or not earlier ones were answered. A latency counts from
/// when its call was due, so lateness hides nothing.
async fn offer(tenants: Sequences) -> Result<Vec<Result<Duration, Error>>> {
    // On a thread, since Tokio's timer would bunch the calls into milliseconds.
    let calls = spawn_blocking(move || {
        let (mut random, mut due) = (fastrand::Rng::with_seed(0), Instant::now());
        let call = |_| {
            due += (Duration::from_secs(1) / CALLS_A_SECOND).mul_f64(-(1.0 - random.f64()).ln());
            thread::sleep(due.saturating_duration_since(Instant::now()));
            let (tenants, name) = (tenants.clone(), name(random.usize(..TENANTS)));
            Handle::current()
                .spawn(async move { tenants.fresh(&name).await.map(|_| due.elapsed()) })
        };
        (0..CALLS).map(call).collect::<Vec<_>>()
    });
    Ok(try_join_all(calls.await?).await?)
}

fn name(tenant: usize) -> String {
    format!("tenant-{tenant}")
}
