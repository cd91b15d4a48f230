//! `store::Pd` against a simulated cluster that each test controls. `tests/pd_cluster` uses real
//! servers.

#[path = "../common/mod.rs"]
mod common;
mod stand_in;

mod discovery;
mod operations;
mod replies;
mod stream;
#[cfg(feature = "tls")]
mod tls;
