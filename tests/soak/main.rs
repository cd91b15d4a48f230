//! Several coalescers on one counter and several threads, under every fault at once, with one
//! request in flight and with several.
//!
//! `SOAK_CALLS` sets the length, and `SOAK_SEED` the choices, though not the interleaving:
//!
//! ```text
//! SOAK_CALLS=1000000000 cargo test --release --test soak -- --nocapture
//! ```

mod bad_histories;
mod caller;
mod checker;
mod history;
#[path = "../common/ledger.rs"]
#[allow(dead_code, reason = "a soak reads its floors from the counter")]
mod ledger;
mod round;
mod upstream;

use std::collections::BTreeMap;
use std::env;
use std::sync::Arc;
use std::time::Instant;

use history::{Fault, Outcome};
use tower_coalesce::ErrorKind;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| {
        text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}"))
    })
}

#[test]
fn promises_hold_under_every_fault_at_once() {
    let (goal, seed) = (setting("SOAK_CALLS", 200_000), setting("SOAK_SEED", 1));
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(round::THREADS)
        .enable_time()
        .build()
        .unwrap();
    let (mut random, counter) = (fastrand::Rng::with_seed(seed), Arc::default());
    let mut tally = Tally::default();
    let start = Instant::now();

    // Checking round by round keeps memory flat. A value repeated from an earlier round is stale.
    while tally.calls < goal {
        let history = runtime.block_on(round::run(tally.rounds, &counter, random.fork()));
        if let Err(violation) = checker::check(&history) {
            panic!("seed {seed}, round {}: {violation:?}", tally.rounds);
        }
        tally.add(&history);
        if tally.rounds % 2_500 == 0 {
            println!("{} calls in {:.0?}", tally.calls, start.elapsed());
        }
    }
    println!("no violation in {:.1?} with seed {seed}: {tally:#?}", start.elapsed());

    for fault in Fault::ALL {
        assert!(tally.faults.contains_key(&fault), "{fault:?} never happened");
    }
    for outcome in ["served", "cancelled", "upstream", "regressed", "panicked", "closed"] {
        assert!(tally.outcomes.contains_key(outcome), "no call ended as {outcome}");
    }
    assert!(tally.found_queue_full > 0 && tally.abandoned_requests > 0, "{tally:?}");
    assert!(tally.outcomes["served"] > tally.calls / 2, "most calls proved nothing");
}

#[derive(Debug, Default)]
struct Tally {
    rounds: usize,
    calls: u64,
    found_queue_full: u64,
    outcomes: BTreeMap<&'static str, u64>,
    requests: usize,
    abandoned_requests: u64,
    faults: BTreeMap<Fault, u64>,
}

impl Tally {
    fn add(&mut self, history: &history::History) {
        self.rounds += 1;
        for call in &history.calls {
            let outcome = match call.outcome {
                Outcome::Served { .. } => "served",
                Outcome::Cancelled => "cancelled",
                Outcome::Failed(ErrorKind::Upstream) => "upstream",
                Outcome::Failed(ErrorKind::Regressed) => "regressed",
                Outcome::Failed(ErrorKind::Panicked) => "panicked",
                Outcome::Failed(ErrorKind::Closed) => "closed",
                other => panic!("nothing in the soak accounts for {other:?}"),
            };
            self.calls += 1;
            self.found_queue_full += u64::from(call.found_queue_full);
            *self.outcomes.entry(outcome).or_default() += 1;
        }
        self.requests += history.requests.len();
        self.abandoned_requests += history.abandoned_requests;
        for &fault in &history.faults {
            *self.faults.entry(fault).or_default() += 1;
        }
    }
}
