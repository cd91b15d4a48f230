//! The stores and their examples, against servers on loopback that each test starts for itself.

#![cfg(unix)]

#[path = "../common/mod.rs"]
mod common;

mod etcd;
mod examples;
mod fixtures;
mod hybrid;
mod operations;
mod other_clients;
mod paused;
mod postgres;
mod recipes;
mod reconnects;
mod redis;
mod rewind;
mod tenants;
mod timelock;
#[cfg(feature = "tls")]
mod tls;
mod urls;
