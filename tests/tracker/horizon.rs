//! What `hold` and `horizon` return, one step at a time.

use std::fmt::Debug;
use std::future::ready;
use std::panic::UnwindSafe;

use futures::FutureExt;
use tokio_test::{assert_ready_ok, task};
use tower::service_fn;
use tower_coalesce::{CoalesceLayer, ErrorKind, Held, Ordinal, Range, Tracker};

use crate::support::*;

// Checked when this compiles.
const _: () = {
    const fn movable<T: Send + Sync + Unpin + UnwindSafe + Debug + 'static>() {}
    movable::<Tracker>();
    movable::<Held>();

    #[expect(dead_code)]
    fn futures_are_send(tracker: &Tracker) -> impl Send {
        (tracker.hold(), tracker.horizon())
    }
};

fn tracked(rig: Rig) -> (Tracker<u64>, Rig) {
    (Tracker::new(rig.clock.clone()), rig)
}

#[track_caller]
fn hold(tracker: &Tracker<u64>, rig: &mut Rig, value: u64) -> Held<u64> {
    let call = waiting(tracker.hold());
    rig.grant(value..=value);
    answer(call).unwrap()
}

/// A horizon that must not need a request.
#[track_caller]
fn horizon(tracker: &Tracker<u64>) -> u64 {
    tracker.horizon().now_or_never().expect("the horizon waits").unwrap()
}

/// A horizon that must send a request, which is granted `value`.
#[track_caller]
fn fresh_horizon(tracker: &Tracker<u64>, rig: &mut Rig, value: u64) -> u64 {
    let call = waiting(tracker.horizon());
    rig.grant(value..=value);
    answer(call).unwrap()
}

#[test]
fn horizon_is_the_lowest_held_value_and_then_a_fresh_one() {
    let (tracker, mut rig) = tracked(Rig::new());
    let [a, b, c] = [10, 20, 30].map(|value| hold(&tracker.clone(), &mut rig, value));
    assert_eq!([a.value(), horizon(&tracker), rig.stats().calls], [10, 10, 3]);
    assert_eq!(format!("{tracker:?} {a:?}"), "Tracker { .. } Held(10)");
    drop(b);
    assert_eq!(horizon(&tracker), 10);
    drop(a);
    assert_eq!(horizon(&tracker), 30);
    drop(c);
    assert_eq!(fresh_horizon(&tracker, &mut rig, 40), 40);
}

#[test]
fn horizon_does_not_pass_a_value_that_is_granted_but_not_collected() {
    let (tracker, mut rig) = tracked(Rig::new());
    drop(hold(&tracker, &mut rig, 10));
    let slow = waiting(tracker.hold());
    rig.grant(11..=11);
    drop(hold(&tracker, &mut rig, 12));
    assert_eq!(horizon(&tracker), 10);
    let slow = answer(slow).unwrap();
    assert_eq!([slow.value(), horizon(&tracker)], [11, 11]);
}

#[test]
fn hold_that_starts_while_a_horizon_waits_holds_it_back() {
    let (tracker, mut rig) = tracked(Rig::several(2, CoalesceLayer::new()));
    let slow = waiting(tracker.horizon());
    rig.run();
    let call = waiting(tracker.hold());
    rig.run();
    rig.grant_to(1, 5..=5);
    rig.grant_to(0, 6..=6);
    let held = answer(call).unwrap();
    assert_eq!([held.value(), answer(slow).unwrap()], [5, 5]);
}

#[test]
fn first_hold_starts_from_what_the_coalescer_has_seen() {
    let rig = Rig::new();
    rig.clock.observe(100);
    let (tracker, _rig) = tracked(rig);
    let _awaited = waiting(tracker.hold());
    assert_eq!(horizon(&tracker), 100);
}

#[test]
fn before_the_first_value_an_awaited_hold_keeps_the_horizon_at_the_lowest_value() {
    /// Has no value at the ordinal zero.
    #[derive(Clone, Copy, Debug, PartialEq)]
    struct Id(u64);
    impl Ordinal for Id {
        fn to_ordinal(self) -> u64 {
            self.0
        }
        fn from_ordinal(ordinal: u64) -> Option<Self> {
            (ordinal >= 1000).then_some(Self(ordinal))
        }
    }

    fn first_horizon<T: Ordinal>(first: T) -> T {
        let upstream = service_fn(|count| ready(Range::starting_at(first, count)));
        let (clock, worker) = CoalesceLayer::new().pair(upstream);
        let tracker = Tracker::new(clock);
        let (_awaited, mut horizon) = (waiting(tracker.hold()), waiting(tracker.horizon()));
        let mut worker = task::spawn(worker);
        assert!(worker.poll().is_pending());
        assert_ready_ok!(horizon.poll())
    }

    assert_eq!(first_horizon(7_u64), 0);
    assert_eq!(first_horizon(-7_i64), i64::MIN);
    for first in [1000, 1001, 77_777, u64::MAX - 1] {
        assert_eq!(first_horizon(Id(first)), Id(1000));
    }
}

#[test]
fn hold_that_is_unpolled_cancelled_or_failed_leaves_nothing_in_use() {
    let (tracker, mut rig) = tracked(Rig::new());
    let _unpolled = tracker.hold();
    drop(waiting(tracker.hold()));
    let answered = waiting(tracker.hold());
    rig.grant(1..=1);
    drop(answered);
    let mut failed = waiting(tracker.hold());
    rig.run();
    rig.upstream.fail(Outage(1));
    rig.run();
    assert_eq!(tokio_test::assert_ready_err!(failed.poll()).kind(), ErrorKind::Upstream);
    assert_eq!(fresh_horizon(&tracker, &mut rig, 9), 9);
}

#[test]
fn after_a_rewind_only_held_values_give_a_horizon() {
    let (tracker, mut rig) = tracked(Rig::new());
    let held = hold(&tracker, &mut rig, 10);
    let refused = waiting(tracker.hold());
    rig.grant(5..=5);
    assert_eq!(answer(refused).unwrap_err().kind(), ErrorKind::Regressed);
    assert_eq!(horizon(&tracker), 10);
    drop(held);
    assert_eq!(tracker.horizon().now_or_never().unwrap().unwrap_err().kind(), ErrorKind::Closed);
}

#[test]
fn unordered_value_below_the_horizon_is_refused() {
    let (tracker, mut rig) = tracked(Rig::with(CoalesceLayer::new().allow_unordered(true)));
    assert_eq!(fresh_horizon(&tracker, &mut rig, 100), 100);
    let refused = waiting(tracker.hold());
    rig.grant(50..=50);
    assert_eq!(answer(refused).unwrap_err().kind(), ErrorKind::Regressed);
    assert_eq!(fresh_horizon(&tracker, &mut rig, 60), 100);
}

#[test]
fn both_ends_of_the_type_can_be_held() {
    let (tracker, mut rig) = tracked(Rig::new());
    let [lowest, highest] = [0, u64::MAX].map(|value| hold(&tracker, &mut rig, value));
    assert_eq!(horizon(&tracker), 0);
    drop(lowest);
    assert!(horizon(&tracker) >= u64::MAX - 1 && highest.value() == u64::MAX);
}

#[test]
fn guard_outlives_its_tracker_and_does_not_keep_the_coalescer() {
    let (tracker, mut rig) = tracked(Rig::new());
    let held = hold(&tracker, &mut rig, 7);
    drop((tracker, rig.clock));
    rig.worker.run();
    assert!(rig.upstream.is_dropped());
    assert_eq!(held.value(), 7);
}
