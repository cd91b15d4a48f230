//! Runs looping callers against an upstream, without the layer and with it, and checks each value.
//!
//! The `timelock` example includes this file too, so it uses no other module of the binary.

use std::fmt;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Error, Result, bail, ensure};
use hdrhistogram::Histogram;
use roaring::RoaringTreemap;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tower::{BoxError, Layer, Service, ServiceExt};
use tower_coalesce::{CoalesceLayer, Count, Range, Timestamp};

/// Each caller records this many samples at a time, to reduce contention on the locks.
const SAMPLES_PER_LOCK: usize = 256;

pub struct Plan {
    pub callers: u32,
    /// The length of each of the two runs.
    pub length: Duration,
    /// The layer's `max_in_flight`.
    pub in_flight: NonZeroUsize,
    /// Whether direct calls reach the upstream one at a time.
    pub direct_takes_turns: bool,
}

pub struct Report {
    direct: Row,
    coalesced: Row,
}

struct Row {
    latencies: Histogram<u64>,
    requests: u64,
    elapsed: Duration,
}

/// What the callers of both runs share.
struct Audit {
    requests: AtomicU64,
    /// The least value that is fresh for a call that begins now.
    floor: AtomicU64,
    seen: Mutex<RoaringTreemap>,
    latencies: Mutex<Histogram<u64>>,
}

/// Parses the length of a run from a command line.
pub fn parse_seconds(text: &str) -> Result<Duration> {
    match text.parse()? {
        seconds @ 0.001..=86_400.0 => Ok(Duration::from_secs_f64(seconds)),
        _ => bail!("must be from 0.001 to 86400"),
    }
}

/// Fails at the first error, stale value or repeated value. Shows progress on standard error.
pub async fn compare<S>(upstream: S, plan: Plan) -> Result<Report>
where
    S: Service<Count, Response = Range, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + 'static,
{
    let audit = Arc::new(Audit {
        requests: AtomicU64::new(0),
        floor: AtomicU64::new(0),
        seen: Mutex::default(),
        latencies: Mutex::new(Histogram::new(3)?),
    });
    let counter = audit.clone();
    let upstream = upstream.map_request(move |count: Count| {
        counter.requests.fetch_add(1, Ordering::Relaxed);
        count
    });

    let direct = upstream.clone().map_request(|()| Count::ONE).map_response(|one| one.first());
    let turns = plan.direct_takes_turns.then(|| Arc::new(Semaphore::new(1)));
    let layer = CoalesceLayer::new().close_on_regression(true).max_in_flight(plan.in_flight);
    Ok(Report {
        direct: run("direct", direct, turns, &plan, &audit).await?,
        coalesced: run("coalesced", layer.layer(upstream), None, &plan, &audit).await?,
    })
}

async fn run<S>(
    name: &str,
    clock: S,
    turns: Option<Arc<Semaphore>>,
    plan: &Plan,
    audit: &Arc<Audit>,
) -> Result<Row>
where
    S: Service<(), Response = Timestamp, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + 'static,
{
    let start = Instant::now();
    let caller = |_| call_until(start + plan.length, clock.clone(), turns.clone(), audit.clone());
    let mut tasks: JoinSet<_> = (0..plan.callers).map(caller).collect();
    let mut seconds = tokio::time::interval(Duration::from_secs(1));
    loop {
        tokio::select! {
            _ = seconds.tick() => {
                let requests = audit.requests.load(Ordering::Relaxed);
                eprintln!("{name}: {} s, {requests} requests", start.elapsed().as_secs());
            }
            task = tasks.join_next() => match task {
                Some(result) => result??,
                None => break,
            },
        }
    }
    Ok(Row {
        elapsed: start.elapsed(),
        requests: audit.requests.swap(0, Ordering::Relaxed),
        latencies: std::mem::replace(&mut audit.latencies.lock().unwrap(), Histogram::new(3)?),
    })
}

async fn call_until<S>(
    end: Instant,
    mut clock: S,
    turns: Option<Arc<Semaphore>>,
    audit: Arc<Audit>,
) -> Result<()>
where
    S: Service<(), Response = Timestamp, Error: Into<BoxError>>,
{
    let mut samples = Vec::new();
    let mut began = Instant::now();
    loop {
        let turn = match &turns {
            Some(turns) => Some(turns.acquire().await?),
            None => None,
        };
        // Serving every waiting caller would take half a minute on a slow disk.
        if turn.is_some() && Instant::now() >= end && audit.requests.load(Ordering::Relaxed) > 0 {
            return audit.record(&mut samples);
        }
        let floor = audit.floor.load(Ordering::SeqCst);
        let call = clock.ready().await.map_err(boxed)?.call(());
        let value = call.await.map_err(boxed)?.get();
        ensure!(value >= floor, "stale timestamp: got {value} after {}", floor - 1);
        audit.floor.fetch_max(value.saturating_add(1), Ordering::SeqCst);
        drop(turn);

        let now = Instant::now();
        samples.push((value, now - began));
        began = now;
        if now >= end {
            return audit.record(&mut samples);
        }
        if samples.len() == SAMPLES_PER_LOCK {
            audit.record(&mut samples)?;
            began = Instant::now();
        }
    }
}

fn boxed(error: impl Into<BoxError>) -> Error {
    Error::from_boxed(error.into())
}

impl Audit {
    fn record(&self, samples: &mut Vec<(u64, Duration)>) -> Result<()> {
        let (mut seen, mut latencies) = (self.seen.lock().unwrap(), self.latencies.lock().unwrap());
        for (value, latency) in samples.drain(..) {
            ensure!(seen.insert(value), "repeated timestamp: got {value} twice");
            latencies.record(latency.as_micros() as u64)?;
        }
        Ok(())
    }
}

impl Row {
    fn rate(&self) -> f64 {
        self.latencies.len() as f64 / self.elapsed.as_secs_f64()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "mode       timestamps/s  upstream requests  mean batch   p50 ms   p99 ms")?;
        for (name, row) in [("direct", &self.direct), ("coalesced", &self.coalesced)] {
            let (rate, requests) = (row.rate(), row.requests);
            let batch = row.latencies.len() as f64 / requests as f64;
            let [p50, p99] = [0.5, 0.99].map(|q| row.latencies.value_at_quantile(q) as f64 / 1e3);
            writeln!(f, "{name:9} {rate:13.0} {requests:18} {batch:11.1} {p50:8.3} {p99:8.3}")?;
        }
        let gain = self.coalesced.rate() / self.direct.rate();
        let total = self.direct.latencies.len() + self.coalesced.latencies.len();
        writeln!(f, "{gain:.1}x the direct rate; all {total} timestamps were unique and fresh")
    }
}
