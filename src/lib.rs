//! [Tower] middleware that batches concurrent calls to a timestamp oracle, or to any other
//! allocator of ranges, and gives each caller its own fresh value.
//!
//! ```
//! # #[cfg(not(feature = "tokio"))] fn main() {}
//! # #[cfg(feature = "tokio")]
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), tower::BoxError> {
//! use std::time::Duration;
//! use tower::{BoxError, ServiceBuilder, ServiceExt};
//! use tower_coalesce::{CoalesceLayer, Count, Range, Timestamp};
//!
//! let clock = ServiceBuilder::new()
//!     .layer(CoalesceLayer::new())
//!     .timeout(Duration::from_secs(1))
//!     .service_fn(|count: Count| async move {
//!         // Your store: adds to a counter, and returns its new value.
//!         let last = incr_by(count.get()).await?;
//!         Ok::<_, BoxError>(Range::ending_at(Timestamp::new(last), count)?)
//!     });
//!
//! // Two callers, one request.
//! let (a, b) = tokio::try_join!(clock.fresh(), clock.fresh())?;
//! assert_ne!(a, b);
//! assert_eq!(clock.stats().requests, 1);
//!
//! // The handle is an ordinary service too.
//! let later = clock.oneshot(()).await?;
//! assert!(later > a.max(b));
//! # Ok(())
//! # }
//! # async fn incr_by(n: u32) -> std::io::Result<u64> {
//! #     use std::sync::atomic::{AtomicU64, Ordering};
//! #     static COUNTER: AtomicU64 = AtomicU64::new(0);
//! #     Ok(COUNTER.fetch_add(n.into(), Ordering::SeqCst) + u64::from(n))
//! # }
//! ```
//!
//! Build one coalescer, and clone its handle wherever you need values.
//!
//! | To | Use |
//! |---|---|
//! | Get one value | [`Coalesce::fresh`], or the handle as a `Service<()>` |
//! | Get several values | [`Coalesce::ranges`] |
//! | Know the lowest value that is still in use | [`Tracker`] |
//! | Allocate from SQLite, Redis, PostgreSQL, etcd, PD or TimeLock | The `store` module, with the feature of that name |
//! | Have a sequence for each tenant | `Sequences`, with the `sequences` feature |
//! | Allocate a type other than [`Timestamp`] | [`Ordinal`] |
//! | Detect a rewind that happened before the process started | A store's `check_above`, or [`Coalesce::observe`] |
//! | Reduce latency to a distant upstream | [`max_in_flight`] |
//! | Run without Tokio | [`CoalesceLayer::pair`] |
//!
//! # How it works
//!
//! ```text
//! Service<(), Response = Timestamp>      many calls, for one value each
//!               CoalesceLayer
//! Service<Count, Response = Range>       one request, for all of them
//! ```
//!
//! If no request is in flight, the layer sends a request for a new call immediately. Calls that
//! arrive during that request wait in a queue. When the reply arrives, the layer sends one request
//! for all of the queued calls, and splits the resulting range among them.
//!
//! On average, a call waits in the queue for half a round trip. Measure latency above the layer to
//! include that time.
//!
//! This is not single-flight deduplication, in which concurrent callers share one result. The
//! `CoalesceLayer` of `tower-resilience-coalesce` does that. Here, every caller gets a different
//! value.
//!
//! # Terms
//!
//! | Term | Meaning |
//! |---|---|
//! | *upstream* | The service beneath the layer, which allocates ranges |
//! | *coalescer* | One queue and one upstream, created when the layer wraps a service |
//! | *handle* | A [`Coalesce`] or [`CoalesceRanges`], through which callers use a coalescer |
//! | *worker* | The coalescer's background task, which calls the upstream |
//! | *call* | What a caller asks of a handle; it ends with an *answer* |
//! | *request* | What the worker asks of the upstream; it ends with a *reply* |
//! | *batch* | The calls that share one request |
//! | *fresh* | Allocated by a request that was sent after the call began |
//! | *high-water mark* | The highest value that a coalescer has accepted or [observed](Coalesce::observe) |
//! | *rewind* | The upstream's counter moving backwards; the API calls a detected rewind a *regression* |
//!
//! # The order of values is not the order of commits
//!
//! A transaction can take the value 7, and then commit after another transaction that took 8. A
//! reader that polls with `WHERE ts > cursor` sees 8 first, moves its cursor past 7, and **never
//! reads the row with 7**.
//!
//! A safe reader stops at a limit below which no writer is still running. Within one process,
//! [`Tracker::horizon`] is that limit. For writers in several processes, see "Reading a log in
//! order" in the crate's `docs/recipes.md`.
//!
//! # Promises
//!
//! The layer has one requirement of the upstream: **each reply must belong to its own request**,
//! even after the future of an earlier request was dropped. An upstream that matches replies to
//! requests by their order must reconnect after such a drop.
//!
//! 1. **Values are fresh.** The layer never keeps a value for a later call. Suppose that the
//!    upstream is linearizable, so that a later request always gets higher values. Then a call that
//!    starts after another call has finished gets a greater value, even in another process.
//! 2. **Values are unique and ordered.** A coalescer never returns a value twice. It serves calls
//!    in order of arrival, so no caller starves and successive calls get increasing values.
//!    [`allow_unordered`] and [`max_in_flight`] each relax a part of this promise.
//! 3. **One request is in flight.** At most one of the upstream's futures exists at a time, unless
//!    you raise [`max_in_flight`].
//! 4. **There is no batching timer.** The worker sends a request as soon as the previous request
//!    has ended and the upstream is ready. It may first yield briefly to the callers that it has
//!    just answered; see [`regroup`].
//! 5. **Short replies are normal.** If the upstream grants fewer values than requested, the
//!    remaining calls go first in the next request. A call for a range gets [between one value and
//!    its count](CoalesceRanges#ranges-can-be-short).
//! 6. **Values never go backwards.** If any value in a reply is at or below the high-water mark,
//!    the whole batch fails with [`Regressed`]. The coalescer then closes, unless you turn off
//!    [`close_on_regression`].
//! 7. **Cancellation is safe.** Dropping a call's future frees its memory and affects no other
//!    caller. The worker drops a request when all of its calls are cancelled, unless you set
//!    [`finish_abandoned`].
//! 8. **Callers do not depend on each other.** A future that is never polled delays no other call.
//! 9. **A failure affects one batch.** An error or a panic in a request fails only the calls in its
//!    batch, and each of them gets the original cause. The layer itself never panics.
//!    [`ErrorKind::Closed`] lists the failures that close a coalescer permanently.
//! 10. **The queue applies backpressure.** `poll_ready` returns `Pending` while the queue is full,
//!     so `load_shed` works. Freed capacity goes to the handles that have waited longest, and the
//!     queue [stays bounded](Coalesce#readiness).
//! 11. **You can build the layer anywhere.** It needs no runtime until the first call. If you build
//!     it inside a multi-thread runtime, you can call it from any thread while that runtime exists.
//!     Otherwise, its worker [may run on a current-thread
//!     runtime](CoalesceLayer#where-the-worker-runs), and calls stall while that runtime is idle.
//!
//! # Features
//!
//! | Feature | Enables |
//! |---|---|
//! | `tokio` (default) | The `Layer` implementation, which spawns the worker on Tokio |
//! | `store` | The `store` module, with `Any`, `Memory` and `Driver` |
//! | `sqlite`, `redis`, `postgres`, `etcd`, `pd`, `timelock` | The store of that name, and `store` |
//! | `tls` | TLS for the stores, using rustls |
//! | `sequences` | `Sequences`, a map of coalescers that are opened on first use |
//! | `metrics` | `CoalesceLayer::metrics`, which publishes through the `metrics` facade |
//! | `tracing` | A span for each request, and warnings when requests start to fail |
//! | `serde` | Serialization of [`Timestamp`], [`Count`], [`Range`] and [`Stats`] |
//! | `cli` | The `tower-coalesce` command, and `sqlite` |
//!
//! With `serde`, a `Count` is a number, a `Timestamp` is [a number or a
//! string](Timestamp#serialization), and a `Range` is a struct of `first` and `last`. All three are
//! validated when they are deserialized. `Stats` can only be serialized.
//!
//! [Tower]: https://github.com/tower-rs/tower
//! [`allow_unordered`]: CoalesceLayer::allow_unordered
//! [`close_on_regression`]: CoalesceLayer::close_on_regression
//! [`finish_abandoned`]: CoalesceLayer::finish_abandoned
//! [`max_in_flight`]: CoalesceLayer::max_in_flight
//! [`regroup`]: CoalesceLayer::regroup
//! [`Regressed`]: ErrorKind::Regressed

#![cfg_attr(docsrs, feature(doc_cfg))]
#![forbid(unsafe_code)]
#![warn(missing_docs, missing_debug_implementations, unreachable_pub)]

// Each module imports only from the modules that are declared after it.
#[cfg(feature = "store")]
pub mod store;

#[cfg(feature = "sequences")]
mod sequences;
mod tracker;

mod layer;
mod service;

pub mod future;

mod worker;

mod channel;

mod queue;

mod telemetry;

mod value;

mod error;
mod stats;

mod util;

#[cfg(all(test, coalesce_loom))]
mod models;

// Runs the snippets of the README, and of the guides that have Rust code, as tests.
#[cfg(all(doctest, feature = "metrics", feature = "sequences", feature = "store"))]
mod snippets {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/production.md")]
    struct Production;
    #[doc = include_str!("../docs/recipes.md")]
    struct Recipes;
}

pub use error::{Error, ErrorKind};
pub use layer::CoalesceLayer;
#[cfg(feature = "sequences")]
pub use sequences::Sequences;
pub use service::{Coalesce, CoalesceRanges};
pub use stats::Stats;
pub use tracker::{Held, Tracker};
pub use value::{Count, Ordinal, Range, RangeError, Timestamp};
pub use worker::Worker;
