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
fn cancellation_that_frees_no_room_wakes_nobody() {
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
fn handle_that_loses_the_race_for_room_keeps_its_place() {
    let rig = Rig::queueing(1);
    let queued = rig.call();
    let [mut first, second] = [rig.parked(), rig.parked()];
    drop(queued);
    let thief = rig.call();
    assert_pending!(first.poll_ready());
    drop(thief);
    assert!(first.task.is_woken() && !second.task.is_woken());
}

#[test]
fn handle_that_is_slow_to_wake_gets_its_place_back() {
    let rig = Rig::queueing(2);
    let calls: [_; 2] = rig.calls();
    let [mut slow, mut quick, last] = [(); 3].map(|()| rig.parked());
    drop(calls);
    let [a, _b] = rig.calls();
    assert_pending!(quick.poll_ready());
    drop(a);
    let c = rig.call();
    assert_pending!(quick.poll_ready());
    assert_pending!(slow.poll_ready());
    drop(c);
    assert_eq!([&slow, &quick, &last].map(|handle| handle.task.is_woken()), [true, false, false]);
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
    assert_eq!(let_in_at.len(), 2);
    assert!(let_in_at[0] == 16 && let_in_at[1] > 30, "{let_in_at:?}");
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
fn handle_does_not_starve_when_two_ready_handles_take_the_room() {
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
    assert_eq!(let_in, Some(16));
}

#[test]
fn longest_waiting_handle_stays_ahead_of_a_later_one_when_both_were_slow_to_wake() {
    let mut rig = Rig::queueing(1);
    let _in_flight = rig.in_flight();
    let mut queued = rig.call();
    let [mut oldest, mut later, mut quick] = [(); 3].map(|()| rig.parked());
    for _ in 0..2 {
        drop(queued);
        rig.run();
        queued = rig.call();
        assert!(quick.poll_ready().is_pending());
    }
    assert!(oldest.poll_ready().is_pending() && later.poll_ready().is_pending());
    drop(queued);
    assert_eq!([oldest.task.is_woken(), later.task.is_woken()], [true, false]);
}
