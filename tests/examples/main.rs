//! The examples, against real servers on loopback that each test starts for itself.

#[path = "../common/mod.rs"]
mod common;

mod axum_service;
#[cfg(unix)]
mod axum_stores;
mod axum_tenants;
mod timelock_command;
mod timelock_oracle;
