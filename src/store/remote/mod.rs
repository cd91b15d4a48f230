//! What the stores that have a server share: connections, TLS and URLs.

#[cfg(any(feature = "etcd", feature = "pd", feature = "timelock"))]
pub(super) mod base;
pub(super) mod discovery;
#[cfg(any(feature = "etcd", feature = "timelock"))]
pub(super) mod http;
pub(super) mod net;
pub(super) mod url;
