//! Tracing and metrics. This module catches every panic in a subscriber or recorder.
//!
//! If a feature is disabled, its module is replaced by no-ops with the same interface.

#[cfg_attr(not(feature = "metrics"), path = "no_metrics.rs")]
mod metrics;
#[cfg_attr(not(feature = "tracing"), path = "no_tracing.rs")]
mod tracing;

pub(crate) use self::metrics::{Metrics, Timer};
#[cfg(feature = "store")]
pub(crate) use self::tracing::warn_of_replica;
pub(crate) use self::tracing::{CallerSpan, CallerSpans, RequestSpan, Tracer};

/// A coalescer's statistics, and whether it counts towards the `closed` gauge.
type Reading = (crate::Stats, bool);

/// How a call or a request ended.
#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Ok,
    Error,
    Cancelled,
}
