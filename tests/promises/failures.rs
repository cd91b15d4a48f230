//! Promise 9: a failure affects one batch, and its callers get the original cause.

use std::error::Error as _;
use std::panic::panic_any;

use futures::executor::block_on;
use futures::future::join;
use tokio_test::{assert_pending, assert_ready_err, assert_ready_ok, task};
use tower::{BoxError, Service, service_fn};
use tower_coalesce::{CoalesceLayer, Error, ErrorKind, Range};

use crate::support::*;

#[test]
fn upstream_error_reaches_its_whole_batch_and_nobody_else() {
    let mut rig = Rig::new();
    let batch: [_; 3] = rig.calls();
    rig.run();
    let fourth = rig.call();
    rig.upstream.fail(Outage(7));
    rig.grant(1..=1);

    for error in batch.map(error) {
        assert_eq!(error.kind(), ErrorKind::Upstream);
        assert_eq!(error.source().unwrap().downcast_ref(), Some(&Outage(7)));
        assert_eq!(error.find(), Some(&Outage(7)));
        assert!(error.find::<std::io::Error>().is_none());
        assert_eq!(error_chain(&error), "upstream request failed: outage 7");
        assert!(format!("{error:?}").contains("Outage(7)"));
    }
    assert_eq!(value(fourth), 1);
    assert_eq!((rig.stats().requests, rig.stats().failed_requests), (2, 1));
}

#[test]
fn panic_in_the_future_fails_only_its_batch() {
    let mut rig = Rig::new();
    let a = rig.in_flight();
    let b = rig.call();
    rig.upstream.inject(Fault::PanicInFuture);
    rig.grant(1..=1);

    let error = error(a);
    assert_eq!(error.kind(), ErrorKind::Panicked);
    assert_eq!(
        error_chain(&error),
        "upstream request panicked: panicked with: injected PanicInFuture"
    );
    assert_eq!(value(b), 1);
    assert_eq!(rig.stats().failed_requests, 1);
}

#[test]
fn panic_in_dropping_a_finished_request_is_contained() {
    let mut rig = Rig::new();
    let a = rig.in_flight();
    rig.upstream.inject(Fault::PanicInFutureDrop);
    rig.grant(1..=1);
    assert_eq!(value(a), 1);
}

#[test]
fn panic_in_dropping_an_abandoned_request_is_contained() {
    let mut rig = Rig::new();
    rig.upstream.inject(Fault::PanicInFutureDrop);
    drop(rig.in_flight());
    let b = rig.call();
    rig.grant(2..=2);
    assert_eq!(value(b), 2);
    assert_eq!(rig.upstream.counts(), [1, 1]);
}

#[test]
fn panic_in_dropping_the_upstream_is_contained() {
    let Rig { clock, upstream, mut worker } = Rig::new();
    upstream.inject(Fault::PanicInServiceDrop);
    drop(clock);
    worker.run();
    assert!(worker.finished && upstream.is_dropped());
}

/// Closes a coalescer that has a queued caller, a ready handle and parked handles. Returns what
/// they and later callers get.
fn errors_after(close: impl FnOnce(&Script, Driver)) -> Vec<Error> {
    let mut rig = Rig::queueing(1);
    let mut ready = rig.handle();
    assert_ready_ok!(ready.poll_ready());
    rig.upstream.set_ready(false);
    let queued = rig.in_flight();
    let parked = [(); 20].map(|()| rig.parked());

    close(&rig.upstream, rig.worker);

    assert!(rig.upstream.is_dropped());
    let mut errors = vec![error(queued), assert_ready_err!(ready.poll_ready())];
    for mut handle in parked {
        assert!(handle.task.is_woken());
        errors.push(assert_ready_err!(handle.poll_ready()));
    }
    errors.push(assert_ready_err!(task::spawn(rig.clock.fresh()).poll()));
    let mut late = task::spawn(rig.clock.call(()));
    errors.push(assert_ready_err!(late.poll()));
    assert_pending!(late.poll());
    assert!(errors.iter().all(|error| error.kind() == ErrorKind::Closed));
    errors
}

fn errors_after_fault(fault: Fault) -> Vec<Error> {
    errors_after(|upstream, mut worker| {
        upstream.inject(fault);
        upstream.set_ready(true);
        worker.run();
        assert!(worker.finished);
    })
}

#[test]
fn error_in_poll_ready_closes_the_layer() {
    for error in errors_after_fault(Fault::ErrorInPollReady) {
        assert_eq!(error.find(), Some(&Outage(0)));
        assert_eq!(error_chain(&error), "coalescer is closed: outage 0");
    }
}

#[test]
fn panic_in_poll_ready_or_call_closes_the_layer_and_says_so() {
    for fault in [Fault::PanicInPollReady, Fault::PanicInCall] {
        for error in errors_after_fault(fault) {
            assert_eq!(error.to_string(), "coalescer is closed because its upstream panicked");
            assert!(error_chain(&error).ends_with(&format!("injected {fault:?}")));
        }
    }
}

#[test]
fn dropping_the_worker_closes_the_layer() {
    for error in errors_after(|_, worker| drop(worker)) {
        assert_eq!(error_chain(&error), "coalescer is closed: the worker was dropped");
    }
}

#[test]
fn closing_spares_answers_already_given_and_drops_the_request() {
    let mut rig = Rig::new();
    let answered = rig.call();
    rig.grant(1..=1);
    let in_flight = rig.in_flight();
    rig.upstream.inject(Fault::PanicInFutureDrop);
    drop(rig.worker);
    assert_eq!(value(answered), 1);
    assert_eq!(error(in_flight).kind(), ErrorKind::Closed);
    assert_eq!(rig.upstream.in_flight(), None);
}

/// Panics when dropped.
#[derive(Debug)]
struct Grenade;

impl Drop for Grenade {
    fn drop(&mut self) {
        panic!("grenade");
    }
}

impl std::fmt::Display for Grenade {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("grenade")
    }
}

impl std::error::Error for Grenade {}

fn lone_error<E: Into<BoxError>>(reply: fn() -> Result<Range<u64>, E>) -> Error {
    let (clock, worker) = CoalesceLayer::new().pair(service_fn(|_| async move { reply() }));
    block_on(join(async move { clock.fresh().await }, worker)).0.unwrap_err()
}

#[test]
fn panic_whose_payload_panics_when_dropped_is_contained() {
    let error = lone_error::<BoxError>(|| panic_any(Grenade));
    assert!(error_chain(&error).ends_with("a payload that is not text"));
}

#[test]
fn panic_in_converting_the_error_fails_the_batch() {
    struct Unconvertible;
    impl From<Unconvertible> for BoxError {
        fn from(_: Unconvertible) -> Self {
            panic!("no conversion")
        }
    }
    assert!(
        error_chain(&lone_error(|| Err(Unconvertible))).ends_with("panicked with: no conversion")
    );
}

#[test]
fn panic_in_dropping_an_error_that_nobody_wanted_is_contained() {
    let mut rig = Rig::with(CoalesceLayer::new().finish_abandoned(true));
    drop(rig.in_flight());
    rig.upstream.fail(Grenade);
    let b = rig.call();
    rig.grant(1..=1);
    assert_eq!(value(b), 1);
}
