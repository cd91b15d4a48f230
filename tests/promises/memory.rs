//! What the layer allocates, keeps and gives back. The counts are per thread, so tests do not mix.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use allocation_counter::measure;
use futures::FutureExt;
use tokio_test::task::{self, Spawn};
use tokio_test::{assert_pending, assert_ready_ok};
use tower::{Layer, Service, ServiceExt};
use tower_coalesce::future::ResponseFuture;
use tower_coalesce::{Coalesce, CoalesceLayer, Worker};

use crate::support::*;

const MANY: u64 = 100_000;
const SPIKE: usize = 100_000;
/// What may stay for ordinary bursts. A spike takes over ten times as much.
const KEPT: i64 = 512 * 1024;

fn cx() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

/// Unlike `Rig::call`, this allocates nothing of its own.
fn enqueue(clock: &mut Coalesce<u64>) -> ResponseFuture<u64> {
    let mut call = clock.call(());
    assert_pending!(call.poll_unpin(&mut cx()));
    call
}

#[track_caller]
fn collect(mut call: ResponseFuture<u64>) -> u64 {
    assert_ready_ok!(call.poll_unpin(&mut cx()))
}

/// Each call outlives the start of the next, so the one that is dropped is never the newest.
fn peak_of_cancelled_calls(rig: &mut Rig) -> u64 {
    let peak = measure(|| {
        let mut _held = enqueue(&mut rig.clock);
        for _ in 1..MANY {
            _held = enqueue(&mut rig.clock);
        }
    });
    assert_eq!(rig.stats().cancelled_calls, MANY);
    peak.bytes_max
}

#[test]
fn cancelled_calls_do_not_pile_up_behind_a_silent_request() {
    let mut rig = Rig::new();
    let _in_flight = rig.in_flight();
    let peak = peak_of_cancelled_calls(&mut rig);
    assert!(peak < 4096, "{peak} bytes");
}

#[test]
fn cancelled_calls_do_not_pile_up_behind_a_live_caller_at_the_head() {
    let mut rig = Rig::new();
    rig.upstream.set_ready(false);
    let head = rig.in_flight();
    let peak = peak_of_cancelled_calls(&mut rig);
    assert!(peak < 4096, "{peak} bytes");

    rig.upstream.set_ready(true);
    rig.grant(1..=1);
    assert_eq!((rig.upstream.counts(), value(head)), (vec![1], 1));
}

#[test]
fn clones_that_poll_a_full_queue_and_are_dropped_do_not_pile_up() {
    let rig = Rig::queueing(1);
    let queued = rig.call();
    let head = rig.parked();
    let peak = measure(|| {
        for _ in 0..MANY {
            assert_pending!(rig.clock.clone().poll_ready(&mut cx()));
        }
    });
    assert!(peak.bytes_max < 4096, "{peak:?}");
    drop(queued);
    assert!(head.task.is_woken());
}

#[test]
fn waiter_takes_at_most_256_bytes() {
    // Just past a power of two, doubling wastes the most.
    for waiters in [1_025, 10_000, 32_769] {
        let mut rig = Rig::with(CoalesceLayer::new().max_batch(count(waiters)));
        let mut calls = Vec::with_capacity(waiters as usize);
        let heap = measure(|| {
            calls.extend((0..waiters).map(|_| enqueue(&mut rig.clock)));
            rig.grant(1..=waiters.into());
        });
        assert!(calls.into_iter().map(collect).eq(1..=waiters.into()));

        // The peak is the moment at which growing storage exists twice.
        let [heap, peak] =
            [heap.bytes_current as u64, heap.bytes_max].map(|b| b / u64::from(waiters));
        let future = size_of::<ResponseFuture>() as u64;
        println!(
            "{waiters} waiters: {heap} bytes each, {peak} at the peak, {future} in the future"
        );
        assert!(heap + future <= 256 && peak <= 256);
    }
}

#[test]
fn parked_handle_takes_at_most_256_bytes() {
    let rig = Rig::queueing(1);
    let _queued = rig.call();
    let mut handles = vec![rig.clock.clone(); 4_097];
    let heap = measure(|| {
        handles.iter_mut().for_each(|handle| assert_pending!(handle.poll_ready(&mut cx())));
    });
    let bytes = heap.bytes_max / 4_097 + size_of::<Coalesce>() as u64;
    println!("{bytes} bytes a parked handle");
    assert!(bytes <= 256, "{bytes} bytes");
}

/// A coalescer on a `Counter`, which allocates nothing, and grants the n-th call the value n.
struct Counting {
    clock: Coalesce<u64>,
    worker: Spawn<Worker<Counter>>,
}

impl Counting {
    fn new() -> Self {
        let (clock, worker) = CoalesceLayer::new().pair(Counter::default());
        let mut worker = task::spawn(worker);
        assert_pending!(worker.poll());
        Self { clock, worker }
    }

    fn enqueue(&mut self, calls: usize) -> Vec<ResponseFuture<u64>> {
        (0..calls).map(|_| enqueue(&mut self.clock)).collect()
    }

