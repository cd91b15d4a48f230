//! Promise 10: real backpressure.

use tokio_test::{assert_pending, assert_ready_ok, task};
use tower::Service;
use tower_coalesce::CoalesceLayer;

use crate::support::*;

#[test]
fn bound_holds_against_a_thousand_callers_and_all_get_through() {
    let mut rig = Rig::queueing(8);
    rig.upstream.set_ready(false);
    let clock = rig.clock.clone();
    let mut callers: Vec<_> = (0..1000).map(|_| waiting(clock.fresh())).collect();
    rig.run();
    assert_eq!((rig.stats().calls, rig.stats().queued), (8, 8));

    rig.upstream.set_ready(true);
    let mut got = Vec::new();
    for first in (1..=1000).step_by(8) {
        rig.grant(first..=first + 7);
        for _ in 0..2 {
            callers.retain_mut(|caller| {
                !caller.is_woken() || caller.poll().map(|v| got.push(v.unwrap())).is_pending()
            });
            assert!(rig.stats().queued <= 8);
            rig.run();
        }
    }
    assert!(got.into_iter().eq(1..=1000));
}

#[test]
fn default_bound_is_four_batches() {
    let rig = Rig::with(CoalesceLayer::new().max_batch(count(3)));
    let _calls: [_; 12] = rig.calls();
    assert_pending!(rig.handle().poll_ready());
}

#[test]
fn callers_in_flight_do_not_count_but_leftovers_do() {
    let mut rig = Rig::queueing(3);
    let _first: [_; 3] = rig.calls();
    rig.run();
    assert_eq!(rig.stats().queued, 0);
    let _second: [_; 3] = rig.calls();
    rig.upstream.set_ready(false);
    rig.grant(1..=1);
    assert_eq!(rig.stats().queued, 5);
    assert_pending!(rig.handle().poll_ready());
}

#[test]
fn ready_handles_reserve_nothing_and_stay_ready_until_they_call() {
    let rig = Rig::queueing(1);
    let [mut a, mut b] = [rig.handle(), rig.handle()];
    assert_ready_ok!(a.poll_ready());
    assert_ready_ok!(b.poll_ready());
    let _fills = a.call();

    assert_pending!(a.poll_ready());
    assert_ready_ok!(b.poll_ready());
    let mut clone = b.clock.clone();
    assert_pending!(task::spawn(()).enter(|cx, _| clone.poll_ready(cx)));
    let _exceeds = b.call();
    assert_eq!(rig.stats().queued, 2);
    assert_pending!(b.poll_ready());
}

#[test]
fn range_handle_feels_the_same_bound() {
    let rig = Rig::queueing(1);
    let _fills = rig.call();
    let mut ranges = rig.clock.ranges().clone();
    assert_pending!(task::spawn(()).enter(|cx, _| ranges.poll_ready(cx)));
}

#[test]
fn call_without_readiness_is_served_and_unparks_its_handle() {
    let mut rig = Rig::queueing(1);
    let a = rig.call();
    let mut handle = rig.parked();
    let b = handle.call();
    assert_eq!(handle.task.waker_ref_count(), 1);
    rig.grant(1..=2);
    assert_eq!([a, b].map(value), [1, 2]);
}

#[test]
fn cancellation_wakes_the_longest_parked_handle_only() {
    let rig = Rig::queueing(1);
    let queued = rig.call();
    let [mut first, second] = [rig.parked(), rig.parked()];
    drop(queued);
    assert!(first.task.is_woken() && !second.task.is_woken());
    assert_ready_ok!(first.poll_ready());
}

#[test]
fn cancellation_that_frees_no_capacity_wakes_nobody() {
    let mut rig = Rig::queueing(1);
    let _in_flight = rig.in_flight();
    let _queued = rig.call();
    let excess = rig.clock.call(());
    let parked = rig.parked();
    drop(excess);
    assert!(!parked.task.is_woken() && !rig.worker.is_woken());
}

