//! The stores and their examples, against servers on loopback that each test starts for itself.

#![cfg(unix)]

mod checks;
mod servers;
#[allow(dead_code, unused_imports, reason = "the tests of the examples use the rest")]
#[path = "../examples/support/mod.rs"]
mod support;

mod etcd;
mod examples;
mod hybrid;
mod operations;
mod postgres;
mod recipes;
mod redis;
mod rewind;
mod tenants;
mod timelock;
#[cfg(feature = "tls")]
mod tls;
mod urls;
