//! The stores that come with the crate, one in each module.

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
