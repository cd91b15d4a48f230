//! `Sequences`, over upstreams in memory.

#![cfg(all(feature = "sequences", feature = "tokio"))]

mod support;

mod composition;
mod eviction;
mod memory;
mod opening;
mod reentrancy;
mod threads;
