//! Ready-made upstreams: Redis, PostgreSQL, etcd, TimeLock and PD, each behind the feature of its
//! name. [`Any`] picks one by its URL, and [`Memory`] stands in for them in tests.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), tower::BoxError> {
//! use tower::Layer;
//! use tower_coalesce::{CoalesceLayer, store};
//!
//! let url = "memory:"; // Or "redis://cache.example/3", "postgres://app@db.example/shop", …
//! let store = store::Any::new(url, "commits")?;
//! store.check().await?;
//! let clock = CoalesceLayer::new().close_on_regression(true).layer(store);
//! println!("{}", clock.fresh().await?);
//! # Ok(())
//! # }
//! ```
//!
//! A store is a `Service<Count, Response = Range<T>>`, and also has [`check`](Any::check),
//! [`create`](Any::create) and [`raise_to`](Any::raise_to). It is built without a runtime, connects
//! on first use, and is always ready. Clones share their connections. Values are only as safe as the
//! server's counter: each store says what that takes.
//!
//! A store with a server needs a Tokio runtime with I/O and timers, also under
//! [`pair`](crate::CoalesceLayer::pair). Its connections live on the runtimes that call it, so
//! those must keep running: one that rests can hold up other callers for a few timeouts.
//!
//! # Hybrid counters
//!
//! A plain counter repeats values whenever its server loses writes. With `hybrid(true)`, on Redis
//! and PostgreSQL, it gets a floor from the *server's* clock, in the same atomic step:
//!
//! ```text
//! last = max(last, microseconds since 1970 × 262.144) + count
//! ```
//!
//! Lost writes then cost nothing, as the clock has moved on. The layout is that of TiKV and TiDB,
//! and [`Timestamp::hybrid_time`](crate::Timestamp::hybrid_time) reads it. The counter is still one
//! integer, which hybrid and plain clients may share; it is protected once all are hybrid. Large
//! counts are cut, so that it stays within about a millisecond of the clock.
//!
//! **It does not cover** two primaries at once; a new primary whose clock is behind the old one's
//! by more than the failover took; a clock that is set back before a loss; or a counter that is
//! ahead of the clock, as after `raise_to`. So keep `close_on_regression` on. `check` asks for no
//! log and no `fsync`, unless the counter is over a second ahead.
//!
//! **It costs** small values, for good: they jump to about 4.7e17, which is beyond `i32` and
//! JavaScript's numbers, and they are sparse. A type that is too narrow is refused before the jump.
//!
//! # Failures
//!
//! Each address of each host in the URL is a *node*. An attempt at one has one `timeout`, connecting
//! included. A failure that may pass, such as a refused connection or an election, is tried again
//! on the next node until `retry_for` is over, with a jittered pause of at most 250 ms after each
//! round of the nodes. That is safe: if the failed attempt took a range, the range is a gap. A
//! failure that cannot pass, such as a wrong password, is returned at once, and a bad certificate
//! once every node has shown one. So a store needs no `timeout` or `retry` layer.
//!
//! # Cancel safety
//!
//! A request may be dropped at any point. Its attempt ends in the background, so that no connection
//! is lost to it, and may still take effect. A node that has served none of those for 250 ms is
//! passed by, so callers with a short deadline leave a hung node behind too.
//!
//! # TLS
//!
//! The URL decides whether TLS is used. One that demands it needs the feature `tls`, and never
//! falls back to plain text. The server's certificate and name are always verified.

// No one store uses all of the shared parts.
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
mod backend;
mod driver;
mod drivers;
mod error;
mod failure;
mod hybrid;
mod remote;
mod retry;
mod service;
mod supervised;
mod values;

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
