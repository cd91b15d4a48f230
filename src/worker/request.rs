//! A request's future and its telemetry. Every panic in the future is caught.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Instant;

use pin_project::pin_project;

use crate::error::{BoxError, Error};
use crate::queue::Answer;
use crate::telemetry::{Metrics, Outcome, RequestSpan, Timer, Tracer};
use crate::util::unwind::contain;
use crate::value::{Grant, Ordinal, Range};

/// The storage for one request. It is reused for later requests.
#[pin_project]
pub(super) struct Request<F> {
    /// `Some` while in flight.
    #[pin]
    pub(super) future: Option<F>,
    pub(super) span: RequestSpan,
    pub(super) timer: Timer,
    /// When the request was sent, if its callers are candidates for regrouping.
    pub(super) sent: Option<Instant>,
}

impl<F> Request<F> {
    pub(super) fn new() -> Pin<Box<Self>> {
        let (span, timer) = Default::default();
        Box::pin(Self { future: None, span, timer, sent: None })
    }

    /// Drops the future. The span stays open, to record the result of checking the reply.
    pub(super) fn stop(self: Pin<&mut Self>, outcome: Outcome, metrics: &Metrics, tracer: &Tracer) {
        let mut this = self.project();
        // The assignment takes effect even if dropping the old value panics.
        this.span.in_scope(|| contain_drop(tracer, || this.future.set(None)));
        metrics.request_ended(this.timer, outcome);
    }

    pub(super) fn poll<T, E>(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Answer>
    where
        F: Future<Output = Result<Range<T>, E>>,
        T: Ordinal,
        E: Into<BoxError>,
    {
        let this = self.project();
        let Some(future) = this.future.as_pin_mut() else { return Poll::Pending };
        let poll = || future.poll(cx).map_ok(Grant::of).map_err(Error::upstream);
        let polled = this.span.in_scope(|| contain(poll));
        polled.unwrap_or_else(|panic| Poll::Ready(Err(Error::panicked(panic))))
    }
}

/// Runs the upstream's destructors. A panic in them is logged, and fails no call.
pub(super) fn contain_drop(tracer: &Tracer, f: impl FnOnce()) {
    contain(f).unwrap_or_else(|panic| tracer.panicked_in_drop(panic));
}
