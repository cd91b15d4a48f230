//! Ready-made upstreams that keep their counter in a database.
//!
//! There are stores for SQLite, Redis, PostgreSQL, etcd, PD and TimeLock, each behind the feature
//! of its name. [`Any`] chooses a store by its URL, [`Memory`] is for tests, and a [`Driver`] adds
//! a store of your own.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), tower::BoxError> {
//! use tower::Layer;
//! use tower_coalesce::{CoalesceLayer, store};
//!
//! let url = "memory:"; // Or "sqlite:counters.db", "redis://cache.example/3", …
//! let clock = CoalesceLayer::new().layer(store::Any::new(url, "commits")?);
//! println!("{}", clock.fresh().await?);
//! # Ok(())
//! # }
//! ```
//!
//! A store is a `Service<Count, Response = Range<T>>` that is always ready. It also has the methods
//! [`check`](Any::check), [`check_above`](Any::check_above), [`current`](Any::current),
//! [`create`](Any::create), [`create_above`](Any::create_above) and [`raise_to`](Any::raise_to). You
//! can build a store without a runtime, because it connects on first use. Clones share their
//! connections.
//!
//! Calling a store requires a Tokio runtime with I/O and timers, even under
//! [`pair`](crate::CoalesceLayer::pair). Connections run on the runtimes that call the store, so
//! keep those runtimes running. A current-thread runtime that is not being driven can delay other
//! callers for a few timeouts.
//!
//! # Verification
//!
//! A store tests its server before the first value, and again while it is in use. If the server could
//! repeat values, requests fail with [`Unsafe`](ErrorKind::Unsafe), and the message says what to
//! change. [`assume_safe`](Any::assume_safe) skips the tests.
//!
//! No client can see that a backup was restored. Call [`check_above`](Any::check_above) at start-up
//! to cover that. The crate's `docs/safety.md` lists the tests, and the other risks that remain.
//!
//! # Hybrid counters
//!
//! A *plain* counter counts 1, 2, 3, and needs a server that loses no writes. A *hybrid* counter
//! follows the server's clock, so it stays unique when writes are lost, but its values have 18 digits.
//!
//! A counter keeps its kind. [`hybrid(true)`](Any::hybrid) converts a plain counter, which cannot be
//! undone. On a Redis that can lose writes, a new counter is hybrid by default. `docs/safety.md` has
//! the details.
//!
//! # Failures
//!
//! A store needs no `timeout` or `retry` layer. Each attempt has a [`timeout`](Any::timeout), which
//! includes the time to connect.
//!
//! A *transient* failure, such as a refused connection or an election, is retried at the next server
//! until [`retry_for`](Any::retry_for) has passed. Each address of each host in the URL counts as a
//! server. After trying every server, the store pauses for a random time of at most 250 ms. Retrying
//! is safe: if the failed attempt took a range, that range becomes a gap.
//!
//! A permanent failure, such as a wrong password, is returned immediately. A bad certificate is
//! returned once every server has presented one.
//!
//! # Cancel safety
//!
//! You can drop a request at any time. Its attempt finishes in the background, so the connection
//! stays usable, and the attempt may still advance the counter.
//!
//! If a server stops answering cancelled requests, new requests start at the next server. Failover
//! therefore works even when your deadline is shorter than `timeout`.
//!
//! # TLS
//!
//! A URL that demands TLS needs the feature `tls`, and never falls back to plain text. The server's
//! certificate and name are then always verified.

// No single store uses all of the shared code.
#![cfg_attr(
    not(all(
        feature = "etcd",
        feature = "pd",
        feature = "postgres",
        feature = "redis",
        feature = "sqlite",
        feature = "tls"
    )),
    allow(dead_code, unused_imports, unused_macros)
)]

mod any;
mod driver;
mod drivers;
mod error;
mod failover;
mod failure;
mod handle;
mod hybrid;
mod pacer;
mod remote;
mod server;
mod service;
mod settings;
mod single_flight;
mod values;
mod verdict;

pub use any::Any;
pub use driver::Driver;
#[cfg(feature = "etcd")]
pub use drivers::etcd::Etcd;
pub use drivers::memory::Memory;
#[cfg(feature = "pd")]
pub use drivers::pd::Pd;
#[cfg(feature = "postgres")]
pub use drivers::postgres::Postgres;
#[cfg(feature = "redis")]
pub use drivers::redis::Redis;
#[cfg(feature = "sqlite")]
pub use drivers::sqlite::Sqlite;
#[cfg(feature = "timelock")]
pub use drivers::timelock::TimeLock;
pub use error::{Error, ErrorKind};
#[cfg(feature = "tls")]
pub use remote::net::tls::Tls;
pub use service::ResponseFuture;
