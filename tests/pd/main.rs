//! `store::Pd` against a stand-in, which does on cue what real members do. `tests/pd_cluster` has
//! real ones.

#[cfg(feature = "tls")]
#[path = "../stores/servers/certificates.rs"]
#[allow(dead_code)]
mod certificates;
#[path = "../examples/support/mod.rs"]
#[allow(dead_code, unused_imports)]
mod support;

mod calls;
mod stand_in;

mod discovery;
mod operations;
mod replies;
mod stream;
#[cfg(feature = "tls")]
mod tls;
