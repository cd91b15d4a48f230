//! The SQLite store, on files that each test makes for itself.

#[path = "../common/mod.rs"]
mod common;

#[cfg(target_os = "linux")]
mod application;
#[cfg(target_os = "linux")]
mod client;
mod counters;
#[cfg(target_os = "linux")]
mod disks;
mod files;
mod locks;
mod paths;
#[cfg(target_os = "linux")]
mod places;
#[cfg(target_os = "linux")]
mod processes;
#[cfg(unix)]
mod replaced;
mod support;
mod upgrade;
