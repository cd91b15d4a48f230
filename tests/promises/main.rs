//! The promises of the crate's documentation, one module a topic.

mod support;

mod backpressure;
mod batching;
mod cancellation;
mod composition;
mod failures;
mod freshness;
mod growth;
mod lifecycle;
mod memory;
mod model;
mod reentrancy;
mod runtimes;
mod types;
mod values;
mod wakers;
