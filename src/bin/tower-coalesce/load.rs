//! Runs looping callers against an upstream, without the layer and with it, and checks each value.
//!
//! A caller checks at once that its value is fresh, and otherwise only notes it. The search for
//! repeated values would delay other callers, so it runs between *rounds*, while no call is in
//! progress and the time is not counted. A fresh value exceeds every value of an earlier round, so
//! each round can be searched alone.

use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Error, Result, bail, ensure};
use hdrhistogram::Histogram;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval};
use tower::{BoxError, Layer, Service, ServiceExt};
use tower_coalesce::{CoalesceLayer, Count, Range, Timestamp};

use crate::output;

/// Limits the memory of a round's samples to 32 MiB.
const SAMPLES_PER_ROUND: usize = 1 << 21;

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
#[derive(Default)]
struct Audit {
    requests: AtomicU64,
    /// The least value that is fresh for a call that begins now.
    floor: AtomicU64,
}

/// What the callers of one round share.
struct Round {
    audit: Arc<Audit>,
    turns: Option<Semaphore>,
    end: Instant,
    /// How many samples each caller can hold. The first caller with that many sets `is_full`.
    capacity: usize,
    is_full: AtomicBool,
}

struct Sample {
    value: u64,
    micros: u64,
}

/// Fails on an error, a stale value or a repeated value. Shows progress on standard error.
pub async fn compare<S>(upstream: S, plan: Plan) -> Result<Report>
where
    S: Service<Count, Response = Range, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + 'static,
{
    let audit = Arc::new(Audit::default());
    let counter = audit.clone();
    let upstream = upstream.map_request(move |count: Count| {
        counter.requests.fetch_add(1, Ordering::Relaxed);
        count
    });

    let direct = upstream.clone().map_request(|()| Count::ONE).map_response(|one| one.first());
    let layer = CoalesceLayer::new().max_in_flight(plan.in_flight);
    Ok(Report {
        direct: run("direct", direct, plan.direct_takes_turns, &plan, &audit).await?,
        coalesced: run("coalesced", layer.layer(upstream), false, &plan, &audit).await?,
    })
}

async fn run<S>(
    name: &str,
    clock: S,
    takes_turns: bool,
    plan: &Plan,
    audit: &Arc<Audit>,
) -> Result<Row>
where
    S: Service<(), Response = Timestamp, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + 'static,
{
    let mut row = Row { latencies: Histogram::new(3)?, requests: 0, elapsed: Duration::ZERO };
    let mut seconds = interval(Duration::from_secs(1));
    seconds.set_missed_tick_behavior(MissedTickBehavior::Skip);
    while row.elapsed < plan.length {
        let start = Instant::now();
        let round = Arc::new(Round {
            audit: audit.clone(),
            turns: takes_turns.then(|| Semaphore::new(1)),
            end: start + (plan.length - row.elapsed),
            capacity: SAMPLES_PER_ROUND / plan.callers as usize,
            is_full: AtomicBool::new(false),
        });
        let mut tasks: JoinSet<_> =
            (0..plan.callers).map(|_| call_in_a_loop(clock.clone(), round.clone())).collect();
        let mut samples = Vec::new();
        loop {
            tokio::select! {
                biased;
                _ = seconds.tick() => {
                    let requests = audit.requests.load(Ordering::Relaxed);
                    let seconds = (row.elapsed + start.elapsed()).as_secs();
                    output::note(format_args!("{name}: {seconds} s, {requests} requests"))?;
                }
                task = tasks.join_next() => match task {
                    Some(result) => samples.push(result??),
                    None => break,
                },
            }
        }
        row.elapsed += start.elapsed();
        row.record(samples.into_iter().flatten())?;
    }
    row.requests = audit.requests.swap(0, Ordering::Relaxed);
    Ok(row)
}

async fn call_in_a_loop<S>(mut clock: S, round: Arc<Round>) -> Result<Vec<Sample>>
where
    S: Service<(), Response = Timestamp, Error: Into<BoxError>>,
{
    let Round { audit, turns, end, capacity, is_full } = &*round;
    let is_over = |now| now >= *end || is_full.load(Ordering::Relaxed);
    let mut samples = Vec::with_capacity(*capacity);
    let mut began = Instant::now();
    loop {
        let turn = match turns {
            Some(turns) => Some(turns.acquire().await?),
            None => None,
        };
        // Serving every waiting caller would take half a minute on a slow disk.
        if turn.is_some() && is_over(Instant::now()) && audit.requests.load(Ordering::Relaxed) > 0 {
            return Ok(samples);
        }
        let floor = audit.floor.load(Ordering::SeqCst);
        let call = clock.ready().await.map_err(boxed)?.call(());
        let value = call.await.map_err(boxed)?.get();
        ensure!(value >= floor, "stale timestamp: got {value} after {}", floor - 1);
        audit.floor.fetch_max(value.saturating_add(1), Ordering::SeqCst);
        drop(turn);

        let now = Instant::now();
        samples.push(Sample { value, micros: (now - began).as_micros() as u64 });
        began = now;
        if samples.len() == *capacity {
            is_full.store(true, Ordering::Relaxed);
        }
        if is_over(now) {
            return Ok(samples);
        }
    }
}

fn boxed(error: impl Into<BoxError>) -> Error {
    Error::from_boxed(error.into())
}

impl Row {
    /// Adds the samples of a round, and fails if it has a repeated value.
    fn record(&mut self, samples: impl Iterator<Item = Sample>) -> Result<()> {
        let mut values = Vec::new();
        for Sample { value, micros } in samples {
            values.push(value);
            self.latencies.record(micros)?;
        }
        values.sort_unstable();
        match values.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => bail!("repeated timestamp: got {} twice", pair[0]),
            None => Ok(()),
        }
    }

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
