//! The shortest program gets unique, fresh values, or an error that says what to change.
//!
//! The clients have default settings and never call `check`, unless a cell says otherwise. Each test
//! is a table of cells, and each cell starts its own servers on loopback. To run only some cells,
//! set `CELLS` to a part of their names.

#![cfg(unix)]

#[path = "../common/mod.rs"]
mod common;

mod client;
mod etcd;
mod hazard;
mod postgres;
mod redis;
mod table;
