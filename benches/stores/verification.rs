//! What it costs that a store verifies its server: default settings against `assume_safe(true)`.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use tokio::time::{sleep, sleep_until};
use tower::Layer;
use tower_coalesce::store::Any;
use tower_coalesce::{Coalesce, CoalesceLayer};

use crate::looping::rate;
use crate::report::Row;
use crate::{duel, latency};

const CALLERS: usize = 64;
/// Many short rounds cancel more noise than a few long ones, and the difference here is small.
const WINDOW: Duration = Duration::from_millis(120);
const ROUNDS_FACTOR: usize = 3;

/// The stores on each side of `rare_calls`. Each has its own connection and its own verification.
pub const STORES: u32 = 100;
/// A verification lasts 10 s, so each store's verification expires once during these calls.
const CALLS_PER_STORE: usize = 12;
/// The ratio of two p99s that still counts as equal.
const NOISE: f64 = 1.1;

/// Returns a coalescer that verifies, and one that does not. Both have counters of the same kind.
async fn pair(url: &str, number: u32) -> Result<[Coalesce; 2]> {
    let open = async |assume_safe: bool| {
        let name = format!("verification-{number}-{assume_safe}");
        Any::new(url, &name)?.create().await?;
        let clock = CoalesceLayer::new().layer(Any::new(url, &name)?.assume_safe(assume_safe));
        clock.fresh().await?;
        anyhow::Ok(clock)
    };
    Ok([open(false).await?, open(true).await?])
}

pub async fn steady_load(store: &str, url: &str, rounds: usize) -> Result<Row> {
    let [verifying, assuming] = pair(url, 0).await?.map(|clock| vec![clock; CALLERS]);
    let duel = duel::play(
        rounds * ROUNDS_FACTOR,
        async || Ok(rate(verifying.clone(), WINDOW).await?),
        async || Ok(rate(assuming.clone(), WINDOW).await?),
    );
    let duel = duel.await?;
    // Only a few rounds contain a verification, so the median alone would hide its cost.
    let total = duel.total_ratio();
    Ok(Row {
        case: format!("Verification on {store}, {CALLERS} callers"),
        target: "0.98 times the calls of `assume_safe`, over all rounds".into(),
        measured: format!("{total:.3} over all rounds; median {}", duel.measured()),
        is_met: Some(total >= 0.98),
    })
}

/// Both sides run at once and take turns, so that they meet the same noise.
pub async fn rare_calls(store: &str, url: &str) -> Result<Row> {
    let mut clocks = Vec::new();
    for number in 1..=STORES {
        clocks.extend(pair(url, number).await?);
    }
    let gap = Duration::from_secs(1) / (2 * STORES);
    let start = tokio::time::Instant::now();
    let callers = clocks
        .into_iter()
        .zip(0..)
        .map(|(clock, position)| tokio::spawn(call_once_a_second(clock, start + gap * position)));
    let callers = try_join_all(callers).await?.into_iter().collect::<Result<Vec<_>>>()?;

    let [[p50, p99], [other_p50, other_p99]] = [0, 1].map(|side| {
        let all = callers.iter().skip(side).step_by(2).flatten().copied().collect();
        latency::percentiles(all, [50, 99])
    });
    let ratio = p99.div_duration_f64(other_p99);
    Ok(Row {
        case: format!("Verification on {store}, {STORES} stores that each call once a second"),
        target: format!("At most {NOISE} times the p99 of `assume_safe`"),
        measured: format!(
            "{ratio:.2}: p99 {p99:.2?} against {other_p99:.2?}; p50 {p50:.2?} against {other_p50:.2?}"
        ),
        is_met: Some(ratio <= NOISE),
    })
}

async fn call_once_a_second(clock: Coalesce, first: tokio::time::Instant) -> Result<Vec<Duration>> {
    let mut latencies = Vec::new();
    for second in (0..).take(CALLS_PER_STORE) {
        sleep_until(first + Duration::from_secs(second)).await;
        let called = Instant::now();
        clock.fresh().await?;
        latencies.push(called.elapsed());
    }
    // Closing the connection now would disturb the last calls of the other stores.
    sleep(Duration::from_secs(1)).await;
    Ok(latencies)
}
