//! [Tower] middleware that batches concurrent calls to a timestamp oracle, or to any allocator of
//! ranges, and gives each caller a fresh value of its own.
//!
//! ```text
//! Service<(), Response = Timestamp>      many callers, one value each
//!               CoalesceLayer
//! Service<Count, Response = Range>       one request in flight
//! ```
//!
//! When nothing is in flight, a call goes out at once. Calls that arrive meanwhile leave together
//! when the reply is in, and the range that comes back is split among them. The price is half a
//! round trip of waiting on average, so measure latency above the layer.
//!
//! This is not single-flight deduplication, where concurrent callers share one result, as they do
//! with the `CoalesceLayer` of `tower-resilience-coalesce`. Here every caller gets a different one.
//!
//! # Example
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
//! [`Coalesce::ranges`] serves callers who want several values, and [`Ordinal`] allocates types
//! other than [`Timestamp`].
//!
//! # Promises
//!
//! They rest on one duty of the transport: **a reply answers its own request**, even after an
//! earlier future was dropped. A transport that matches replies by their order must reconnect
//! after a drop.
//!
//! 1. **Fresh.** A value comes from a request sent after its call began. Nobody joins a request
//!    that has left, and what a reply has left over is thrown away. With a linearizable upstream, a
//!    call that starts after another has finished, in any process, gets a greater value.
//! 2. **Unique and ordered.** A coalescer hands out no value twice, and successive calls on one
//!    handle get increasing values. Nobody starves. With [`allow_unordered`], uniqueness and order
//!    are the upstream's.
//! 3. **One in flight.** At most one upstream future is alive at a time.
//! 4. **No timer.** `call` enqueues at once, polled or not. A request leaves within a few turns of
//!    the scheduler once the last one is over and the upstream is ready, and a lone call is never
//!    held. The upstream's readiness is polled only when no request is out and somebody waits. The
//!    count is taken after that, of the callers who still wait, so a rate limit beneath the layer
//!    makes batches larger.
//! 5. **Short replies are normal.** A reply serves the callers counted in its request, in order,
//!    and stops at the first who does not fit; the rest lead the next request. If that is the very
//!    first, it gets what there is. A request is filled up to [`max_batch`] by the same rule. So a
//!    caller who asks for a range gets between one value and its count.
//! 6. **Never backwards.** A reply that does not lie wholly above the last accepted one fails its
//!    batch with [`Regressed`], whose message names both values. The mark stays, and the layer goes
//!    on. This is an alarm, not to be retried.
//! 7. **Cancellation is free.** Dropping a response future affects no other caller and frees its
//!    memory. When the last caller of the request in flight has gone, the request is dropped, so
//!    callers who all time out also get rid of a hung request. The full cure is a timeout beneath
//!    the layer, shorter than any above, and a bound on connecting. With [`finish_abandoned`] the
//!    request runs on while any handle or future remains, and its reply moves the mark.
//! 8. **Progress needs no caller.** Nobody has to be polled for others to be served. A future that
//!    is kept counts as waiting.
//! 9. **Failures keep their identity and their size.** An error from the upstream's future fails
//!    that batch only, with [`Upstream`]; so does a panic in it, with [`Panicked`]; a panic in its
//!    drop is contained. An error or panic in the upstream's `poll_ready`, a panic in its `call`,
//!    or dropping a [`Worker`] closes the layer: unanswered and later callers get [`Closed`], from
//!    `poll_ready` and from futures, with the cause as its source. The layer itself never panics.
//! 10. **Real backpressure.** `poll_ready` pends while the queue is full, so `load_shed` works. It
//!     reserves nothing, so idle clones starve nobody. A handle that has seen ready stays ready
//!     until it calls, a clone starts unready, and a dropped handle leaves nothing behind. The
//!     queue can exceed [`max_queued`] by the ready handles and by the leftovers of one request. So
//!     that it cannot starve, the longest-waiting handle becomes ready once others have beaten it
//!     to freed room 16 times. A `call` without `poll_ready` is served all the same.
//! 11. **Built anywhere.** The layer can be built outside a runtime. A call that finds no worker
//!     spawns one on its own Tokio runtime, which must then be driven. If it has none, or the
//!     worker's runtime shuts down, the callers of that moment get [`Runtime`], from their futures
//!     and never from `poll_ready`. A later call starts a new worker, which helps if the transport
//!     outlives its runtime. Once every handle is dropped, outstanding futures are still answered;
//!     then the upstream is dropped.
//!
//! # Regrouping
//!
//! Callers who call again as soon as they are answered tend to split into two groups that take
//! turns, so that each waits two round trips. To merge them, the worker may hold the next request
//! for a few turns of the scheduler after it has answered several callers. It stops doing so where
//! that does not pay. This is no promise, and there is no setting for it.
//!
//! # Several runtimes
//!
//! A call that finds nobody waiting moves the worker to its own runtime, so a `static` coalescer
//! works from one runtime after another. The worker never moves from a multi-thread runtime to a
//! current-thread one. If several runtimes call at the same time and some may stop first, pin the
//! worker to a lasting one with [`CoalesceLayer::pair`].
//!
//! # Features
//!
//! - `tokio` (default): [`CoalesceLayer`] implements `Layer`, and spawns its worker on Tokio.
//!   Without it, use [`CoalesceLayer::pair`].
//! - `tracing`: a `coalesced_request` span for each upstream request, with its count and outcome,
//!   that follows from the spans of its callers; and a warning for a regression, a panic and
//!   closing. Nothing is logged per call.
//!
//! [Tower]: https://github.com/tower-rs/tower
//! [`allow_unordered`]: CoalesceLayer::allow_unordered
//! [`finish_abandoned`]: CoalesceLayer::finish_abandoned
//! [`max_batch`]: CoalesceLayer::max_batch
//! [`max_queued`]: CoalesceLayer::max_queued
//! [`Closed`]: ErrorKind::Closed
//! [`Panicked`]: ErrorKind::Panicked
//! [`Regressed`]: ErrorKind::Regressed
//! [`Runtime`]: ErrorKind::Runtime
//! [`Upstream`]: ErrorKind::Upstream

#![cfg_attr(docsrs, feature(doc_cfg))]
#![forbid(unsafe_code)]
#![warn(missing_docs, missing_debug_implementations, unreachable_pub)]

// Each module imports only from those below it.
#[cfg(any(
    feature = "etcd",
    feature = "postgres",
    feature = "redis",
    feature = "timelock",
    feature = "tls"
))]
pub mod store;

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
#[cfg(all(doctest, feature = "tokio"))]
mod snippets {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[cfg(feature = "redis")]
    #[doc = include_str!("../docs/recipes.md")]
    struct Recipes;
    #[doc = include_str!("../docs/stacking.md")]
    struct Stacking;
    #[cfg(feature = "redis")]
    #[doc = include_str!("../docs/stores.md")]
    struct Stores;
    #[doc = include_str!("../docs/transports.md")]
    struct Transports;
}

pub use error::{Error, ErrorKind};
pub use layer::CoalesceLayer;
pub use service::{Coalesce, CoalesceRanges};
pub use stats::Stats;
pub use value::{Count, Ordinal, Range, RangeError, Timestamp};
pub use worker::Worker;
