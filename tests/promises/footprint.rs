//! Memory when calls come from several threads. Each thread counts its own allocations.

use std::sync::Barrier;
use std::task::{Context, Waker};
use std::thread;

use allocation_counter::measure;
use futures::FutureExt;
use tokio_test::task::{self, Spawn};
use tokio_test::{assert_pending, assert_ready_ok};
use tower::{Layer, Service};
use tower_coalesce::{CoalesceLayer, Worker};

use crate::support::*;

const IDLE: i64 = 4_096;

fn run(worker: &mut Spawn<Worker<Counter>>) {
    assert_pending!(worker.poll());
    while worker.is_woken() {
        assert_pending!(worker.poll());
    }
}

/// What dropping `value` frees, whichever thread allocated it.
fn heap_of<T>(value: T) -> i64 {
    -measure(|| drop(value)).bytes_current
}

#[test]
fn new_coalescer_takes_at_most_4_kb() {
    let bytes = heap_of(CoalesceLayer::new().layer(Counter::default()));
    println!("{bytes} bytes when new");
    assert!((1..=IDLE).contains(&bytes), "{bytes} bytes");
}

/// The heap of a coalescer and its worker after a call from each of `threads`, one at a time.
fn idle_heap(threads: usize, after_contention: bool) -> i64 {
    let (clock, worker) = CoalesceLayer::new().pair(Counter::default());
    let mut worker = task::spawn(worker);
    let pool = Threads::new(threads);
    if after_contention {
        pool.contend(&clock);
    }
    for thread in 0..threads {
        let mut handle = clock.clone();
        let call = pool.on(thread, move || handle.call(()));
        run(&mut worker);
        assert_eq!(call.now_or_never().unwrap().unwrap(), thread as u64 + 1);
    }
    run(&mut worker);
    let bytes = heap_of((clock, worker));
    println!("{bytes} bytes when idle: {threads} threads, contention {after_contention}");
    bytes
}

#[test]
fn lightly_used_coalescer_takes_at_most_4_kb_however_many_threads_have_called() {
    let sizes = [1, 2, 64].map(|threads| idle_heap(threads, false));
    assert!(sizes.iter().all(|bytes| (1..=IDLE).contains(bytes)), "{sizes:?} bytes");
}

#[test]
fn contention_leaves_little_behind() {
    assert!(idle_heap(2, true) <= 16 * 1_024);
    assert!(idle_heap(64, true) <= 64 * 1_024);
}

#[test]
fn burst_from_every_lane_leaves_under_1_2_mb() {
    let layer = CoalesceLayer::new().max_in_flight(limit(64)).max_batch(count(1_500));
    let (clock, worker) = layer.pair(Counter::default());
    let mut worker = task::spawn(worker);
    let threads = Threads::new(16);
    threads.contend(&clock);
    for _ in 0..2 {
        let mut handle = clock.clone();
        let calls = threads.together(move || {
            let mut cx = Context::from_waker(Waker::noop());
            let mut calls: Vec<_> = (0..3_000).map(|_| handle.call(())).collect();
            calls.iter_mut().for_each(|call| assert_pending!(call.poll_unpin(&mut cx)));
            let mut parked = vec![handle; 3_000];
            parked.iter_mut().for_each(|handle| _ = handle.poll_ready(&mut cx));
            (calls, parked)
        });
        run(&mut worker);
        drop(calls);
    }
    let bytes = heap_of((clock, worker));
    println!("{bytes} bytes after a burst");
    assert!((1..1_200_000).contains(&bytes), "{bytes} bytes");
}

/// Allocations a call, on all threads, when each of two threads makes `burst` calls a round.
fn steady_allocations(layer: CoalesceLayer<Counter>, burst: usize) -> f64 {
    const ROUNDS: usize = 40;
    let steady = |round: &mut dyn FnMut()| {
        (0..ROUNDS).for_each(|_| round());
        measure(|| (0..ROUNDS).for_each(|_| round())).count_total
    };
    let (clock, worker) = layer.pair(Counter::default());
    let mut worker = task::spawn(worker);
    let barrier = Barrier::new(3);
    let caller = || {
        let mut cx = Context::from_waker(Waker::noop());
        let mut calls = Vec::with_capacity(burst);
        steady(&mut || {
            calls.extend((0..burst).map(|_| clock.clone().call(())));
            calls.iter_mut().for_each(|call| assert_pending!(call.poll_unpin(&mut cx)));
            barrier.wait();
            barrier.wait();
            calls.drain(..).for_each(|mut call| _ = assert_ready_ok!(call.poll_unpin(&mut cx)));
        })
    };
    let allocations = thread::scope(|scope| {
        let callers = [(); 2].map(|()| scope.spawn(caller));
        let of_worker = steady(&mut || {
            barrier.wait();
            run(&mut worker);
            barrier.wait();
        });
        of_worker + callers.map(|caller| caller.join().unwrap()).iter().sum::<u64>()
    });
    allocations as f64 / (2 * burst * ROUNDS) as f64
}

#[test]
fn steady_calls_from_several_threads_make_at_most_one_allocation_in_twenty() {
    watchdog(|| {
        for (burst, max_in_flight) in [(1, 1), (33, 1), (500, 1), (1, 4), (33, 4)] {
            let layer = CoalesceLayer::new().max_in_flight(limit(max_in_flight));
            let allocations = steady_allocations(layer, burst);
            println!(
                "{allocations} allocations a call in bursts of {burst}, {max_in_flight} in flight"
            );
            assert!(allocations <= 0.05, "{allocations} in bursts of {burst}");
        }
    });
}
