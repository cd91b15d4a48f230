//! Counts heap allocations per call, in steady state on one thread.
//!
//! This is a separate program because counting slows down every allocation. In the timed benchmark,
//! that would favour the layer over alternatives that allocate more.

mod common;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::runtime::{Builder, Runtime};
use tokio::task::yield_now;

use common::contestants::{Client, Contestant, Job};

const CONTESTANTS: [Contestant; 7] = [
    Contestant::Layer,
    Contestant::NoRegroup,
    Contestant::Metrics,
    Contestant::InFlight(4),
    Contestant::Channel,
    Contestant::BatchAintOne,
    Contestant::Direct,
];
const CALLERS: [usize; 4] = [1, 64, 1_024, 16_384];
const CALLS: u64 = 200_000;

struct Allocations<'a> {
    runtime: &'a Runtime,
    callers: usize,
}

impl Job for Allocations<'_> {
    type Output = f64;

    fn run(self, client: impl Client) -> f64 {
        let calls = Arc::new(AtomicU64::new(0));
        for _ in 0..self.callers {
            let (mut client, calls) = (client.clone(), calls.clone());
            tokio::spawn(async move {
                loop {
                    client.get().await;
                    calls.fetch_add(1, Relaxed);
                }
            });
        }
        let run = || {
            calls.store(0, Relaxed);
            self.runtime.block_on(async {
                while calls.load(Relaxed) < CALLS {
                    yield_now().await;
                }
            });
        };
        // Warm up.
        run();
        allocation_counter::measure(run).count_total as f64 / calls.load(Relaxed) as f64
    }
}

fn main() {
    println!("| Allocations a call | {} |", CALLERS.map(|n| format!("{n} looping")).join(" | "));
    println!("|---|{}", "--:|".repeat(CALLERS.len()));
    for contestant in CONTESTANTS {
        let cells = CALLERS.map(|callers| {
            let runtime = Builder::new_current_thread().enable_all().build().unwrap();
            let _entered = runtime.enter();
            let job = Allocations { runtime: &runtime, callers };
            format!("{:.3}", contestant.enter(common::counter(yield_now), job))
        });
        println!("| {contestant} | {} |", cells.join(" | "));
    }
}
