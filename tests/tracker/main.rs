//! `Tracker` and `Held`.

#![cfg(feature = "store")]

mod horizon;
mod memory;
mod model;
#[path = "../../examples/mvcc.rs"]
mod mvcc;
#[allow(dead_code, unused_imports, reason = "these tests use only a part")]
#[path = "../promises/support/mod.rs"]
mod support;
mod threads;

/// The example checks its own audits, and that the collector leaves one version of each account.
#[test]
fn mvcc_example_runs() {
    mvcc::main().unwrap();
}
