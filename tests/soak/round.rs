//! New coalescers, from their first call to the drop of their upstream.
//!
//! Rounds are short, because later traffic can hide a lost wake-up and the end of a round cannot.

use std::num::NonZeroUsize;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;
use tower::Layer;
use tower_coalesce::{CoalesceLayer, Count};

use crate::caller::Caller;
use crate::history::History;
use crate::upstream::{Log, Upstream};

const CALLS_EACH: usize = 200;
/// Hundreds of times what a round takes.
const STUCK: Duration = Duration::from_secs(30);

struct Shape {
    callers: usize,
    max_batch: u32,
    max_queued: usize,
    finish_abandoned: bool,
}

const SHAPES: [Shape; 4] = [
    Shape { callers: 48, max_batch: 10_000, max_queued: 24, finish_abandoned: false },
    Shape { callers: 16, max_batch: 8, max_queued: 4, finish_abandoned: false },
    Shape { callers: 32, max_batch: 24, max_queued: 16, finish_abandoned: true },
    // So few that the queue is often empty, and requests often lose their last caller.
    Shape { callers: 2, max_batch: 4, max_queued: 1, finish_abandoned: false },
];

/// If `closes`, one of the coalescers does so under load.
pub async fn run(counter: &Arc<AtomicU64>, closes: bool, mut random: fastrand::Rng) -> History {
    let closing = closes.then(|| random.usize(..SHAPES.len()));
    let lives =
        (0..SHAPES.len()).map(|index| live(index, counter, closing == Some(index), random.fork()));
    let mut whole = History::default();
    for part in join_all(lives).await {
        whole.calls.extend(part.calls);
        whole.requests.extend(part.requests);
        whole.faults.extend(part.faults);
        whole.abandoned_requests += part.abandoned_requests;
    }
    whole
}

async fn live(
    coalescer: usize,
    counter: &Arc<AtomicU64>,
    closes: bool,
    mut random: fastrand::Rng,
) -> History {
    let shape = &SHAPES[coalescer];
    let (announce_hang, hangs) = watch::channel(());
    let (on_drop, dropped) = oneshot::channel();
    let log = Arc::<Mutex<Log>>::default();
    let clock = CoalesceLayer::new()
        .max_batch(Count::new(shape.max_batch).unwrap())
        .max_queued(NonZeroUsize::new(shape.max_queued).unwrap())
        .finish_abandoned(shape.finish_abandoned)
        .layer(Upstream {
            coalescer,
            counter: counter.clone(),
            log: log.clone(),
            random: random.fork(),
            hangs: (!shape.finish_abandoned).then_some(announce_hang),
            closes_after: closes.then(|| random.usize(..CALLS_EACH / 2)),
            _dropped: on_drop,
        });

    let logs: Vec<Arc<Mutex<Vec<_>>>> = (0..shape.callers).map(|_| Arc::default()).collect();
    let callers = logs.iter().map(|log| {
        let caller = Caller {
            clock: clock.clone(),
            counter: counter.clone(),
            log: log.clone(),
            random: random.fork(),
            hangs: hangs.clone(),
        };
        tokio::spawn(caller.run(CALLS_EACH))
    });
    let ended = timeout(STUCK, join_all(callers)).await;
    let stats = clock.stats();
    drop(clock);

    // Otherwise the checker names a caller who is stuck.
    if let Ok(callers) = ended {
        callers.into_iter().for_each(|caller| caller.expect("a caller panicked"));
        assert!(timeout(STUCK, dropped).await.is_ok(), "the upstream outlived all its users");
        let requests = log.lock().unwrap().requests.len() as u64;
        assert_eq!((stats.queued, stats.requests), (0, requests));
    }
    let log = log.lock().unwrap();
    History {
        calls: logs.iter().flat_map(|log| log.lock().unwrap().clone()).collect(),
        requests: log.requests.clone(),
        faults: log.faults.clone(),
        abandoned_requests: stats.abandoned_requests,
    }
}
