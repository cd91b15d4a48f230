//! Holds, cancellations and horizons on several threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use tokio::task::{JoinSet, yield_now};
use tower::{Layer, service_fn};
use tower_coalesce::{CoalesceLayer, Count, Range, Tracker};

use crate::support::limit;

const HOLDERS: u64 = 16;
const HOLDS: usize = 500;

async fn pause(turns: u64) {
    for _ in 0..turns {
        yield_now().await;
    }
}

/// Checks each value against the highest horizon so far, for as long as it holds the value.
async fn holder(tracker: Tracker<u64>, highest_horizon: Arc<AtomicU64>, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    for _ in 0..HOLDS {
        let patience = if random.bool() { random.u64(..8) } else { u64::MAX };
        let held = tokio::select! {
            held = tracker.hold() => held.unwrap(),
            () = pause(patience) => continue,
        };
        pause(random.u64(..4)).await;
        let horizon = highest_horizon.load(SeqCst);
        assert!(horizon <= held.value(), "{horizon} is above {held:?}");
    }
}

/// Returns how many times it saw the horizon rise.
async fn watcher(tracker: Tracker<u64>, highest: Arc<AtomicU64>, is_done: Arc<AtomicBool>) -> u64 {
    let (mut last, mut rises) = (0, 0);
    while !is_done.load(SeqCst) {
        let before = highest.load(SeqCst);
        let horizon = tracker.horizon().await.unwrap();
        assert!(horizon >= before, "the horizon fell from {before} to {horizon}");
        highest.fetch_max(horizon, SeqCst);
        (last, rises) = (horizon, rises + u64::from(horizon > last));
        yield_now().await;
    }
    rises
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn horizon_rises_but_never_passes_a_held_value() {
    for max_in_flight in [1, 4] {
        let counter = Arc::new(AtomicU64::new(1));
        let upstream = service_fn(move |count: Count| {
            let first = counter.fetch_add(count.into(), SeqCst);
            async move {
                pause(first % 5).await; // Replies overtake each other.
                Range::starting_at(first, count)
            }
        });
        let clock = CoalesceLayer::new().max_in_flight(limit(max_in_flight)).layer(upstream);
        let tracker = Tracker::new(clock.clone());
        let (highest, is_done) = (Arc::<AtomicU64>::default(), Arc::<AtomicBool>::default());

        let watch = |_| watcher(tracker.clone(), highest.clone(), is_done.clone());
        let watchers: JoinSet<_> = (0..2).map(watch).collect();
        let hold = |seed| holder(tracker.clone(), highest.clone(), seed);
        (0..HOLDERS).map(hold).collect::<JoinSet<_>>().join_all().await;
        is_done.store(true, SeqCst);

        assert!(watchers.join_all().await.iter().sum::<u64>() > 2);
        assert!(clock.stats().cancelled_calls > 0);
        let latest = clock.latest().unwrap();
        assert!(tracker.horizon().await.unwrap() > latest, "a value is still in use");
    }
}
