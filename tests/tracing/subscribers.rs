//! No subscriber can harm a caller.

use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex};

use tokio_test::{assert_pending, assert_ready_err, task};
use tower::{Service, ServiceExt, service_fn};
use tower_coalesce::{CoalesceLayer, ErrorKind, Range};
use tracing::span::Id;
use tracing::{Event, Subscriber, info_span};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use crate::subscribe;

/// A subscriber that panics at every event.
struct Fragile;

impl<S: Subscriber> Layer<S> for Fragile {
    fn on_event(&self, _: &Event<'_>, _: Context<'_, S>) {
        resume_unwind(Box::new("the subscriber broke"));
    }
}

#[test]
fn subscriber_that_panics_as_the_layer_closes_loses_no_wake_up() {
    let _default = subscribe(Fragile);
    let (mut clock, worker) = CoalesceLayer::new()
        .max_queued(NonZeroUsize::MIN)
        .pair(service_fn(|count| async move { Range::starting_at(1_u64, count) }));
    let mut queued = task::spawn(clock.call(()));
    let mut parked = task::spawn(clock.oneshot(()));
    assert_pending!(queued.poll());
    assert_pending!(parked.poll());

    let _ = catch_unwind(AssertUnwindSafe(|| drop(worker)));
    assert!(queued.is_woken() && parked.is_woken());
    assert_eq!(assert_ready_err!(queued.poll()).kind(), ErrorKind::Closed);
    assert_eq!(assert_ready_err!(parked.poll()).kind(), ErrorKind::Closed);
}

/// At the first link, drops the callers and their spans, as another thread might.
#[derive(Clone, Default)]
struct Racer {
    callers: Arc<Mutex<Option<Box<dyn Send>>>>,
    /// For each link, whether its span was still open.
    links: Arc<Mutex<Vec<bool>>>,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Racer {
    fn on_follows_from(&self, _: &Id, cause: &Id, cx: Context<'_, S>) {
        drop(self.callers.lock().unwrap().take());
        self.links.lock().unwrap().push(cx.span(cause).is_some());
    }
}

/// `tracing-opentelemetry` before 0.32.1 panics at a link to a closed span.
#[test]
fn spans_stay_open_while_their_request_is_linked_to_them() {
    let racer = Racer::default();
    let _default = subscribe(racer.clone());
    let (mut clock, worker) = CoalesceLayer::new()
        .pair(service_fn(|count| async move { Range::starting_at(1_u64, count) }));
    let callers =
        [info_span!("a"), info_span!("b")].map(|span| (span.in_scope(|| clock.call(())), span));
    *racer.callers.lock().unwrap() = Some(Box::new(callers));
    assert_pending!(task::spawn(worker).poll());
    assert_eq!(*racer.links.lock().unwrap(), [true, true]);
}

#[test]
fn subscriber_that_panics_at_a_failed_request_loses_no_wake_up() {
    let _default = subscribe(Fragile);
    let down = service_fn(|_| async { Err::<Range<u64>, _>("down") });
    let (mut clock, worker) = CoalesceLayer::new().pair(down);
    let (mut call, mut worker) = (task::spawn(clock.call(())), task::spawn(worker));
    assert_pending!(call.poll());

    // An executor drops a task that has panicked.
    let _ = catch_unwind(AssertUnwindSafe(move || worker.poll()));
    assert!(call.is_woken());
    assert_eq!(assert_ready_err!(call.poll()).kind(), ErrorKind::Upstream);
}
