//! [Tower] middleware that batches concurrent calls to a timestamp oracle, or to any allocator of
//! ranges, and gives each caller a fresh value of its own.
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
//!     .layer(CoalesceLayer::new().close_on_regression(true))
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
//! Build one coalescer, and clone its handle wherever values are needed.
//!
//! | To | Use |
//! |---|---|
//! | Get one value | [`Coalesce::fresh`], or the handle as a `Service<()>` |
//! | Get several | [`Coalesce::ranges`] |
//! | Allocate from Redis, PostgreSQL, etcd, PD or TimeLock | The module `store`, with the feature of that name |
//! | Have a sequence for each tenant | `Sequences`, with the feature `sequences` |
//! | Allocate a type other than [`Timestamp`] | [`Ordinal`] |
//! | Guard against a store that was rewound | [`close_on_regression`] and [`Coalesce::observe`] |
//! | Wait less for a distant store | [`max_in_flight`] |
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
//! A *call* is what a caller asks of the layer. A *request* is what the layer asks of the
//! *upstream*, the service beneath it, and the callers that it is for are its *batch*. A background
//! task, the *worker*, sends the requests.
//!
//! When no request is in flight, a call goes out at once. Calls that arrive meanwhile wait in a
//! queue and leave together when the reply is in, and the range that comes back is split among
//! them. The price is half a round trip of waiting on average, so measure latency above the layer.
//!
//! This is not single-flight deduplication, where concurrent callers share one result, as they do
//! with the `CoalesceLayer` of `tower-resilience-coalesce`. Here every caller gets a different one.
//!
//! # Promises
//!
//! They rest on one duty of the upstream: **each reply answers its own request**, even after an
//! earlier request's future was dropped. One that matches replies by their order must reconnect
//! after a drop.
//!
//! 1. **Fresh.** A value comes from a request that was sent after its call began, and none is kept
//!    for later. So if the upstream is linearizable (a later request always gets higher values), a
//!    call that starts after another has finished, in any process, gets a greater value.
//! 2. **Unique and ordered.** A coalescer hands out no value twice. Calls are served in order of
//!    arrival, so nobody starves and successive calls get increasing values; [`allow_unordered`]
//!    and [`max_in_flight`] say what they relax.
//! 3. **One in flight.** At most one of the upstream's futures is alive at a time, unless you raise
//!    [`max_in_flight`].
//! 4. **No timer.** A request leaves once the last one is over and the upstream is ready, and a
//!    lone call leaves at once. The worker may first yield briefly to callers whom it has just
//!    answered; [`regroup`] gives the bounds, and turns that off.
//! 5. **Short replies are normal.** If the upstream grants fewer values than were asked for, the
//!    callers who were left out lead the next request. A caller who asks for a range gets
//!    [between one value and its count](CoalesceRanges#ranges-can-be-short).
//! 6. **Never backwards.** The layer keeps a high-water *mark*: the highest value that it has
//!    accepted. A reply that is not wholly above the mark fails its batch with [`Regressed`].
//! 7. **Cancellation is free.** Dropping a call's future harms no other caller, and frees its
//!    memory. A request whose callers have all gone is dropped, unless you set
//!    [`finish_abandoned`].
//! 8. **Progress needs no caller.** No caller has to be polled for others to be served.
//! 9. **Failures stay small.** An error or a panic in a request fails only its batch, and reaches
//!    each of those callers intact. The layer itself never panics; [`ErrorKind::Closed`] lists what
//!    ends it for good.
//! 10. **Real backpressure.** `poll_ready` pends while the queue is full, so `load_shed` works. Room
//!     that comes free is offered to the handles that have waited longest, and offers that pile up
//!     [cannot flood the queue](Coalesce#readiness).
//! 11. **Built anywhere.** The layer needs no runtime until its first call. While a multi-thread
//!     runtime that built it lives, no caller depends on a runtime that may rest. Without one,
//!     current-thread runtimes [can hold each other up](CoalesceLayer#where-the-worker-runs).
//!
//! # Features
//!
//! | Feature | Gives |
//! |---|---|
//! | `tokio` (default) | The `Layer` impl, which spawns the worker on Tokio |
//! | `store` | The module `store`, with `Any` and `Memory` |
//! | `redis`, `postgres`, `etcd`, `pd`, `timelock` | That upstream, and `store` |
//! | `tls` | TLS for those, by rustls |
//! | `sequences` | `Sequences`, a map of coalescers that are opened on first use |
//! | `metrics` | `CoalesceLayer::metrics`, which publishes through the `metrics` facade |
//! | `tracing` | A span for each request, and warnings when requests start to fail |
//! | `serde` | [`Timestamp`] and [`Count`] as numbers and [`Range`] as `first` and `last`, all checked when read; [`Stats`] is written only |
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

// Each module imports only from those below it.
#[cfg(feature = "store")]
pub mod store;

#[cfg(feature = "sequences")]
mod sequences;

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

// Runs the snippets of the README and the guides as tests.
#[cfg(all(doctest, feature = "metrics", feature = "postgres", feature = "sequences"))]
mod snippets {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/production.md")]
    struct Production;
    #[doc = include_str!("../docs/recipes.md")]
    struct Recipes;
    #[doc = include_str!("../docs/stores.md")]
    struct Stores;
    #[cfg(feature = "sqlite")]
    #[doc = include_str!("../docs/sqlite.md")]
    struct Sqlite;
}

pub use error::{Error, ErrorKind};
pub use layer::CoalesceLayer;
#[cfg(feature = "sequences")]
pub use sequences::Sequences;
pub use service::{Coalesce, CoalesceRanges};
pub use stats::Stats;
pub use value::{Count, Ordinal, Range, RangeError, Timestamp};
pub use worker::Worker;
