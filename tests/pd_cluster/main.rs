//! `store::Pd` against three real members, from the `pd-server` on the `PATH`. It takes minutes, and
//! runs only when it is named:
//!
//! ```text
//! cargo test --all-features --test pd_cluster -- --nocapture
//! ```

#[path = "../common/mod.rs"]
mod common;

mod failover;
mod setups;
