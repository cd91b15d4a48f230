//! The guard against a store that was rewound: `close_on_regression`, `observe` and `latest`.

use std::cell::Cell;
use std::error::Error as _;
use std::rc::Rc;

use futures::FutureExt;
use tokio_test::{assert_ready_err, task};
use tower::{Service, service_fn};
use tower_coalesce::{CoalesceLayer, Error, ErrorKind, Range};

use crate::support::*;

/// What a lone call gets if the upstream grants it `value`.
#[track_caller]
fn granted(rig: &mut Rig, value: u64) -> Result<u64, ErrorKind> {
    let call = rig.call();
    rig.grant(value..=value);
    answer(call).map_err(|error| error.kind())
}

#[track_caller]
fn assert_closed_by_regression(error: Error) {
    assert_eq!(error.kind(), ErrorKind::Closed);
    assert!(error.is_regression());
    let advice = ["raise the counter", "`close_on_regression(false)`"];
    assert!(advice.iter().all(|step| error.to_string().contains(step)), "{error}");
    assert!(error.source().unwrap().to_string().starts_with("upstream went backwards"));
}

#[test]
fn regression_fails_its_batch_and_closes_the_layer_for_all_others() {
    let mut rig = Rig::with(CoalesceLayer::new().max_queued(limit(2)));
    let unread = rig.call();
    rig.grant(100..=100);
    let batch: [_; 2] = rig.calls();
    rig.run();
    let queued: [_; 2] = rig.calls();
    let mut parked = rig.parked();
    assert!(!rig.clock.is_closed());

    rig.grant(100..=101);
    assert_eq!(batch.map(|call| error(call).kind()), [ErrorKind::Regressed; 2]);
    queued.map(error).into_iter().for_each(assert_closed_by_regression);
    assert!(parked.task.is_woken());
    assert_closed_by_regression(assert_ready_err!(parked.poll_ready()));
    assert_closed_by_regression(assert_ready_err!(task::spawn(rig.clock.call(())).poll()));
    assert_eq!(value(unread), 100);

    assert!(rig.clock.is_closed() && rig.clock.ranges().is_closed());
    assert!(rig.upstream.is_dropped() && rig.worker.finished);
    assert_eq!((rig.upstream.counts(), rig.stats().regressions), (vec![1, 2], 1));
}

#[test]
fn no_other_request_in_flight_hands_out_a_value_after_a_regression() {
    let mut rig = Rig::several(4, CoalesceLayer::new());
    assert_eq!(granted(&mut rig, 100), Ok(100));
    let [before, regressed, after] = [(); 3].map(|()| rig.in_flight());
    rig.grant_to(2, 50..=50);
    assert_eq!(error(regressed).kind(), ErrorKind::Regressed);
    [before, after].map(error).into_iter().for_each(assert_closed_by_regression);
    assert_eq!((rig.upstream.alive(), rig.stats().in_flight), (vec![], 0));
}

#[test]
fn reply_that_has_arrived_behind_a_regression_is_not_handed_out() {
    let mut rig = Rig::several(4, CoalesceLayer::new());
    rig.clock.observe(100);
    let [regressed, behind] = [(); 2].map(|()| rig.in_flight());
    rig.upstream.grant_to(0, 50..=50);
    rig.upstream.grant_to(1, 101..=101);
    rig.run();
    assert_eq!(error(regressed).kind(), ErrorKind::Regressed);
    assert_closed_by_regression(error(behind));
}

#[test]
fn regression_in_a_request_that_nobody_waits_for_closes_too() {
    let mut rig = Rig::with(CoalesceLayer::new().finish_abandoned(true));
    rig.clock.observe(100);
    drop(rig.in_flight());
    rig.grant(50..=50);
    assert_closed_by_regression(assert_ready_err!(rig.handle().poll_ready()));
}

#[test]
fn regression_in_a_coalescer_beneath_closes_only_a_guarded_one_above() {
    for is_guarded in [true, false] {
        let mut inner = Rig::staying_open();
        inner.clock.observe(100);
        let layer = CoalesceLayer::new().close_on_regression(is_guarded);
        let (mut outer, worker) = layer.pair(inner.clock.ranges());
        let mut worker = task::spawn(worker);
        let refused = waiting(outer.call(()));
        assert!(worker.poll().is_pending());
        let queued = waiting(outer.call(()));
        inner.grant(50..=50);

        assert_eq!(worker.poll().is_ready(), is_guarded);
        assert!(error(refused).is_regression());
        assert_eq!((outer.is_closed(), queued.is_woken()), (is_guarded, is_guarded));
        if is_guarded {
            let error = error(queued);
            assert_eq!((error.kind(), error.is_regression()), (ErrorKind::Closed, true));
        }
    }
}

