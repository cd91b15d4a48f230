//! The examples, against real servers on loopback that each test starts for itself.

#[allow(dead_code, unused_imports, reason = "the tests of the stores use the rest")]
mod support;

#[cfg(unix)]
#[allow(dead_code, reason = "the tests of the stores use the rest")]
#[path = "../stores/servers"]
mod servers {
    pub mod etcd;
    pub mod postgres;
    pub mod redis;
}
#[cfg(unix)]
#[allow(dead_code, reason = "the tests of the stores use the rest")]
#[path = "../stores/checks.rs"]
mod checks;

mod axum_service;
#[cfg(unix)]
mod axum_stores;
mod axum_tenants;
#[cfg(unix)]
mod counter;
mod timelock_command;
mod timelock_oracle;
