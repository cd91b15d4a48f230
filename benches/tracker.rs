//! Measures `Tracker::hold` and the drop of its guard against `Coalesce::fresh`. It starts its own
//! Redis, which keeps no log, so that the disk hides no cost.
//!
//! ```text
//! cargo bench --bench tracker
//! ```
//!
//! A ratio is the median over rounds in which the two sides take turns, with its 95% confidence
//! interval.

#[path = "../tests/common/mod.rs"]
mod common;
#[path = "stores/duel.rs"]
mod duel;
#[path = "stores/looping.rs"]
mod looping;
#[path = "stores/report.rs"]
mod report;
#[path = "compare/spread.rs"]
mod spread;

use std::future::ready;
use std::time::{Duration, Instant};

use anyhow::Result;
use tower::{Layer, service_fn};
use tower_coalesce::{Coalesce, CoalesceLayer, Count, Error, Range, Timestamp, Tracker};

use common::redis::{Site, VOLATILE};
use looping::{Caller, rate};
use report::Row;

const CALLERS: usize = 1_024;
const ROUNDS: usize = 21;
const WINDOW: Duration = Duration::from_millis(280);

impl Caller for Tracker {
    async fn call(&self) -> Result<Timestamp, Error> {
        Ok(self.hold().await?.value())
    }
}

async fn measure(upstream: &str, clock: Coalesce, target: f64) -> Result<Row> {
    let tracker = Tracker::new(clock.clone());
    let duel = duel::play(
        ROUNDS,
        async || Ok(rate(vec![tracker.clone(); CALLERS], WINDOW).await?),
        async || Ok(rate(vec![clock.clone(); CALLERS], WINDOW).await?),
    );
    let case = format!("`hold` and drop, {CALLERS} callers on two threads, {upstream}");
    Ok(duel.await?.row(case, target, "`fresh`"))
}

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    if !std::env::args().any(|argument| argument == "--bench") {
        println!("this is a benchmark: run it with `cargo bench`");
        return Ok(());
    }
    let start = Instant::now();
    println!("{}", report::HEAD);

    let mut last = 0;
    let in_memory = service_fn(move |count: Count| {
        last += u64::from(count);
        ready(Range::ending_at(Timestamp::new(last), count))
    });
    println!("{}", measure("in memory", CoalesceLayer::new().layer(in_memory), 0.6).await?);

    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    let redis = tower_coalesce::store::Redis::new(&site.url(), "clock")?;
    println!("{}", measure("over Redis", CoalesceLayer::new().layer(redis), 0.9).await?);

    println!("\n{ROUNDS} rounds for each ratio; {:.0?} in all", start.elapsed());
    Ok(())
}
