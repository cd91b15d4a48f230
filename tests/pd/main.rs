//! `store::Pd` against a stand-in, which does on cue what real members do. `tests/pd_cluster` has
//! real ones.

#[path = "../common/mod.rs"]
mod common;
mod stand_in;

mod discovery;
mod operations;
mod replies;
mod stream;
#[cfg(feature = "tls")]
mod tls;
