//! The examples, against real servers on loopback that each test starts for itself.

#[allow(dead_code, unused_imports, reason = "the tests of the stores use the rest")]
mod support;

mod axum_service;
mod timelock_command;
mod timelock_oracle;
