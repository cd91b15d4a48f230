//! Promise 11: what happens after the handles or the worker are dropped.

use futures::FutureExt;
use tokio_test::assert_ready;
use tower::Service;
use tower_coalesce::CoalesceLayer;

use crate::support::*;

#[test]
fn outstanding_futures_are_answered_and_then_the_upstream_is_dropped() {
    let mut rig = Rig::new();
    let a = rig.in_flight();
    let b = rig.call();
    let Rig { clock, upstream, mut worker } = rig;
    drop(clock);
    for reply in [1..=1, 2..=2] {
        worker.run();
        assert!(!upstream.is_dropped());
        upstream.grant(reply);
    }
    worker.run();
    assert!(worker.finished && upstream.is_dropped());
    assert_eq!([a, b].map(value), [1, 2]);
}

#[test]
fn range_handle_keeps_the_coalescer_alive() {
    let Rig { clock, upstream, mut worker } = Rig::new();
    let ranges = clock.ranges();
    drop(clock);
    worker.run();
    assert!(!worker.finished);
    drop(ranges);
    worker.run();
    assert!(worker.finished && upstream.is_dropped());
}

#[test]
fn worker_stops_waiting_for_readiness_when_the_last_future_is_dropped() {
    let mut rig = Rig::new();
    rig.upstream.set_ready(false);
    let call = rig.in_flight();
    drop(rig.clock);
    rig.worker.run();
    drop(call);
    rig.worker.run();
    assert!(rig.worker.finished);
}

#[test]
fn finished_worker_can_be_polled_again() {
    let Rig { clock, mut worker, .. } = Rig::new();
    drop(clock);
    worker.run();
    worker.turn();
    assert!(worker.finished);
}

#[test]
fn closed_worker_stays_finished_and_its_handles_do_not_keep_its_task() {
    let (upstream, service) = Script::new();
    let (mut clock, mut worker) = CoalesceLayer::new().pair(service);
    upstream.inject(Fault::ErrorInPollReady);
    let _call = clock.call(());
    for _ in 0..2 {
        let task = Probe::default();
        assert_ready!(task.enter(|cx| worker.poll_unpin(cx)));
        assert!(!task.is_held());
    }
}

#[test]
fn range_handle_reports_on_the_same_coalescer() {
    let rig = Rig::new();
    let (ranges, _call) = (rig.clock.ranges(), rig.call());
    assert_eq!((ranges.stats().queued, ranges.is_closed()), (1, false));
    drop(rig.worker);
    assert!(ranges.is_closed());
}
