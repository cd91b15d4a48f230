//! Stands in for `trace.rs` without the `tracing` feature, and compiles to nothing.

use crate::error::Panic;
use crate::queue::Answer;
use crate::shared::Shared;
use crate::{Count, Error};

#[derive(Default)]
pub(crate) struct Origin;

impl Origin {
    pub(crate) fn current() -> Self {
        Self
    }
}

#[derive(Default)]
pub(crate) struct RequestSpan(());

impl RequestSpan {
    pub(crate) fn begin(&mut self, _: Count, _: &Shared) {}

    pub(crate) fn in_scope<R>(&self, f: impl FnOnce() -> R) -> R {
        f()
    }

    pub(crate) fn end(&mut self, _: &Answer) {}

    pub(crate) fn end_without_reply(&mut self) {}
}

pub(crate) fn closed(_: &Error) {}

pub(crate) fn panicked_in_drop(_: Panic) {}
