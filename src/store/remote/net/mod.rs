//! Sockets, with and without TLS.

mod address;
mod stream;
#[cfg_attr(not(feature = "tls"), path = "tls_off.rs")]
pub(crate) mod tls;

pub(crate) use address::Address;
pub(crate) use stream::{FatalError, Stream};
