//! Calls from different threads are served in the order of their arrival, and share one bound.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use futures::FutureExt;
use futures::executor::block_on;
use tokio_test::{assert_pending, assert_ready_ok};
use tower::{Service, ServiceExt};
use tower_coalesce::future::ResponseFuture;
use tower_coalesce::{CoalesceLayer, Count};

use crate::support::*;

/// Calls from the threads in a seeded random order, one after another. Nothing is polled, since
/// that could sort the calls one at a time.
fn calls_in_turn(rig: &Rig, calls: usize) -> Vec<ResponseFuture<u64>> {
    let (threads, mut random) = (Threads::new(4), fastrand::Rng::with_seed(1));
    threads.contend(&rig.clock);
    let call = |_| {
        let mut handle = rig.handle();
        threads.on(random.usize(..4), move || {
            assert_ready_ok!(handle.poll_ready());
            handle.clock.call(())
        })
    };
    (0..calls).map(call).collect()
}

fn value(call: ResponseFuture<u64>) -> u64 {
    call.now_or_never().unwrap().unwrap()
}

#[test]
fn one_reply_is_split_in_order_of_arrival() {
    let mut rig = Rig::new();
    let calls = calls_in_turn(&rig, 200);
    rig.grant(1..=200);
    assert!(calls.into_iter().map(value).eq(1..=200));
}

#[test]
fn order_survives_cancellations_full_batches_and_short_replies() {
    let mut rig = Rig::with(CoalesceLayer::new().max_batch(count(50)));
    let mut calls = calls_in_turn(&rig, 150).into_iter().enumerate().collect::<Vec<_>>();
    calls.retain(|(index, _)| index % 3 != 1);
    for reply in [1..=50, 51..=57, 58..=100] {
        rig.grant(reply);
    }
    assert_eq!(rig.upstream.counts(), [50, 50, 43]);
    assert!(calls.into_iter().map(|(_, call)| value(call)).eq(1..=100));
}

#[test]
fn max_queued_is_exact_over_all_threads() {
    let rig = Rig::queueing(50);
    let _calls = calls_in_turn(&rig, 50);
    assert_pending!(rig.handle().poll_ready());
    assert_eq!(rig.stats().queued, 50);
}

#[test]
fn earlier_call_gets_the_lower_value_while_requests_are_being_sent() {
    watchdog(|| {
        let short = Counter::default().map_request(|wants: Count| wants.min(count(70)));
        let (mut clock, worker) = CoalesceLayer::new().max_batch(count(100)).pair(short);
        let threads = Threads::new(4);
        threads.contend(&clock);
        let worker = thread::spawn(|| block_on(worker));
        let ticks = Arc::new(AtomicU64::new(0));
        let tick = move || ticks.fetch_add(1, Ordering::SeqCst);
        let calls = threads.together(move || {
            let call = |nth| {
                // So that the threads mix on a single core too.
                if nth % 100 == 0 {
                    thread::yield_now();
                }
                (tick(), clock.call(()), tick())
            };
            let calls: Vec<_> = (0..3_000).map(call).collect();
            let answer = |(began, call, made)| (block_on(call), began, made);
            calls.into_iter().map(answer).collect::<Vec<_>>()
        });
        worker.join().unwrap();

        let calls = calls.into_iter().flatten();
        let mut calls: Vec<_> =
            calls.map(|(got, began, made)| (got.unwrap(), began, made)).collect();
        calls.sort_unstable();
        assert!(calls.iter().map(|&(value, ..)| value).eq(1..=12_000));
        let mut latest_start = 0;
        for (value, began, made) in calls {
            assert!(made > latest_start, "a later call got a value below {value}");
            latest_start = latest_start.max(began);
        }
    });
}
