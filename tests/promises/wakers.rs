//! Wakers that change or panic, and sharing a runtime with other tasks.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Waker};

use futures::FutureExt;
use tokio::runtime::Builder;
use tokio_test::{assert_pending, assert_ready_ok};
use tower::{Layer, Service};
use tower_coalesce::CoalesceLayer;

use crate::support::*;

#[test]
fn future_wakes_its_latest_waker_and_lets_go_of_the_others() {
    let mut rig = Rig::new();
    let (a, b) = (Probe::default(), Probe::default());
    let mut call = rig.clock.call(());
    for probe in [&b, &a, &b, &a] {
        assert_pending!(probe.enter(|cx| call.poll_unpin(cx)));
    }
    assert!(!b.is_held());
    rig.grant(1..=1);
    assert!(a.is_woken() && !b.is_woken() && !a.is_held());
}

#[test]
fn future_wakes_the_task_that_polled_it_and_not_the_one_that_asked_for_readiness() {
    let mut rig = Rig::new();
    let readier = Probe::default();
    assert_ready_ok!(readier.enter(|cx| rig.clock.poll_ready(cx)));
    let call = waiting(rig.clock.call(()));
    assert!(!readier.is_held());
    rig.grant(1..=1);
    assert_eq!(value(call), 1);
}

#[test]
fn ready_handle_that_moves_to_another_task_wakes_that_task() {
    let mut rig = Rig::new();
    let (old, new) = (Probe::default(), Probe::default());
    assert_ready_ok!(old.enter(|cx| rig.clock.poll_ready(cx)));
    assert_ready_ok!(new.enter(|cx| rig.clock.poll_ready(cx)));
    let mut call = rig.clock.call(());
    assert_pending!(new.enter(|cx| call.poll_unpin(cx)));
    rig.grant(1..=1);
    assert!(new.is_woken());
}

#[test]
fn future_first_polled_long_after_its_wake_up_was_used_has_its_value() {
    let mut rig = Rig::new();
    let task = Probe::default();
    assert_ready_ok!(task.enter(|cx| rig.clock.poll_ready(cx)));
    let mut late = rig.clock.call(());
    rig.grant(1..=1);
    task.enter(|_| ());
    for next in 2..100 {
        let call = rig.call();
        rig.grant(next..=next);
        assert_eq!(value(call), next);
    }
    assert_eq!(assert_ready_ok!(task.enter(|cx| late.poll_unpin(cx))), 1);
}

#[test]
fn parked_handle_wakes_its_latest_waker_even_after_losing_a_race() {
    let mut rig = Rig::queueing(1);
    let queued = rig.call();
    let _permitted = rig.parked();
    let [a, b, c] = [(); 3].map(|()| Probe::default());
    assert_pending!(a.enter(|cx| rig.clock.poll_ready(cx)));
    assert_pending!(b.enter(|cx| rig.clock.poll_ready(cx)));
    assert!(!a.is_held());
    drop(queued);
    rig.run();
    assert!(b.is_woken());

    let thief = rig.call();
    assert_pending!(c.enter(|cx| rig.clock.poll_ready(cx)));
    drop(thief);
    assert!(c.is_woken());
}

#[test]
fn worker_that_moves_to_another_task_is_woken_there_by_calls_and_replies() {
    let (upstream, service) = Script::new();
    let (mut clock, mut worker) = CoalesceLayer::new().pair(service);
    let [a, b, c] = [(); 3].map(|()| Probe::default());
    assert_pending!(a.enter(|cx| worker.poll_unpin(cx)));
    assert_pending!(b.enter(|cx| worker.poll_unpin(cx)));
    let _call = clock.call(());
    assert!(b.is_woken() && !a.is_held());

    assert_pending!(b.enter(|cx| worker.poll_unpin(cx)));
    assert_pending!(c.enter(|cx| worker.poll_unpin(cx)));
    upstream.grant(1..=1);
    assert!(c.is_woken() && !b.is_held());
}