    fn run(&mut self) {
        while self.worker.is_woken() {
            assert_pending!(self.worker.poll());
        }
    }
}

#[track_caller]
fn assert_given_back(spike: impl FnOnce()) {
    let heap = measure(spike);
    println!("{} of {} bytes kept", heap.bytes_current, heap.bytes_max);
    assert!(heap.bytes_max > 10 * KEPT as u64 && heap.bytes_current < KEPT, "{heap:?}");
}

#[test]
fn memory_is_given_back_after_a_spike_that_was_served() {
    let mut rig = Counting::new();
    assert_given_back(|| {
        let calls = rig.enqueue(SPIKE);
        rig.run();
        assert!(calls.into_iter().map(collect).eq(1..=SPIKE as u64));
    });
}

#[test]
fn memory_is_given_back_after_a_spike_whose_newest_caller_survives() {
    let mut rig = Counting::new();
    let mut survivor = None;
    assert_given_back(|| survivor = rig.enqueue(SPIKE).pop());
    rig.run();
    assert_eq!(collect(survivor.unwrap()), 1);
}

#[test]
fn memory_is_given_back_after_a_spike_of_parked_handles_whose_newest_survives() {
    let rig = Rig::queueing(1);
    let queued = rig.call();
    let mut survivor = None;
    assert_given_back(|| {
        let mut handles = vec![rig.clock.clone(); SPIKE];
        handles.iter_mut().for_each(|handle| assert_pending!(handle.poll_ready(&mut cx())));
        survivor = Some(rig.parked());
    });
    drop(queued);
    assert!(survivor.unwrap().task.is_woken());
}

#[test]
fn memory_is_given_back_after_a_spike_of_parked_handles_that_all_got_permits() {
    let layer = CoalesceLayer::new().max_batch(count(SPIKE as u32)).max_queued(limit(SPIKE));
    let mut rig = Rig::with(layer);
    assert_given_back(|| {
        let calls: Vec<_> = (0..SPIKE).map(|_| enqueue(&mut rig.clock)).collect();
        let mut handles = vec![rig.clock.clone(); SPIKE];
        handles.iter_mut().for_each(|handle| assert_pending!(handle.poll_ready(&mut cx())));
        rig.grant(1..=SPIKE as u64);
        drop((calls, handles));
        rig.run();
    });
}

#[test]
fn memory_is_given_back_after_a_spike_over_many_requests_in_flight() {
    let mut rig = Rig::several(64, CoalesceLayer::new().max_batch(count(2_000)));
    assert_given_back(|| {
        let calls: Vec<_> = (0..64 * 2_000).map(|_| enqueue(&mut rig.clock)).collect();
        rig.run();
        for (request, first) in (0..64).zip((1..).step_by(2_000)) {
            rig.grant_to(request, first..=first + 1_999);
        }
        assert!(calls.into_iter().map(collect).eq(1..=64 * 2_000));
    });
}

#[test]
fn memory_is_given_back_after_a_spike_that_met_a_close() {
    let mut rig = Rig::new();
    rig.upstream.set_ready(false);
    assert_given_back(|| {
        let _calls: Vec<_> = (0..SPIKE).map(|_| enqueue(&mut rig.clock)).collect();
        rig.upstream.inject(Fault::ErrorInPollReady);
        rig.run();
        assert!(rig.clock.is_closed());
    });
}

#[test]
fn memory_is_given_back_under_continuing_load() {
    let mut rig = Rig::new();
    let mut calls = std::collections::VecDeque::with_capacity(SPIKE + 10);
    let mut next = 1;
    assert_given_back(|| {
        calls.extend((0..SPIKE).map(|_| enqueue(&mut rig.clock)));
        for _ in 0..1000 {
            rig.run();
            // Before each reply, so that the worker is never idle.
            calls.extend((0..10).map(|_| enqueue(&mut rig.clock)));
            let batch = rig.upstream.in_flight().unwrap();
            let values = next..=next + u64::from(batch) - 1;
            rig.grant(values.clone());
            assert!(calls.drain(..batch as usize).map(collect).eq(values));
            next += u64::from(batch);
        }
    });
}

#[test]
fn wakers_of_a_large_batch_are_given_back_under_continuing_load() {
    let mut rig = Rig::with(CoalesceLayer::new().max_batch(count(SPIKE as u32)));
    assert_given_back(|| {
        let mut calls: Vec<_> = (0..SPIKE).map(|_| enqueue(&mut rig.clock)).collect();
        for first in (0..).step_by(SPIKE).take(100) {
            rig.run();
            let next = enqueue(&mut rig.clock);
            rig.grant(first..=first + SPIKE as u64 - 1);
            drop(std::mem::replace(&mut calls, vec![next]));
        }
    });
}