#[test]
fn woken_handles_that_are_never_polled_block_nobody() {
    let mut rig = Rig::queueing(1);
    let _in_flight = rig.in_flight();
    let queued = rig.call();
    let _idle = [(); 50].map(|()| rig.parked());
    let mut last = rig.parked();
    drop(queued);
    rig.run();
    assert!(!last.task.is_woken(), "it could not be served before the reply anyway");
    rig.grant(1..=1);
    assert!(last.task.is_woken());
    assert_ready_ok!(last.poll_ready());
}

#[test]
fn dropped_handle_leaves_nothing_behind() {
    let rig = Rig::queueing(1);
    let queued = rig.call();
    let [Handle { clock, task }, next] = [rig.parked(), rig.parked()];
    drop(clock);
    assert_eq!(task.waker_ref_count(), 1);
    drop(queued);
    assert!(next.task.is_woken());
}

#[test]
fn handle_with_a_permit_is_ready_even_if_the_queue_is_full_again() {
    let rig = Rig::queueing(1);
    let queued = rig.call();
    let [mut first, mut second] = [rig.parked(), rig.parked()];
    drop(queued);
    let _thief = rig.call();
    assert_pending!(second.poll_ready());
    assert_ready_ok!(first.poll_ready());
    let _exceeds = first.call();
    assert_pending!(first.poll_ready());
}

#[test]
fn permit_of_a_dropped_handle_passes_to_the_next() {
    let rig = Rig::queueing(1);
    let queued = rig.call();
    let [first, second, third] = [(); 3].map(|()| rig.parked());
    drop(queued);
    drop(first);
    assert!(second.task.is_woken() && !third.task.is_woken());
}

/// Which of `handles` have been woken, as a count from the front.
fn woken(handles: &[Handle]) -> usize {
    let woken = handles.iter().take_while(|handle| handle.task.is_woken()).count();
    assert!(handles[woken..].iter().all(|handle| !handle.task.is_woken()));
    woken
}

#[test]
fn batches_grow_back_after_permits_went_unused() {
    let mut rig = Rig::with(CoalesceLayer::new().max_queued(limit(20)).max_batch(count(3)));
    let mut queued = Vec::from(rig.calls::<20>());
    let handles = [(); 100].map(|()| rig.parked());
    rig.run();
    assert_eq!(woken(&handles), 3);
    rig.grant(1..=3);
    assert_eq!(woken(&handles), 3 + 6);

    // Each cancellation issues a permit. After that, each seal empties the queue.
    queued.truncate(6);
    for (value, permits) in [(10, 12), (20, 20), (30, 20)] {
        let before = woken(&handles);
        queued.extend(rig.calls::<1>());
        rig.grant(value..=value + 2);
        assert_eq!(woken(&handles) - before, permits);
    }
}

#[test]
fn handle_is_woken_during_the_newest_request_if_another_could_be_sent() {
    let mut rig = Rig::with(CoalesceLayer::new().max_queued(limit(1)).max_in_flight(limit(4)));
    let _hangs = rig.call();
    let [_never_polled, mut next] = [rig.parked(), rig.parked()];
    rig.run();
    assert!(next.task.is_woken());
    assert_ready_ok!(next.poll_ready());
}

#[test]
fn short_replies_let_in_only_as_many_as_they_serve() {
    let mut rig = Rig::queueing(8);
    let _first: [_; 8] = rig.calls();
    let handles = [(); 30].map(|()| rig.parked());
    rig.run();
    let _second: [_; 8] = rig.calls();
    rig.grant(1..=3);
    assert_eq!(woken(&handles), 8 + 3);
}

#[test]
fn wake_up_while_nobody_waits_gives_no_permit_and_keeps_the_order() {
    let mut rig = Rig::queueing(1);
    let queued = rig.call();
    let [_permitted, mut older, mut later] = [(); 3].map(|()| rig.parked());
    drop(queued);
    rig.run();
    assert!(older.task.is_woken() && later.task.is_woken());

    let thief = rig.call();
    assert_pending!(later.poll_ready());
    assert_pending!(older.poll_ready());
    drop(thief);
    assert_eq!([older.task.is_woken(), later.task.is_woken()], [true, false]);
    rig.run();
    assert!(later.task.is_woken());
}

