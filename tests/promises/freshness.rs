//! Promises 1, 2 and 6: values are fresh, unique and ordered, and never go backwards.

use tokio_test::assert_pending;
use tower::{Service, service_fn};
use tower_coalesce::{CoalesceLayer, ErrorKind, Range};

use crate::support::*;

#[test]
fn late_caller_does_not_join_a_request_that_was_sent() {
    let mut rig = Rig::new();
    let a = rig.in_flight();
    rig.upstream.grant(10..=10);
    // Another client takes 11.
    let mut b = rig.call();
    rig.run();
    assert_pending!(b.poll());
    rig.grant(12..=12);
    assert_eq!((value(a), value(b)), (10, 12));
}

#[test]
fn late_caller_does_not_inherit_the_position_of_a_cancelled_one() {
    for finish_abandoned in [false, true] {
        let mut rig = Rig::with(CoalesceLayer::new().finish_abandoned(finish_abandoned));
        let a = rig.in_flight();
        rig.upstream.grant(10..=10);
        drop(a);
        let b = rig.call();
        rig.grant(12..=12);
        assert_eq!(value(b), 12);
        assert_eq!(rig.upstream.counts(), [1, 1]);
    }
}

#[test]
fn late_caller_gets_nothing_from_an_oversized_reply() {
    let mut rig = Rig::new();
    let a = rig.in_flight();
    let b = rig.call();
    rig.grant(1..=10);
    rig.grant(12..=12);
    assert_eq!((value(a), value(b)), (1, 12));
}

#[test]
fn reply_to_an_abandoned_request_serves_no_later_caller() {
    let mut rig = Rig::with(CoalesceLayer::new().finish_abandoned(true));
    drop(rig.in_flight());
    rig.grant(10..=10);
    let b = rig.call();
    rig.grant(12..=12);
    assert_eq!(value(b), 12);
    assert_eq!(rig.stats().discarded_values, 1);
}

#[test]
fn calls_on_one_handle_increase_whatever_the_order_of_polling() {
    let mut rig = Rig::new();
    let futures = [(); 3].map(|()| rig.clock.call(()));
    let reversed: Vec<_> = futures.into_iter().rev().map(waiting).collect();
    rig.grant(1..=3);
    assert_eq!(reversed.into_iter().map(value).collect::<Vec<_>>(), [3, 2, 1]);
}

#[test]
fn backward_reply_fails_only_its_batch_if_the_layer_is_to_stay_open() {
    for backward in [50, 100] {
        let mut rig = Rig::staying_open();
        let a = rig.call();
        rig.grant(100..=100);
        let b = rig.call();
        rig.grant(backward..=backward);
        let c = rig.call();
        rig.grant(101..=101);

        let error = error(b);
        assert_eq!(error.kind(), ErrorKind::Regressed);
        assert_eq!(
            error_chain(&error),
            format!("upstream went backwards: it granted {backward} after 100")
        );
        assert_eq!((value(a), value(c)), (100, 101));
        let stats = rig.stats();
        assert_eq!((stats.regressions, stats.failed_requests, stats.discarded_values), (1, 0, 1));
    }
}

#[test]
fn mark_is_the_end_of_the_last_accepted_reply_used_or_not() {
    let mut rig = Rig::staying_open();
    let _a = rig.call();
    rig.grant(1..=100);
    for refused in [50..=50, 51..=51, 100..=200] {
        let call = rig.call();
        rig.grant(refused);
        assert_eq!(error(call).kind(), ErrorKind::Regressed);
    }
    let b = rig.call();
    rig.grant(101..=101);
    assert_eq!(value(b), 101);
}

#[test]
fn regression_names_values_and_not_their_ordinals() {
    let upstream = service_fn(|count| async move { Range::starting_at(-5_i64, count) });
    let (ids, worker) = CoalesceLayer::new().pair(upstream);
    let calls = async move { (ids.fresh().await, ids.fresh().await) };
    let ((first, second), ()) = futures::executor::block_on(futures::future::join(calls, worker));
    assert_eq!(first.unwrap(), -5);
    assert!(second.unwrap_err().to_string().ends_with("granted -5 after -5"));
}

#[test]
fn allow_unordered_accepts_a_lower_reply() {
    let mut rig = Rig::with(CoalesceLayer::new().allow_unordered(true));
    let a = rig.call();
    rig.grant(100..=100);
    let b = rig.call();
    rig.grant(50..=50);
    assert_eq!((value(a), value(b)), (100, 50));
}

#[test]
fn ordinals_are_usable_from_zero_to_the_maximum_without_wrapping() {
    let mut rig = Rig::new();
    let zero = rig.call();
    rig.grant(0..=0);
    let [a, b, c] = rig.calls();
    rig.grant(u64::MAX - 1..=u64::MAX);
    rig.grant(0..=0);
    assert_eq!([zero, a, b].map(value), [0, u64::MAX - 1, u64::MAX]);
    assert_eq!(error(c).kind(), ErrorKind::Regressed);
}

#[test]
fn completed_future_never_yields_again() {
    let mut rig = Rig::new();
    let mut a = rig.call();
    rig.grant(1..=1);
    assert!(a.poll().is_ready());
    // B now has the storage that was A's.
    let b = rig.call();
    rig.grant(2..=2);
    assert_pending!(a.poll());
    drop(a);
    assert_eq!(value(b), 2);
}
