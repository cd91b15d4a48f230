//! Stores that are written outside the crate: `Any::from_driver`, and the MySQL example.

#![cfg(unix)]

#[path = "../common/mod.rs"]
mod common;
#[path = "../../examples/mysql/driver/mod.rs"]
mod driver;

mod defaults;
mod mariadb;
mod misbehaving;
mod mysql;
mod overload;
mod verification;
