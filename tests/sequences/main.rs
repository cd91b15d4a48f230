//! `Sequences`, over upstreams in memory.

mod support;

mod composition;
mod eviction;
mod memory;
mod opening;
mod reentrancy;
mod threads;
