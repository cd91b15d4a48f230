//! New coalescers, from their first call to the drop of their upstream.
//!
//! Rounds are short, because later traffic can hide a lost wake-up and the end of a round cannot.

use std::num::NonZeroUsize;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use futures::future::join_all;
use tokio::runtime::Builder;
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;
use tower::Layer;
use tower_coalesce::{CoalesceLayer, Count};

use crate::caller::Caller;
use crate::history::History;
use crate::upstream::{Log, Upstream};

pub const THREADS: usize = 4;
const CALLS_EACH: usize = 200;
/// The limit on all calls to one coalescer, so that a round with many callers does not take the
/// whole run.
const CALLS_IN_ALL: usize = 6_400;
const VISITORS: usize = 3;
/// Hundreds of times what a round takes.
const STUCK: Duration = Duration::from_secs(30);

struct Shape {
    callers: usize,
    max_batch: u32,
    max_queued: usize,
    finish_abandoned: bool,
}

const SHAPES: [Shape; 6] = [
    Shape { callers: 48, max_batch: 10_000, max_queued: 24, finish_abandoned: false },
    Shape { callers: 16, max_batch: 8, max_queued: 4, finish_abandoned: false },
    Shape { callers: 32, max_batch: 24, max_queued: 16, finish_abandoned: true },
    // So few that the queue is often empty, and requests often lose their last caller.
    Shape { callers: 2, max_batch: 4, max_queued: 1, finish_abandoned: false },
    // So many requests that one can be overtaken more often than the coalescer remembers.
    Shape { callers: 8, max_batch: 1, max_queued: 4, finish_abandoned: true },
    // So many that nearly all are parked, and unused permits accumulate.
    Shape { callers: 96, max_batch: 2, max_queued: 2, finish_abandoned: false },
];

/// How one of a round's coalescers ends under load.
#[derive(Clone, Copy, PartialEq)]
enum Closing {
    ByUpstream,
    OnRegression,
}

/// Successive rounds combine each shape with each limit on requests in flight.
pub async fn run(round: usize, counter: &Arc<AtomicU64>, mut random: fastrand::Rng) -> History {
    let closes = random.usize(..SHAPES.len());
    let closing = [Some(Closing::ByUpstream), Some(Closing::OnRegression), None][round % 3];
    let lives = (0..SHAPES.len()).map(|index| {
        let max_in_flight = [1, 2, 1, 4, 8][(round + index) % 5];
        let closing = closing.filter(|_| index == closes);
        live(index, max_in_flight, closing, index == round % 7, counter, random.fork())
    });
    let mut whole = History::default();
    for part in join_all(lives).await {
        whole.calls.extend(part.calls);
        whole.requests.extend(part.requests);
        whole.faults.extend(part.faults);
        whole.too_late.extend(part.too_late);
        whole.abandoned_requests += part.abandoned_requests;
    }
    whole
}

async fn live(
    coalescer: usize,
    max_in_flight: usize,
    closing: Option<Closing>,
    is_visited: bool,
    counter: &Arc<AtomicU64>,
    mut random: fastrand::Rng,
) -> History {
    let shape = &SHAPES[coalescer];
    let (announce_hang, hangs) = watch::channel(());
    let (on_drop, dropped) = oneshot::channel();
    let log = Arc::<Mutex<Log>>::default();
    let observed = Arc::<AtomicU64>::default();
    let closes_on_regression = closing == Some(Closing::OnRegression);
    let clock = CoalesceLayer::new()
        .max_batch(Count::new(shape.max_batch).unwrap())
        .max_queued(NonZeroUsize::new(shape.max_queued).unwrap())
        .max_in_flight(NonZeroUsize::new(max_in_flight).unwrap())
        .close_on_regression(closes_on_regression)
        .regroup(random.u32(..4) > 0)
        .finish_abandoned(shape.finish_abandoned)
        .layer(Upstream {
            coalescer,
            max_in_flight,
            closes_on_regression,
            counter: counter.clone(),
            observed: observed.clone(),
            observed_earlier: 0,
            log: log.clone(),
            random: random.fork(),
            hangs: (!shape.finish_abandoned).then_some(announce_hang),
            closes_after: (closing == Some(Closing::ByUpstream))
                .then(|| random.usize(..CALLS_EACH / 2)),
            _dropped: on_drop,
        });

    // The queue may exceed its bound by one leftover batch per request. Each thread may also add
    // one caller that was ready but had not called yet, or that skipped `poll_ready`.
    let most_queued =
        (3 * shape.max_queued + THREADS) as u64 + max_in_flight as u64 * u64::from(shape.max_batch);
    let mut logs: Vec<Arc<Mutex<Vec<_>>>> = Vec::new();
    let mut caller = || {
        logs.push(Arc::default());
        Caller {
            clock: clock.clone(),
            counter: counter.clone(),
            observed: observed.clone(),
            log: logs[logs.len() - 1].clone(),
            random: random.fork(),
            hangs: hangs.clone(),
            most_queued: (most_queued < shape.callers as u64 / 2).then_some(most_queued),
        }
    };
    let everybody = async {
        if is_visited {
            join_all((0..VISITORS).map(|visitor| visit(caller(), visitor > 0))).await;
        }
        let calls = CALLS_EACH.min(CALLS_IN_ALL / shape.callers);
        join_all((0..shape.callers).map(|_| tokio::spawn(caller().run(calls)))).await
    };
    let ended = timeout(STUCK, everybody).await;
    let stats = clock.stats();
    drop(clock);

    // Otherwise the checker names a caller who is stuck.
    if let Ok(callers) = ended {
        callers.into_iter().for_each(|caller| caller.expect("a caller panicked"));
        assert!(timeout(STUCK, dropped).await.is_ok(), "the upstream outlived all its users");
        let log = log.lock().unwrap();
        assert_eq!((stats.queued, stats.requests), (0, log.requests.len() as u64));
        assert!(stats.regressions <= log.regressions, "a false alarm");
        assert!(stats.in_flight == 0 || shape.finish_abandoned, "{stats:?}");
    }
    let log = log.lock().unwrap();
    History {
        calls: logs.iter().flat_map(|log| log.lock().unwrap().clone()).collect(),
        requests: log.requests.clone(),
        faults: log.faults.clone(),
        too_late: if closes_on_regression { log.after_regression.clone() } else { Vec::new() },
        abandoned_requests: stats.abandoned_requests,
    }
}

/// Makes a few calls from a new thread, which has either no runtime or a short-lived one. The
/// worker must start on the runtime that built the layer, or it would end with the first of these
/// threads.
async fn visit(caller: Caller, has_runtime: bool) {
    let (done, left) = oneshot::channel();
    thread::spawn(move || {
        match has_runtime {
            true => Builder::new_current_thread().build().unwrap().block_on(caller.run(5)),
            false => futures::executor::block_on(caller.run(5)),
        }
        done.send(())
    });
    left.await.expect("a caller panicked");
}
