//! `store::Pd` against three real members, from the `pd-server` on the `PATH`. It takes minutes, and
//! runs only when it is named:
//!
//! ```text
//! cargo test --all-features --test pd_cluster -- --nocapture
//! ```

#[path = "../pd/calls.rs"]
mod calls;
#[path = "../stores/servers/certificates.rs"]
#[allow(dead_code)]
mod certificates;
#[path = "../pd/stand_in/messages.rs"]
#[allow(dead_code)]
mod messages;
#[path = "../examples/support/mod.rs"]
#[allow(dead_code, unused_imports)]
mod support;

mod cluster;

mod failover;
mod setups;
