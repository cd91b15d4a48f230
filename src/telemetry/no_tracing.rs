//! Replaces `tracing.rs` when the `tracing` feature is disabled.

use crate::error::Error;
use crate::util::unwind::Panic;
use crate::value::{Count, Grant};

pub(crate) enum CallerSpan {}

impl CallerSpan {
    pub(crate) fn current() -> Option<Self> {
        None
    }
}

#[derive(Default)]
pub(crate) struct CallerSpans(());

impl CallerSpans {
    pub(crate) fn set(&self, _: usize, _: usize, _: CallerSpan) {}

    pub(crate) fn take(&self, _: usize) -> Option<CallerSpan> {
        None
    }
}

#[derive(Default)]
pub(crate) struct RequestSpan(());

impl RequestSpan {
    pub(crate) fn begin(&mut self, _: &Tracer, _: Count, _: Vec<CallerSpan>) {}

    pub(crate) fn in_scope<R>(&self, f: impl FnOnce() -> R) -> R {
        f()
    }

    pub(crate) fn end(&mut self, _: &Result<Option<Grant>, Error>, _: &mut Tracer) {}

    pub(crate) fn end_without_reply(&mut self) {}
}

pub(crate) struct Tracer;

impl Tracer {
    pub(crate) fn new(_: Option<&str>) -> Self {
        Self
    }

    pub(crate) fn closed(&self, _: &Error) {}

    pub(crate) fn panicked_in_drop(&self, _: Panic) {}
}

#[cfg(feature = "store")]
pub(crate) fn warn_of_replica(_: &str) {}
