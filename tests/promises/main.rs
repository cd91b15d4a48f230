//! The promises of the crate's documentation, one module a topic.

mod support;

mod arrival;
mod backpressure;
mod batching;
mod busy;
mod cancellation;
#[cfg(feature = "store")]
mod check_above;
mod composition;
mod exact;
mod failures;
mod fairness;
mod footprint;
mod freshness;
mod growth;
mod guard;
mod in_flight;
mod lifecycle;
mod memory;
mod model;
mod pacing;
mod placement;
mod reentrancy;
mod regrouping;
mod runtimes;
mod types;
mod values;
mod wakers;
