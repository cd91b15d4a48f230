//! Measures calls per second through the layer and `store::Pd`, with callers that call in a loop.
//!
//! ```text
//! cargo bench --features pd --bench pd -- http://127.0.0.1:2379 --callers 64
//! ```

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use tokio::task::JoinSet;
use tower::Layer;
use tower_coalesce::{Coalesce, CoalesceLayer, store};

const WARM_UP: Duration = Duration::from_millis(300);

#[derive(Parser)]
struct Args {
    /// The client URL of a PD that has no other clients
    url: String,
    #[arg(long, default_value_t = 64)]
    callers: usize,
    #[arg(long, default_value_t = 2)]
    seconds: u64,
    /// Ignored; `cargo bench` passes this flag
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let clock = CoalesceLayer::new().layer(store::Pd::new([args.url])?.retry_for(Duration::ZERO));
    rate(&clock, args.callers, WARM_UP).await?;
    println!("{:.0}", rate(&clock, args.callers, Duration::from_secs(args.seconds)).await?);
    Ok(())
}

async fn rate(clock: &Coalesce, callers: usize, duration: Duration) -> Result<f64> {
    let (started, stop) = (Instant::now(), Arc::new(AtomicBool::new(false)));
    let callers: JoinSet<_> = (0..callers).map(|_| call(clock.clone(), stop.clone())).collect();
    tokio::time::sleep(duration).await;
    stop.store(true, Relaxed);
    let calls = callers.join_all().await.into_iter().sum::<Result<u64>>()?;
    Ok(calls as f64 / started.elapsed().as_secs_f64())
}

async fn call(clock: Coalesce, stop: Arc<AtomicBool>) -> Result<u64> {
    let (mut calls, mut last) = (0, None);
    while !stop.load(Relaxed) {
        let value = Some(clock.fresh().await?);
        ensure!(value > last, "{value:?} followed {last:?}");
        (calls, last) = (calls + 1, value);
    }
    Ok(calls)
}
