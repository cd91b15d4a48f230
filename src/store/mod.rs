//! Ready-made upstreams: Redis, PostgreSQL, etcd and TimeLock, each behind the feature of its name.
//!
//! ```
//! # #[cfg(feature = "redis")] {
//! use tower::Layer;
//! use tower_coalesce::{CoalesceLayer, store};
//!
//! let redis = store::Redis::new("redis://:secret@cache.example/3", "timestamps")?;
//! let clock = CoalesceLayer::new().close_on_regression(true).layer(redis);
//! # }
//! # Ok::<_, tower_coalesce::store::Error>(())
//! ```
//!
//! A store is a `Service<Count, Response = Range<T>>`. It is built without a runtime, connects on
//! first use, and is always ready. Clones share their connections. Its requests need a Tokio
//! runtime with I/O and timers. Values are only as safe as the server's counter: each store says
//! what that takes.
//!
//! # Failures
//!
//! An attempt has one `timeout`, connecting included. A failure that may pass, such as a refused
//! connection or an election, is tried again on the next node until `retry_for` is over, with a
//! jittered pause of at most 250 ms after each round of the nodes. That is safe: if the failed
//! attempt took a range, the range is a gap. A failure that cannot pass, such as a wrong password
//! or an untrusted certificate, is returned at once. So a store needs no `timeout` or `retry` layer.
//!
//! # Cancel safety
//!
//! A request may be dropped at any point. Its connection is then given up, and the next request
//! starts at the next node, so callers with a short deadline leave a hung node behind too. If
//! their deadline is shorter than it takes to connect, turn on
//! [`finish_abandoned`](crate::CoalesceLayer::finish_abandoned).
//!
//! # TLS
//!
//! The URL decides whether TLS is used. One that demands it needs the feature `tls`, and never
//! falls back to plain text. The server's certificate and name are always verified.

// No one store uses all of the shared parts.
#![cfg_attr(
    not(all(feature = "etcd", feature = "postgres", feature = "redis", feature = "tls")),
    allow(dead_code, unused_imports, unused_macros)
)]

// What the stores share.
mod cluster;
mod error;
mod failover;
#[cfg(any(feature = "etcd", feature = "timelock"))]
mod http;
mod net;
mod pool;
mod service;
#[cfg(test)]
mod tests;
mod url;

#[cfg(feature = "etcd")]
mod etcd;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "timelock")]
mod timelock;

#[cfg(feature = "redis")]
pub use self::redis::Redis;
pub use error::Error;
#[cfg(feature = "etcd")]
pub use etcd::Etcd;
#[cfg(feature = "tls")]
pub use net::tls::Tls;
#[cfg(feature = "postgres")]
pub use postgres::Postgres;
pub use service::ResponseFuture;
#[cfg(feature = "timelock")]
pub use timelock::TimeLock;