#[test]
fn handles_that_always_lose_the_race_do_not_starve() {
    let mut rig = Rig::queueing(1);
    let mut queued = rig.call();
    let mut losers = vec![rig.parked(), rig.parked()];
    let mut let_in_at = Vec::new();
    for round in 1..=40 {
        drop(queued);
        rig.run();
        queued = rig.call();
        losers.reverse();
        losers.retain_mut(|loser| loser.poll_ready().map(|_| let_in_at.push(round)).is_pending());
    }
    assert_eq!(let_in_at, [1, 2]);
}

/// Returns six handles with unused permits, and a queue that holds twice its capacity of one.
fn overfull_with_unused_permits() -> (Rig, [Handle; 6], Vec<Call>) {
    let mut rig = Rig::queueing(1);
    let mut queued = rig.call();
    let handles = [(); 6].map(|()| rig.parked());
    for _ in &handles {
        drop(queued);
        queued = rig.call();
    }
    assert_eq!(woken(&handles), 6);
    let calls = vec![queued, waiting(rig.clock.call(()))];
    (rig, handles, calls)
}

#[test]
fn overfull_queue_honours_one_permit_for_each_request() {
    let (mut rig, mut handles, mut calls) = overfull_with_unused_permits();
    let ready = |handles: &mut [Handle]| {
        Vec::from_iter(handles.iter_mut().map(|handle| handle.poll_ready().is_ready()))
    };
    assert_eq!(ready(&mut handles[..3]), [true, false, false]);

    rig.run();
    calls.extend([(); 2].map(|()| waiting(rig.clock.call(()))));
    assert_eq!(ready(&mut handles[3..]), [true, false, false]);
}

#[test]
fn handles_whose_permits_are_revoked_keep_their_positions() {
    let (rig, mut handles, calls) = overfull_with_unused_permits();
    let newcomer = rig.parked();
    assert_ready_ok!(handles[5].poll_ready());
    for index in [2, 0, 4, 1, 3] {
        assert_pending!(handles[index].poll_ready());
    }

    drop(calls);
    for permitted in 1..=5 {
        assert_eq!((woken(&handles[..5]), newcomer.task.is_woken()), (permitted, false));
        drop(rig.call());
    }
    assert!(newcomer.task.is_woken());
}

#[test]
fn handle_with_a_revoked_permit_is_woken_behind_an_idle_handle_and_leaks_nothing() {
    let (mut rig, [mut first, mut idle, mut dropped, mut last, ..], calls) =
        overfull_with_unused_permits();
    assert_ready_ok!(first.poll_ready());
    for handle in [&mut idle, &mut dropped, &mut last] {
        assert_pending!(handle.poll_ready());
    }
    drop(dropped.clock);
    assert_eq!(dropped.task.waker_ref_count(), 1);

    drop(calls);
    assert!(idle.task.is_woken() && !last.task.is_woken());
    rig.run();
    assert!(last.task.is_woken());
}

#[test]
fn polling_a_full_queue_again_and_again_gains_nothing() {
    let rig = Rig::queueing(1);
    let _queued = rig.call();
    let mut handle = rig.parked();
    for _ in 0..100 {
        assert_pending!(handle.poll_ready());
    }
}

#[test]
fn handle_does_not_starve_when_two_ready_handles_take_the_capacity() {
    let rig = Rig::queueing(1);
    let mut queued = vec![rig.call()];
    let mut loser = rig.parked();
    let let_in = (1..=1000).find(|_| {
        queued.clear();
        let mut thieves = [rig.handle(), rig.handle()];
        thieves.iter_mut().for_each(|thief| assert!(thief.poll_ready().is_ready()));
        queued.extend(thieves.iter_mut().map(Handle::call));
        assert!(loser.task.is_woken());
        loser.poll_ready().is_ready()
    });
    assert_eq!(let_in, Some(1));
}
