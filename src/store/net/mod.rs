//! Sockets, with and without TLS.

mod address;
mod stream;
#[cfg_attr(not(feature = "tls"), path = "tls_off.rs")]
pub(super) mod tls;

pub(super) use address::Address;
pub(super) use stream::Stream;