#[test]
fn survivors_keep_their_positions_and_answers_as_storage_shrinks_and_regrows() {
    let mut rig = Counting::new();
    let mut random = fastrand::Rng::with_seed(1);
    let mut survivors = Vec::new();
    // Regrowth stops short of some survivors, and passes others.
    for (round, spike) in [30_000, 9_000, 40_000, 3_000, 20_000, 50_000].into_iter().enumerate() {
        let mut calls = rig.enqueue(spike);
        let newest = calls.split_off(spike - 3);
        calls.retain(|_| random.u8(..100) == 0);
        survivors.extend(calls.into_iter().chain(newest));
        // So that both waiting and answered survivors meet the next spike.
        if round % 2 == 1 {
            rig.run();
        }
    }
    let count = survivors.len() as u64;
    assert!(survivors.into_iter().map(collect).eq(1..=count));
}

#[derive(Clone, Copy, Debug)]
enum Way {
    ReadyAndCall,
    Fresh,
    Oneshot,
    Range,
}

const WAYS: [Way; 4] = [Way::ReadyAndCall, Way::Fresh, Way::Oneshot, Way::Range];

async fn call(clock: &mut Coalesce<u64>, way: Way) {
    let answer = match way {
        Way::ReadyAndCall => clock.ready().await.unwrap().call(()).await,
        Way::Fresh => clock.fresh().await,
        Way::Oneshot => clock.clone().oneshot(()).await,
        Way::Range => clock.ranges().fresh(count(3)).await.map(|range| range.first()),
    };
    answer.unwrap();
}

async fn keep_calling(mut clock: Coalesce<u64>, way: Way) {
    loop {
        call(&mut clock, way).await;
    }
}

#[test]
fn steady_calls_allocate_nothing() {
    // The last of these keeps most callers parked.
    for (callers, max_queued) in [(1, 1000), (500, 1000), (20, 4)] {
        for way in WAYS {
            let layer = CoalesceLayer::new().max_queued(limit(max_queued));
            let (clock, worker) = layer.pair(Counter::default());
            let mut worker = pin!(worker);
            let mut callers: Vec<_> =
                (0..callers).map(|_| Box::pin(keep_calling(clock.clone(), way))).collect();
            let mut make_calls = || {
                let goal = clock.stats().calls + 5_000;
                let reached = (0..100_000).any(|_| {
                    callers.iter_mut().for_each(|c| assert_pending!(c.poll_unpin(&mut cx())));
                    assert_eq!(worker.poll_unpin(&mut cx()), Poll::Pending);
                    clock.stats().calls >= goal
                });
                assert!(reached, "the calls stalled");
            };
            make_calls();
            assert_eq!(measure(make_calls).count_total, 0, "{way:?}, {} callers", callers.len());
        }
    }
}

#[test]
fn steady_calls_allocate_nothing_on_tokio() {
    for others in [0, 100] {
        for way in WAYS {
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            let mut clock = CoalesceLayer::new().layer(Counter::default());
            for _ in 0..others {
                runtime.spawn(keep_calling(clock.clone(), way));
            }
            let mut make_calls = || {
                runtime.block_on(async {
                    for _ in 0..100 {
                        call(&mut clock, way).await;
                    }
                });
            };
            make_calls();
            assert_eq!(measure(make_calls).count_total, 0, "{way:?}, {others} other callers");
        }
    }
}

#[test]
fn waiter_takes_at_most_256_bytes_when_most_of_its_neighbours_cancel() {
    const SURVIVORS: usize = 1_000;
    let mut rig = Rig::new();
    let _in_flight = rig.in_flight();
    let mut survivors = Vec::with_capacity(SURVIVORS);
    let heap = measure(|| {
        for _ in 0..SURVIVORS {
            let [survivor, ..] = [(); 40].map(|()| enqueue(&mut rig.clock));
            survivors.push(survivor);
        }
    });
    let bytes = heap.bytes_current as usize / SURVIVORS + size_of::<ResponseFuture>();
    assert!(bytes <= 256, "{bytes} bytes");

    // Their cells were used many times over.
    rig.grant(1..=1);
    rig.grant(2..=1 + SURVIVORS as u64);
    assert!(survivors.into_iter().map(collect).eq(2..=1 + SURVIVORS as u64));
}

#[test]
fn memory_is_given_back_after_a_spike_of_calls_that_were_never_polled() {
    let layer = CoalesceLayer::new().max_batch(count(SPIKE as u32)).regroup(false);
    let mut rig = Rig::with(layer);
    let _in_flight = rig.in_flight();
    assert_given_back(|| {
        let calls: Vec<_> = (0..SPIKE).map(|_| rig.clock.call(())).collect();
        rig.grant(0..=0);
        rig.grant(1..=SPIKE as u64);
        assert!(calls.into_iter().map(collect).eq(1..=SPIKE as u64));
    });
}

#[test]
fn everything_is_freed_with_the_last_handle_future_and_worker() {
    let heap = measure(|| {
        let (mut clock, mut worker) = CoalesceLayer::new().pair(Counter::default());
        let answered = enqueue(&mut clock);
        assert_pending!(worker.poll_unpin(&mut cx()));
        let _failed = enqueue(&mut clock);
        drop((clock, worker));
        assert_eq!(collect(answered), 1);
    });
    assert_eq!(heap.bytes_current, 0);
}
