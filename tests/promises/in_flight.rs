//! `max_in_flight`: whom each request serves, and which replies are refused.

use std::future::pending;
use std::ops::RangeInclusive;

use allocation_counter::measure;
use futures::FutureExt;
use tokio_test::{assert_pending, task};
use tower::Service;
use tower_coalesce::{CoalesceLayer, ErrorKind};

use crate::support::*;

/// A coalescer with `N` requests in flight, for one call each, and one free slot.
fn out<const N: usize>(layer: CoalesceLayer<Upstream>) -> (Rig, [Call; N]) {
    let mut rig = Rig::several(N + 1, layer);
    let calls = std::array::from_fn(|_| rig.in_flight());
    assert_eq!(rig.upstream.counts(), [1; N]);
    (rig, calls)
}

#[test]
fn calls_queue_once_every_slot_is_taken_and_are_sent_when_any_is_free() {
    let mut rig = Rig::several(3, CoalesceLayer::new());
    let _calls = [(); 8].map(|()| rig.in_flight());
    assert_eq!(rig.upstream.counts(), [1, 1, 1]);
    assert_eq!((rig.stats().in_flight, rig.stats().queued), (3, 5));
    rig.grant_to(1, 1..=1);
    assert_eq!((rig.upstream.counts(), rig.upstream.alive()), (vec![1, 1, 1, 5], vec![0, 2, 3]));
}

#[test]
fn in_flight_counts_requests_and_not_callers() {
    let mut rig = Rig::new();
    let _calls: [_; 3] = rig.calls();
    assert_eq!(rig.stats().in_flight, 0);
    rig.run();
    assert_eq!(rig.stats().in_flight, 1);
    rig.grant(1..=3);
    assert_eq!(rig.stats().in_flight, 0);
}

#[test]
fn surplus_of_a_reply_serves_nobody_in_another_request() {
    let (mut rig, [mut a, b, mut c]) = out(CoalesceLayer::new());
    rig.grant_to(1, 1..=10);
    assert_eq!((value(b), rig.stats().discarded_values), (1, 9));
    assert_pending!(a.poll());
    assert_pending!(c.poll());
}

#[test]
fn callers_left_over_by_a_short_reply_get_a_request_of_their_own() {
    let mut rig = Rig::several(2, CoalesceLayer::new());
    let three: [_; 3] = rig.calls();
    rig.run();
    let other = rig.in_flight();
    rig.grant_to(0, 1..=1);
    assert_eq!(rig.upstream.counts(), [3, 1, 2]);
    rig.grant_to(1, 11..=19);
    rig.grant_to(2, 21..=22);
    assert_eq!((three.map(value), value(other)), ([1, 21, 22], 11));
}

#[test]
fn callers_left_over_by_several_requests_keep_their_order_of_arrival() {
    let mut rig = Rig::several(2, CoalesceLayer::new());
    let [earlier, later] = [(); 2].map(|()| {
        let calls: [_; 2] = rig.calls();
        rig.run();
        calls
    });
    rig.upstream.set_ready(false);
    rig.grant_to(1, 1..=1);
    rig.grant_to(0, 2..=2);
    rig.upstream.set_ready(true);
    rig.grant(11..=12);
    assert_eq!((earlier.map(value), later.map(value)), ([2, 11], [1, 12]));
}

#[test]
fn error_fails_only_its_own_request() {
    let (mut rig, [a, b, c]) = out(CoalesceLayer::new());
    rig.upstream.reply(1, Err(Outage(1).into()));
    rig.grant_to(0, 1..=1);
    rig.grant_to(2, 2..=2);
    assert_eq!(error(b).find(), Some(&Outage(1)));
    assert_eq!([a, c].map(value), [1, 2]);
}

#[test]
fn panic_fails_only_its_own_request() {
    let (mut rig, calls) = out::<3>(CoalesceLayer::new());
    rig.upstream.inject(Fault::PanicInFuture);
    rig.run();
    for (request, value) in rig.upstream.alive().into_iter().zip(1..) {
        rig.grant_to(request, value..=value);
    }
    let mut answers = calls.map(|call| answer(call).map_err(|error| error.kind()));
    answers.sort_by_key(|answer| answer.ok());
    assert_eq!(answers, [Err(ErrorKind::Panicked), Ok(1), Ok(2)]);
}