/// Panics at the first such event only, so that the test can drop its own copy.
fn panics_on(event: Event) -> (Waker, Arc<AtomicBool>) {
    let panicked = Arc::new(AtomicBool::new(false));
    let flag = panicked.clone();
    let waker = hooked(move |happened| {
        if happened == event && !flag.swap(true, Ordering::SeqCst) {
            resume_unwind(Box::new("waker"));
        }
    });
    (waker, panicked)
}

#[test]
fn caller_whose_waker_panics_harms_nobody_in_its_batch() {
    let mut rig = Rig::new();
    let (waker, panicked) = panics_on(Event::Wake);
    let (before, mut bad, after) = (rig.call(), rig.clock.call(()), rig.call());
    assert_pending!(bad.poll_unpin(&mut Context::from_waker(&waker)));
    rig.grant(1..=3);
    assert!(panicked.load(Ordering::SeqCst));
    assert_eq!([before, after].map(value), [1, 3]);
    assert_eq!(bad.now_or_never().unwrap().unwrap(), 2);
}

#[test]
fn parked_handle_whose_waker_panics_harms_neither_the_canceller_nor_the_next_in_line() {
    let mut rig = Rig::queueing(1);
    let _in_flight = rig.in_flight();
    let queued = rig.call();
    let (waker, panicked) = panics_on(Event::Wake);
    assert_pending!(rig.clock.poll_ready(&mut Context::from_waker(&waker)));
    let next = rig.parked();
    drop(queued);
    rig.grant(1..=1);
    assert!(panicked.load(Ordering::SeqCst) && next.task.is_woken());
}

#[test]
fn worker_whose_waker_panics_does_not_harm_the_caller() {
    let (mut clock, mut worker) = CoalesceLayer::new().pair(Counter::default());
    let (waker, panicked) = panics_on(Event::Wake);
    let mut cx = Context::from_waker(&waker);
    assert_pending!(worker.poll_unpin(&mut cx));
    let call = waiting(clock.call(()));
    assert!(panicked.load(Ordering::SeqCst));
    assert_pending!(worker.poll_unpin(&mut cx));
    assert_eq!(value(call), 1);
}

#[test]
fn waker_that_panics_when_cloned_or_dropped_leaves_no_caller_behind() {
    for event in [Event::Clone, Event::Drop] {
        let mut rig = Rig::new();
        let (waker, panicked) = panics_on(event);
        // The panic may reach the waker's own task, and no other.
        let _ = catch_unwind(AssertUnwindSafe(|| {
            assert_pending!(rig.clock.call(()).poll_unpin(&mut Context::from_waker(&waker)));
        }));
        assert!(panicked.load(Ordering::SeqCst));
        let other = rig.call();
        rig.grant(1..=1);
        assert_eq!((rig.upstream.counts(), value(other)), (vec![1], 1), "{event:?}");
    }
}

#[test]
fn upstream_that_is_always_ready_does_not_starve_other_tasks() {
    const CALLS: u64 = 20_000;
    let one_worker = Builder::new_multi_thread().worker_threads(1).build();
    for runtime in [Builder::new_current_thread().build(), one_worker].map(Result::unwrap) {
        // A caller that loops keeps the worker busy, and so does a backlog of tiny batches.
        for backlog in [0, CALLS] {
            let mut clock = CoalesceLayer::new().max_batch(count(1)).layer(Counter::default());
            let watched = clock.clone();
            let bystander = async move {
                for _ in 0..5 {
                    tokio::task::yield_now().await;
                }
                watched.stats().requests
            };
            let busy = runtime.spawn(async move {
                let calls: Vec<_> = (0..backlog).map(|_| clock.call(())).collect();
                let bystander = tokio::spawn(bystander);
                while !bystander.is_finished() && clock.stats().requests < CALLS {
                    if calls.is_empty() {
                        clock.fresh().await.unwrap();
                    } else {
                        tokio::task::yield_now().await;
                    }
                }
                bystander.await.unwrap()
            });
            let requests = runtime.block_on(busy).unwrap();
            assert!((1..CALLS / 4).contains(&requests), "{requests} requests in five turns");
        }
    }
}
