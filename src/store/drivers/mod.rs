//! The built-in stores. Each store has its own module.

pub(super) mod adapter;
#[cfg(feature = "etcd")]
pub(super) mod etcd;
pub(super) mod memory;
#[cfg(feature = "pd")]
pub(super) mod pd;
#[cfg(feature = "postgres")]
pub(super) mod postgres;
#[cfg(feature = "redis")]
pub(super) mod redis;
#[cfg(feature = "sqlite")]
pub(super) mod sqlite;
#[cfg(feature = "timelock")]
pub(super) mod timelock;
