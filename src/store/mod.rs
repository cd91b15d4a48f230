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
//! use tower_coalesce::{CoalesceLayer, Timestamp, store};
//!
//! # let highest_in_your_data = Timestamp::new(0);
//! let url = "memory:"; // Or "sqlite:counters.db", "redis://cache.example/3", …
//! let store = store::Any::new(url, "commits")?;
//! store.check_above(highest_in_your_data).await?;
//! let clock = CoalesceLayer::new().close_on_regression(true).layer(store);
//! println!("{}", clock.fresh().await?);
//! # Ok(())
//! # }
//! ```
//!
//! A store is a `Service<Count, Response = Range<T>>` that is always ready. It also has the methods
//! [`check`](Any::check), [`check_above`](Any::check_above), [`current`](Any::current),
//! [`create`](Any::create) and [`raise_to`](Any::raise_to). You can build a store without a runtime,
//! because it connects on first use. Clones share their connections.
//!
//! Values are only as safe as the server's counter. Each store's documentation says what the server
//! needs.
//!
//! Calling a store requires a Tokio runtime with I/O and timers, even under
//! [`pair`](crate::CoalesceLayer::pair). Connections run on the runtimes that call the store, so
//! keep those runtimes running. A current-thread runtime that is not being driven can delay other
//! callers for a few timeouts.
//!
//! # Hybrid counters
//!
//! A *plain* counter counts 1, 2, 3, and repeats values if its server loses writes. If your server
//! can lose recent writes, for example in a failover, enable [`hybrid(true)`](Any::hybrid). It is
//! available on Redis, PostgreSQL and SQLite. Each request then first raises the counter to a number
//! derived from the *server's* clock, in the same atomic step and round trip:
//!
//! ```text
//! last = max(last, microseconds since 1970 × 262.144) + count
//! ```
//!
//! The clock has moved on by the time that writes are lost, so no value is repeated. The layout is
//! the same as in TiKV and TiDB, and [`Timestamp::hybrid_time`](crate::Timestamp::hybrid_time)
//! returns a value's time.
//!
//! A hybrid counter is still one integer, so you can switch one process at a time. The counter is
//! protected once all its clients are hybrid.
//!
//! ## What it costs
//!
//! - **It cannot be undone.** Values jump to about 4.7e17, which is too large for `i32` and for
//!   JavaScript's numbers. The store refuses a value type that is too narrow before the jump.
//! - **Values are sparse.** They are consecutive only within one request.
//! - **Large requests are shortened,** so that the counter stays close to the clock. On PostgreSQL a
//!   request gets at most 4,096 values.
//!
//! ## What it does not cover
//!
//! - Two primaries that accept writes at the same time. On Redis, `wait_for_replicas` prevents that.
//! - A new primary whose clock is behind the old primary's by more than the failover took.
//! - A clock that is set back before writes are lost.
//! - A counter that is ahead of the clock, for example after `raise_to`.
//!
//! Keep [`close_on_regression`](crate::CoalesceLayer::close_on_regression) on for those cases.
//!
//! `check` does not require durable writes for a hybrid counter, unless the counter is more than a
//! second ahead of the clock. It then requires the settings of a plain counter, and also refuses a
//! server that has an asynchronous replica.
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
//! The URL decides whether TLS is used. A URL that demands TLS needs the feature `tls`, and never
//! falls back to plain text. The server's certificate and name are then always verified.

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
