//! Callers who call again as soon as they are answered.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::sleep;
use tower_coalesce::{Error, Timestamp};

const WARMING: u8 = 0;
const COUNTING: u8 = 1;
const OVER: u8 = 2;

pub trait Caller: Send + Sync + 'static {
    fn call(&self) -> impl Future<Output = Result<Timestamp, Error>> + Send;
}

impl Caller for tower_coalesce::Coalesce {
    fn call(&self) -> impl Future<Output = Result<Timestamp, Error>> + Send {
        self.fresh()
    }
}

/// Calls a second over `window`, after a quarter as long to warm up. No call may fail.
pub async fn rate(
    callers: impl IntoIterator<Item = impl Caller>,
    window: Duration,
) -> Result<f64, Error> {
    let (phase, mut tasks) = (Arc::new(AtomicU8::new(WARMING)), JoinSet::new());
    for caller in callers {
        let phase = phase.clone();
        tasks.spawn(async move {
            let mut calls = 0_u64;
            loop {
                black_box(caller.call().await?);
                match phase.load(Relaxed) {
                    WARMING => {}
                    COUNTING => calls += 1,
                    _ => return Ok(calls),
                }
            }
        });
    }
    sleep(window / 4).await;
    let start = Instant::now();
    phase.store(COUNTING, Relaxed);
    sleep(window).await;
    phase.store(OVER, Relaxed);
    let time = start.elapsed();
    let calls = tasks.join_all().await.into_iter().sum::<Result<u64, Error>>()?;
    Ok(calls as f64 / time.as_secs_f64())
}
