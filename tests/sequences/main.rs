//! `Sequences`, over upstreams in memory.

mod support;

mod abandoned;
mod composition;
mod eviction;
mod memory;
mod opening;
mod reentrancy;
mod snapshot;
mod threads;
