//! The SQLite store, on files that each test makes for itself.

#[path = "../common/mod.rs"]
mod common;

mod counters;
#[cfg(target_os = "linux")]
mod disks;
mod files;
mod locks;
mod paths;
#[cfg(target_os = "linux")]
mod processes;
#[cfg(unix)]
mod replaced;
mod support;