#[test]
fn hung_request_holds_up_only_its_own_callers() {
    for max_in_flight in [2, 4] {
        let mut rig = Rig::several(max_in_flight, CoalesceLayer::new());
        let mut hung = rig.in_flight();
        for n in 1..=50 {
            let call = rig.in_flight();
            rig.grant_to(n as usize, n..=n);
            assert_eq!(value(call), n);
        }
        assert_pending!(hung.poll());
    }
}

#[test]
fn hung_request_keeps_no_handle_parked_behind_one_that_is_never_polled() {
    let mut rig = Rig::several(4, CoalesceLayer::new().max_queued(limit(1)));
    let _hung = rig.in_flight();
    let _queued = rig.call();
    let [_idle, mut last] = [(); 2].map(|()| rig.parked());
    rig.grant(1..=1);
    assert!(last.task.is_woken() && last.poll_ready().is_ready());
}

#[test]
fn abandonment_drops_only_that_request() {
    let (mut rig, [a, b, c]) = out(CoalesceLayer::new());
    drop(b);
    assert_eq!((rig.stats().in_flight, rig.stats().abandoned_requests), (2, 1));
    rig.run();
    assert_eq!(rig.upstream.alive(), [0, 2]);
    rig.grant_to(0, 1..=1);
    rig.grant_to(2, 2..=2);
    assert_eq!([a, c].map(value), [1, 2]);
}

#[test]
fn abandoned_request_that_is_to_finish_keeps_its_slot_and_its_reply_counts() {
    let mut rig = Rig::several(2, CoalesceLayer::new().finish_abandoned(true));
    let [abandoned, other, _queued] = [(); 3].map(|()| rig.in_flight());
    drop(abandoned);
    rig.run();
    assert_eq!((rig.upstream.alive(), rig.stats().in_flight), (vec![0, 1], 2));
    rig.grant_to(0, 5..=5);
    rig.grant_to(1, 5..=5);
    assert_eq!(error(other).kind(), ErrorKind::Regressed);
}

#[test]
fn closing_fails_and_drops_every_request() {
    let (mut rig, calls) = out::<3>(CoalesceLayer::new());
    rig.upstream.inject(Fault::ErrorInPollReady);
    let _fatal = rig.in_flight();
    assert_eq!(calls.map(|call| error(call).kind()), [ErrorKind::Closed; 3]);
    assert_eq!((rig.upstream.alive(), rig.stats().in_flight), (vec![], 0));
}

#[test]
fn every_request_is_answered_after_the_last_handle_has_gone() {
    let (Rig { clock, upstream, mut worker }, calls) = out::<2>(CoalesceLayer::new());
    drop(clock);
    for request in [1, 0] {
        assert!(!upstream.is_dropped());
        upstream.grant_to(request, request as u64..=request as u64);
        worker.run();
    }
    assert!(upstream.is_dropped() && worker.finished);
    assert_eq!(calls.map(value), [0, 1]);
}

#[test]
fn overlapping_calls_on_one_handle_may_be_answered_in_either_order() {
    let mut rig = Rig::several(2, CoalesceLayer::new());
    let calls = [(); 2].map(|()| {
        let call = waiting(rig.clock.call(()));
        rig.run();
        call
    });
    rig.grant_to(0, 2..=2);
    rig.grant_to(1, 1..=1);
    assert_eq!((calls.map(value), rig.clock.latest()), ([2, 1], Some(2)));
}

#[test]
fn call_that_starts_after_another_has_finished_never_gets_a_lower_value() {
    let (mut rig, [older, finished]) = out(CoalesceLayer::new().close_on_regression(false));
    rig.grant_to(1, 10..=10);
    assert_eq!(value(finished), 10);
    let later = rig.in_flight();
    rig.grant_to(2, 5..=5);
    assert_eq!(error(later).kind(), ErrorKind::Regressed);

    // The refused reply took nothing.
    rig.grant_to(0, 5..=5);
    assert_eq!(value(older), 5);
}

/// Returns whether `reply` is accepted for a request that was sent at the mark 10, and was
/// overtaken by the replies 40..=49 and 20..=29.
fn is_accepted(reply: RangeInclusive<u64>) -> bool {
    let mut rig = Rig::several(4, CoalesceLayer::new());
    rig.clock.observe(10);
    let [slow, _a, _b] = [(); 3].map(|()| rig.in_flight());
    rig.grant_to(1, 40..=49);
    rig.grant_to(2, 20..=29);
    rig.grant_to(0, reply);
    answer(slow).inspect_err(|error| assert_eq!(error.kind(), ErrorKind::Regressed)).is_ok()
}

