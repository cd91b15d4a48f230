//! Replaces `metrics.rs` when the `metrics` feature is disabled.

use super::{Outcome, Reading};
use crate::value::Count;

pub(crate) struct Metrics;

#[derive(Default)]
pub(crate) struct Timer(());

impl Metrics {
    pub(crate) fn new(_: Option<&str>) -> Self {
        Self
    }

    pub(crate) fn is_on(&self) -> bool {
        false
    }

    pub(crate) fn call_started(&self) -> Timer {
        Timer(())
    }

    pub(crate) fn call_ended(&self, _: &Timer, _: Outcome) {}

    pub(crate) fn request_started(&self, _: Count) -> Timer {
        Timer(())
    }

    pub(crate) fn request_ended(&self, _: &Timer, _: Outcome) {}

    pub(crate) fn changed(&self, _: Reading, _: Reading) {}
}
