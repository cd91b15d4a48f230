//! Promises 7 and 8: cancellation is safe, and callers do not depend on each other.

use tokio_test::{assert_ready_ok, task};
use tower::Service;
use tower_coalesce::{CoalesceLayer, ErrorKind};

use crate::support::*;

#[test]
fn dropping_the_first_caller_leaves_the_queued_ones_unharmed() {
    let mut rig = Rig::new();
    let a = rig.in_flight();
    let queued = rig.calls();
    drop(a);
    rig.grant(2..=3);
    assert_eq!(queued.map(value), [2, 3]);
    assert_eq!(rig.upstream.counts(), [1, 2]);
}

#[test]
fn caller_that_is_never_polled_holds_nobody_up_and_keeps_its_value() {
    let mut rig = Rig::new();
    let a = rig.clock.call(());
    rig.run();
    let queued = rig.calls();
    rig.grant(1..=1);
    rig.grant(2..=3);
    assert_eq!(queued.map(value), [2, 3]);
    assert_eq!(assert_ready_ok!(task::spawn(a).poll()), 1);
}

#[test]
fn cancelled_callers_are_not_counted() {
    let mut rig = Rig::new();
    let [a, b, c, d, e] = rig.calls();
    drop((a, c, e));
    rig.grant(1..=2);
    assert_eq!(rig.upstream.counts(), [2]);
    assert_eq!([b, d].map(value), [1, 2]);
    assert_eq!((rig.stats().calls, rig.stats().cancelled_calls), (5, 3));
}

#[test]
fn request_lives_until_its_last_caller_has_gone() {
    let mut rig = Rig::new();
    let [a, b] = rig.calls();
    rig.run();
    drop(a);
    assert!(!rig.worker.is_woken());
    assert_eq!(rig.stats().abandoned_requests, 0);
    drop(b);
    rig.run();
    assert_eq!(rig.upstream.in_flight(), None);
    assert_eq!(rig.stats().abandoned_requests, 1);
}

#[test]
fn caller_cancelled_in_flight_is_skipped_when_the_reply_is_split() {
    let mut rig = Rig::new();
    let [a, b, c] = rig.calls();
    rig.run();
    drop(b);
    rig.grant(1..=3);
    assert_eq!([a, c].map(value), [1, 2]);
    assert_eq!(rig.stats().discarded_values, 1);
}

#[test]
fn answer_dropped_unread_is_discarded_and_not_a_cancellation() {
    let mut rig = Rig::new();
    let call = rig.range(3);
    rig.grant(1..=3);
    drop(call);
    assert_eq!((rig.stats().cancelled_calls, rig.stats().discarded_values), (0, 3));
}

#[test]
fn finish_abandoned_lets_the_reply_move_the_mark() {
    let mut rig = Rig::with(CoalesceLayer::new().finish_abandoned(true));
    drop(rig.in_flight());
    drop(rig.call());
    rig.grant(100..=100);
    let b = rig.call();
    rig.grant(50..=50);
    assert_eq!(error(b).kind(), ErrorKind::Regressed);
    assert_eq!(rig.stats().abandoned_requests, 1);
}

#[test]
fn abandoned_request_runs_on_only_while_a_handle_or_future_remains() {
    for collect in [false, true] {
        let mut rig = Rig::with(CoalesceLayer::new().finish_abandoned(true));
        let kept = rig.call();
        rig.grant(1..=1);
        drop(rig.in_flight());
        let Rig { clock, upstream, mut worker } = rig;
        drop(clock);
        worker.run();
        assert_eq!(upstream.in_flight(), Some(1));

        if collect {
            assert_eq!(value(kept), 1);
        } else {
            drop(kept);
        }
        worker.run();
        assert!(worker.finished && upstream.is_dropped());
        assert_eq!(upstream.in_flight(), None);
    }
}

#[test]
fn cancellation_that_changes_nothing_for_the_worker_does_not_wake_it() {
    let mut rig = Rig::new();
    let call = rig.call();
    rig.grant(1..=1);
    drop(call);
    assert!(!rig.worker.is_woken());
}