#[test]
fn overtaken_reply_is_accepted_below_between_and_above_the_others() {
    for reply in [11..=19, 30..=39, 50..=50] {
        assert!(is_accepted(reply.clone()), "{reply:?}");
    }
}

#[test]
fn overtaken_reply_is_refused_if_it_touches_the_old_mark_or_another_reply() {
    for reply in [1..=2, 10..=19, 11..=20, 25..=25, 29..=39, 30..=40, 49..=60, 35..=55, 11..=99] {
        assert!(!is_accepted(reply.clone()), "{reply:?}");
    }
}

/// A request for the returned call, and then `times` others that are granted 10, 20 and so on.
fn overtaken(times: u64) -> (Rig, Call) {
    let (mut rig, [slow]) = out(CoalesceLayer::new());
    for n in 1..=times {
        let call = rig.call();
        rig.grant(10 * n..=10 * n);
        assert_eq!(value(call), 10 * n);
    }
    (rig, slow)
}

#[test]
fn reply_overtaken_a_hundred_times_is_still_judged() {
    for (reply, expected) in [(11, Ok(11)), (10, Err(ErrorKind::Regressed))] {
        let (mut rig, slow) = overtaken(100);
        rig.grant_to(0, reply..=reply);
        assert_eq!(answer(slow).map_err(|error| error.kind()), expected);
    }
}

#[test]
fn reply_overtaken_too_often_to_tell_is_discarded_and_asked_for_again() {
    let (mut rig, mut slow) = overtaken(2_000);
    rig.grant_to(0, 11..=11);
    assert_pending!(slow.poll());
    let stats = rig.stats();
    assert_eq!((stats.discarded_values, stats.regressions, stats.failed_requests), (1, 0, 0));
    rig.grant(30_000..=30_000);
    assert_eq!(value(slow), 30_000);
}

#[test]
fn duplicate_is_never_handed_out_however_often_it_was_overtaken() {
    for duplicate in [10, 10_000, 20_000] {
        let (mut rig, mut slow) = overtaken(2_000);
        rig.grant_to(0, duplicate..=duplicate);
        assert!(!matches!(slow.poll(), std::task::Poll::Ready(Ok(_))), "{duplicate}");
    }
}

#[test]
fn memory_stays_flat_beside_a_request_that_hangs_for_ever() {
    let mut is_first = true;
    let upstream = delayed(move |_| match std::mem::take(&mut is_first) {
        true => pending().left_future(),
        false => turns(0).right_future(),
    });
    let (mut clock, worker) = CoalesceLayer::new().max_in_flight(limit(2)).pair(upstream);
    let mut worker = task::spawn(worker);
    let _hung = clock.call(());
    assert_pending!(worker.poll());
    let mut serve = |calls| {
        for _ in 0..calls {
            let call = clock.call(());
            assert_pending!(worker.poll());
            call.now_or_never().unwrap().unwrap();
        }
    };
    serve(2_000);
    let growth = measure(|| serve(6_000)).bytes_current;
    assert!(growth < 1_024, "{growth} bytes");
}

/// A rig with two slots, one request in flight, and a history of many calls per round trip.
fn paced() -> (Rig, Vec<Call>) {
    let mut rig = Rig::several(2, CoalesceLayer::new().regroup(false));
    let mut calls = vec![rig.in_flight()];
    rig.upstream.set_ready(false);
    for request in 0..20 {
        calls.extend(rig.calls::<100>());
        rig.grant_to(request, 1000 * request as u64..=1000 * request as u64 + 999);
        rig.upstream.set_ready(true);
        rig.run();
        rig.upstream.set_ready(false);
    }
    rig.upstream.set_ready(true);
    calls.push(rig.in_flight());
    assert_eq!((rig.upstream.alive(), rig.stats().queued), (vec![20], 1));
    (rig, calls)
}

#[test]
fn request_waits_for_no_more_calls_once_the_last_handle_has_gone() {
    let (Rig { clock, upstream, mut worker }, _calls) = paced();
    drop(clock);
    worker.run();
    assert_eq!(upstream.alive(), [20, 21]);
}

#[test]
fn lone_call_does_not_wait_for_a_request_that_was_overtaken() {
    let (mut rig, mut calls) = paced();
    calls.extend(rig.calls::<100>());
    rig.run();
    rig.grant_to(21, 50_000..=50_999);
    let _lone = rig.in_flight();
    assert_eq!(rig.upstream.alive(), [20, 22]);
}