#[test]
fn error_that_panics_when_asked_for_its_source_fails_only_its_batch() {
    #[derive(Debug)]
    struct Touchy;
    impl std::fmt::Display for Touchy {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("touchy")
        }
    }
    impl std::error::Error for Touchy {
        fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
            std::panic::resume_unwind(Box::new("asked"))
        }
    }

    let mut rig = Rig::new();
    let call = rig.in_flight();
    rig.upstream.fail(Touchy);
    rig.run();
    assert_eq!(error(call).kind(), ErrorKind::Upstream);
    assert_eq!(granted(&mut rig, 1), Ok(1));
}

#[test]
fn other_failures_do_not_close() {
    let mut rig = Rig::new();
    let call = rig.in_flight();
    rig.upstream.fail(Outage(1));
    rig.run();
    assert!(!error(call).is_regression() && !rig.clock.is_closed());
    assert_eq!(granted(&mut rig, 1), Ok(1));
}

#[test]
fn request_sent_after_an_observation_must_be_granted_higher_values() {
    let mut rig = Rig::staying_open();
    let queued = rig.call();
    rig.clock.ranges().observe(100);
    rig.grant(100..=200);
    assert_eq!(error(queued).to_string(), "upstream went backwards: it granted 100 after 100");
    assert!(!rig.clock.is_closed());
    assert_eq!(granted(&mut rig, 101), Ok(101));
}

#[test]
fn request_in_flight_is_checked_against_the_mark_from_when_it_was_sent() {
    let mut rig = Rig::new();
    let out = rig.in_flight();
    rig.clock.observe(100);
    rig.grant(5..=5);
    assert_eq!((value(out), rig.clock.latest()), (5, Some(100)));
    assert_eq!(granted(&mut rig, 6), Err(ErrorKind::Regressed));
}

#[test]
fn observing_a_lower_value_changes_nothing() {
    let mut rig = Rig::new();
    assert_eq!(granted(&mut rig, 100), Ok(100));
    rig.clock.observe(5);
    assert_eq!(rig.clock.latest(), Some(100));
    assert_eq!(granted(&mut rig, 6), Err(ErrorKind::Regressed));
}

#[test]
fn both_ends_of_the_type_can_be_observed() {
    for end in [0, u64::MAX] {
        let mut rig = Rig::new();
        rig.clock.observe(end);
        assert_eq!(rig.clock.latest(), Some(end));
        assert_eq!(granted(&mut rig, end), Err(ErrorKind::Regressed));
    }
}

#[test]
fn with_allow_unordered_only_latest_changes() {
    let mut rig = Rig::with(CoalesceLayer::new().allow_unordered(true));
    rig.clock.observe(100);
    for (value, latest) in [(5, 100), (200, 200), (6, 200)] {
        assert_eq!((granted(&mut rig, value), rig.clock.latest()), (Ok(value), Some(latest)));
    }
}

#[test]
fn latest_is_the_end_of_the_highest_accepted_reply() {
    let mut rig = Rig::staying_open();
    assert_eq!(rig.clock.latest(), None);
    let _calls = [1..=10, 10..=50].map(|reply| {
        let call = rig.call();
        rig.grant(reply);
        call
    });
    assert_eq!([rig.clock.latest(), rig.clock.ranges().latest()], [Some(10); 2]);
}

#[test]
fn health_checks_send_nothing_and_outlive_the_worker() {
    let Rig { clock, upstream, worker } = Rig::new();
    let ranges = clock.ranges();
    clock.observe(7);
    assert_eq!((clock.latest(), clock.is_closed(), ranges.stats().calls), (Some(7), false, 0));
    assert!(!worker.is_woken());

    drop(worker);
    assert_eq!((ranges.latest(), ranges.is_closed()), (Some(7), true));
    assert_eq!((upstream.readiness_polls(), ranges.stats()), (0, clock.stats()));
}

#[test]
fn reply_whose_callers_leave_in_the_turn_that_takes_it_still_raises_the_mark() {
    let leaving = Rc::new(Cell::new(None));
    let mut replies = [5_u64, 9].into_iter();
    let (answer, answered) = futures::channel::oneshot::channel::<()>();
    let (answered, held) = (answered.shared(), leaving.clone());
    let upstream = service_fn(move |count| {
        let (first, answered, held) = (replies.next().unwrap(), answered.clone(), held.clone());
        // The first reply cancels the caller of the second, as another thread might.
        answered.map(move |_| {
            drop(held.take());
            Range::starting_at(first, count)
        })
    });
    let (mut clock, worker) = CoalesceLayer::new().max_in_flight(limit(2)).pair(upstream);
    let mut worker = task::spawn(worker);
    let staying = waiting(clock.call(()));
    assert!(worker.poll().is_pending());
    leaving.set(Some(clock.call(())));
    assert!(worker.poll().is_pending());

    answer.send(()).unwrap();
    assert!(worker.poll().is_pending());
    assert_eq!((value(staying), clock.latest()), (5, Some(9)));
}
