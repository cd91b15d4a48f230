//! Tracing and metrics. It takes plain data, and a panic in a subscriber or recorder stops here.
//!
//! Without its feature, each half is a stub that compiles to nothing.

#[cfg_attr(not(feature = "metrics"), path = "no_metrics.rs")]
mod metrics;
#[cfg_attr(not(feature = "tracing"), path = "no_tracing.rs")]
mod tracing;

pub(crate) use self::metrics::{Metrics, Timer};
pub(crate) use self::tracing::{CallerSpan, CallerSpans, RequestSpan, Tracer};

/// A coalescer's counters, and whether it counts as closed.
type Reading = (crate::Stats, bool);

/// How a call or a request ended.
#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Ok,
    Error,
    Cancelled,
}
