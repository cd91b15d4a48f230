//! Promises 3, 4 and 5: one request in flight, no timer, and replies of any size.

use tokio_test::{assert_pending, task};
use tower::Service;
use tower_coalesce::CoalesceLayer;

use crate::support::*;

#[test]
fn lone_call_is_sent_in_the_next_turn_without_being_polled() {
    let mut rig = Rig::new();
    for n in 1..=3 {
        let future = rig.clock.call(());
        assert!(rig.worker.is_woken());
        rig.worker.turn();
        assert_eq!(rig.upstream.in_flight(), Some(1));
        let call = waiting(future);
        rig.upstream.grant(n..=n);
        rig.worker.turn();
        assert_eq!(value(call), n);
    }
}

#[test]
fn fresh_does_nothing_until_polled() {
    let rig = Rig::new();
    let ranges = rig.clock.ranges();
    let (mut one, mut many) = (task::spawn(rig.clock.fresh()), task::spawn(ranges.fresh(count(2))));
    assert_eq!(rig.stats().calls, 0);
    assert_pending!(one.poll());
    assert_pending!(many.poll());
    assert_eq!(rig.stats().calls, 2);
}

#[test]
fn callers_on_separate_clones_share_the_next_request() {
    let mut rig = Rig::new();
    let _first = rig.in_flight();
    let rest: [_; 100] = rig.calls();
    assert!(!rig.worker.is_woken(), "the worker has nothing to do before the reply");
    rig.grant(1..=1);
    assert_eq!(rig.upstream.counts(), [1, 100]);
    rig.grant(2..=101);
    assert!(rest.into_iter().map(value).eq(2..=101));
}

#[test]
fn count_is_taken_once_the_upstream_is_ready() {
    let mut rig = Rig::new();
    rig.upstream.set_ready(false);
    let mut calls: Vec<_> = (0..7).map(|_| rig.in_flight()).collect();
    calls.drain(..2);
    rig.upstream.set_ready(true);
    rig.run();
    assert_eq!(rig.upstream.counts(), [5]);
}

#[test]
fn readiness_is_polled_only_while_somebody_waits() {
    let mut rig = Rig::new();
    assert!(rig.handle().poll_ready().is_ready());
    drop(rig.call());
    rig.run();
    assert_eq!(rig.upstream.readiness_polls(), 0);

    let _call = rig.call();
    rig.grant(1..=1);
    assert_eq!(rig.upstream.readiness_polls(), 1);
}

#[test]
fn callers_left_over_by_a_short_reply_lead_the_next_request() {
    let mut rig = Rig::new();
    let five: [_; 5] = rig.calls();
    rig.run();
    let late = rig.call();
    rig.grant(1..=2);
    rig.grant(11..=14);
    assert_eq!(rig.upstream.counts(), [5, 4]);
    assert_eq!(five.map(value), [1, 2, 11, 12, 13]);
    assert_eq!(value(late), 14);
}

#[test]
fn surplus_of_a_long_reply_is_discarded() {
    let mut rig = Rig::new();
    let five: [_; 5] = rig.calls();
    rig.grant(1..=9);
    assert_eq!(five.map(value), [1, 2, 3, 4, 5]);
    assert_eq!(rig.stats().discarded_values, 4);
}

#[test]
fn max_batch_caps_requests_in_order_of_arrival() {
    let mut rig = Rig::with(CoalesceLayer::new().max_batch(count(4)));
    let ten: [_; 10] = rig.calls();
    for reply in [1..=4, 5..=8, 9..=10] {
        rig.grant(reply);
    }
    assert_eq!(rig.upstream.counts(), [4, 4, 2]);
    assert!(ten.into_iter().map(value).eq(1..=10));
}

#[test]
fn request_is_filled_up_to_the_first_caller_who_does_not_fit() {
    let mut rig = Rig::with(CoalesceLayer::new().max_batch(count(10)));
    let calls = [6, 5, 1, u32::MAX].map(|wants| rig.range(wants));
    for reply in [1..=6, 7..=12, 13..=22] {
        rig.grant(reply);
    }
    assert_eq!(rig.upstream.counts(), [6, 6, 10]);
    assert_eq!(calls.map(values), [1..=6, 7..=11, 12..=12, 13..=22]);
}

#[test]
fn reply_stops_at_the_first_caller_who_does_not_fit_unless_it_is_the_very_first() {
    let mut rig = Rig::new();
    let calls = [2, 5, 1].map(|wants| rig.range(wants));
    for reply in [1..=4, 11..=13, 21..=21] {
        rig.grant(reply);
    }
    assert_eq!(rig.upstream.counts(), [8, 6, 1]);
    assert_eq!(calls.map(values), [1..=2, 11..=13, 21..=21]);
    assert_eq!(rig.stats().discarded_values, 2);
}

#[test]
fn largest_counts_do_not_overflow() {
    let mut rig = Rig::with(CoalesceLayer::new().max_batch(count(u32::MAX)));
    let [a, _b] = [u32::MAX; 2].map(|wants| rig.range(wants));
    rig.grant(1..=u32::MAX.into());
    assert_eq!(values(a), 1..=u32::MAX.into());
    assert_eq!(rig.upstream.counts(), [u32::MAX; 2]);
}

#[test]
fn worker_sends_one_request_a_turn_to_an_upstream_that_is_always_ready() {
    let (mut clock, worker) = CoalesceLayer::new().max_batch(count(1)).pair(Counter::default());
    let _calls = [(); 100].map(|()| clock.call(()));
    let mut worker = task::spawn(worker);
    for turn in 1..100 {
        assert_pending!(worker.poll());
        assert_eq!(clock.stats().requests, turn);
        assert!(worker.is_woken());
    }
}
