//! The examples, against real servers on loopback that each test starts for itself.

mod support;

mod axum_service;
mod etcd_store;
mod postgres_store;
mod redis_store;
mod timelock_command;
mod timelock_oracle;
mod timelock_transport;
