use std::fmt;
use std::marker::PhantomData;
use std::num::NonZeroUsize;
use std::sync::Arc;

use tower_service::Service;

use crate::channel::{Channel, Shared};
use crate::error::BoxError;
use crate::queue::Settings;
use crate::telemetry::{Metrics, Tracer};
use crate::{Coalesce, Count, Ordinal, Range, Worker, value};

/// A layer that turns a `Service<Count, Response = Range<T>>` into a [`Coalesce<T>`].
///
/// `S` is the type of the upstream service, and is usually inferred. The upstream does not need to
/// be `Clone` or `Sync`. Each service that the layer wraps gets its own queue.
///
/// ```
/// # #[cfg(feature = "tokio")] {
/// use std::num::NonZeroUsize;
/// use tower::ServiceBuilder;
/// use tower_coalesce::{CoalesceLayer, Count, Range};
///
/// let ids = ServiceBuilder::new()
///     .layer(
///         CoalesceLayer::new()
///             .max_batch(Count::new(500).unwrap())
///             .max_queued(NonZeroUsize::new(5_000).unwrap()),
///     )
///     .service_fn(|count| async move { Range::starting_at(allocate(count).await, count) });
/// # }
/// # async fn allocate(_: tower_coalesce::Count) -> u64 { 1 }
/// ```
///
/// # When requests are sent
///
/// The worker polls the upstream for readiness only while a call is waiting and a request could be
/// sent. It forms the batch once the upstream is ready, so a rate limit beneath the layer makes
/// batches larger.
///
/// A call never joins a request that has already been sent. If a reply has more values than its
/// batch needs, the worker discards the surplus.
///
/// After the last handle is dropped, the worker still answers the remaining calls. It then drops
/// the upstream.
///
/// # Where the worker runs
///
/// `layer` does not need a runtime. A call that finds no running worker spawns the worker on the
/// first of these runtimes that exists:
///
/// 1. The caller's multi-thread runtime.
/// 2. The multi-thread runtime in which `layer` was called, unless it has shut down.
/// 3. The caller's current-thread runtime.
///
/// If there is no such runtime, the call fails with [`Runtime`](crate::ErrorKind::Runtime).
///
/// The worker stays on a multi-thread runtime until that runtime shuts down. A current-thread
/// runtime runs tasks only during `block_on`, so the worker can move away from it:
///
/// - A call from a multi-thread runtime moves the worker there immediately. Requests in flight may
///   depend on the old runtime, so the worker drops them, even with `finish_abandoned`. Their calls
///   go into a new request.
/// - A call from another current-thread runtime moves the worker there if no other call is waiting.
///   A coalescer in a `static` can therefore serve one runtime after another. If another call is
///   waiting, the new call completes only while the old runtime is running.
/// - A call from a thread without a runtime does not move the worker. It also completes only while
///   the old runtime is running.
///
/// If the worker's runtime shuts down, the waiting calls fail with `Runtime`, and the next call
/// starts a new worker. To choose the runtime yourself, use [`pair`](Self::pair).
pub struct CoalesceLayer<S> {
    settings: Settings,
    /// The name to publish metrics under.
    metrics: Option<String>,
    name: Option<String>,
    upstream: PhantomData<fn(S)>,
}

impl<S> CoalesceLayer<S> {
    /// Creates a layer with the default settings.
    pub const fn new() -> Self {
        Self { settings: Settings::DEFAULT, metrics: None, name: None, upstream: PhantomData }
    }

    /// Sets the maximum number of values in one request. The default is 10,000, which is the most
    /// that TimeLock grants.
    ///
    /// This also limits the size of a range. With the default, a call for 16,384 values gets at
    /// most 10,000. See [Ranges can be short](crate::CoalesceRanges#ranges-can-be-short).
    ///
    /// A request takes calls in order of arrival, and stops at the first call that does not fit.
    /// Throughput cannot exceed `max_batch` values per round trip, for each request in flight.
    #[must_use]
    pub const fn max_batch(mut self, max_batch: Count) -> Self {
        self.settings.max_batch = max_batch;
        self
    }

    /// Sets the number of queued calls at which `poll_ready` returns `Pending`. Calls whose request
    /// is in flight do not count.
    ///
    /// By default, the limit is on values instead of calls. The queue is full when its calls ask
    /// for a total of four times [`max_batch`](Self::max_batch) values.
    ///
    /// A full queue takes `max_queued / max_batch` round trips to drain. Keep that time well below
    /// the callers' timeout. Otherwise, under overload, every call times out in the queue.
    #[must_use]
    pub const fn max_queued(mut self, max_queued: NonZeroUsize) -> Self {
        self.settings.max_queued = Some(max_queued);
        self
    }

    /// Accepts replies in any order. This is off by default.
    ///
    /// Enable it for an allocator whose ranges are unique but not increasing. It disables the check
    /// that reports [`Regressed`](crate::ErrorKind::Regressed), so the uniqueness and order of
    /// values then depend on the upstream alone.
    #[must_use]
    pub const fn allow_unordered(mut self, allow_unordered: bool) -> Self {
        self.settings.allow_unordered = allow_unordered;
        self
    }

    /// Lets a request finish after all of its calls have been cancelled. This is off by default.
    ///
    /// By default, the worker drops such a request, as the callers would without the layer. A hung
    /// request therefore ends when all of its callers have timed out.
    ///
    /// Enable this setting if a connection attempt or a retry beneath the layer can take longer
    /// than the callers' timeout, and so would never finish. The upstream must then time out by
    /// itself, because nothing else ends a hung request. The stores do that. For any other upstream,
    /// put a timeout beneath the layer.
    ///
    /// The reply to an abandoned request raises the high-water mark, and its values are discarded.
    /// The request is still dropped once no handle or future of the coalescer remains.
    #[must_use]
    pub const fn finish_abandoned(mut self, finish_abandoned: bool) -> Self {
        self.settings.finish_abandoned = finish_abandoned;
        self
    }

    /// Closes the coalescer when it detects a rewind. This is on by default.
    ///
    /// The calls in the rejected batch fail with [`Regressed`](crate::ErrorKind::Regressed). All
    /// other waiting calls, and all later calls, fail with [`Closed`](crate::ErrorKind::Closed),
    /// whose source is the `Regressed` error. Calls that were already answered keep their values.
    /// An upstream error that [contains a regression](crate::Error::is_regression) also closes the
    /// coalescer.
    ///
    /// A closed coalescer does not reopen. Raise the upstream's counter above every value in use,
    /// and then build a new coalescer or restart the process.
    ///
    /// Turn this setting off only if a repeated value is harmless. Only the rejected batch fails
    /// then. Each later call advances the upstream's counter, which soon passes this coalescer's
    /// high-water mark. From there on, the coalescer returns values that other processes may already
    /// hold.
    #[must_use]
    pub const fn close_on_regression(mut self, close_on_regression: bool) -> Self {
        self.settings.close_on_regression = close_on_regression;
        self
    }

    /// Sets how many requests can be in flight at once. The default is 1.
    ///
    /// With a limit of `n`, a call waits in the queue for about `1 / (2 n)` of a round trip, and a
    /// stalled request delays only its own batch. In exchange, the upstream receives up to `n`
    /// times as many requests. Use 4 if calls arrive independently and the upstream is far away. A
    /// higher limit does not help if the upstream serves requests one at a time.
    ///
    /// With a limit above 1:
    ///
    /// - Values are still fresh and unique. A call that starts after another call has finished
    ///   still gets a greater value. Concurrent calls may be answered in either order, even on one
    ///   handle.
    /// - Each reply is checked against the high-water mark from when its request was sent, and must
    ///   not overlap any reply accepted since then. Otherwise, its batch fails with
    ///   [`Regressed`](crate::ErrorKind::Regressed).
    /// - A reply that more than `256 n` later replies have overtaken cannot be checked. The worker
    ///   discards it, and sends a new request for its calls.
    /// - The worker spaces requests by counting calls. It sends the next request after `1 / n` of
    ///   the calls that usually arrive in a round trip, or when the earlier requests end. If calls
    ///   stop arriving while the earlier requests hang, the queued calls wait too, and there can be
    ///   hundreds of them. With `n = 2`, one hung request can cause this. With a higher limit it
    ///   takes two, so avoid a limit of 2.
    #[must_use]
    pub const fn max_in_flight(mut self, max_in_flight: NonZeroUsize) -> Self {
        self.settings.max_in_flight = max_in_flight;
        self
    }

    /// Lets the worker delay a request briefly, so that the callers it has just answered can join.
    /// This is on by default. When it is off, the worker sends each request as soon as possible.
    ///
    /// Callers that call again as soon as they are answered tend to split into two alternating
    /// groups. Each call then takes two round trips. Delaying one request merges the groups, which
    /// can double their throughput.
    ///
    /// The worker delays a request only after a reply that answered several calls, and only if all
    /// of those callers would fit in the next request. It yields to the scheduler instead of
    /// setting a timer. The delay ends when the callers have called again, when they stop
    /// collecting their answers, or after one round trip. If only one call is queued, the worker
    /// yields at most twice. When delays do not help, the worker tries them less often.
    ///
    /// Regrouping reads the clock, which is Tokio's clock if the `tokio` feature is enabled. It is
    /// always off on WebAssembly.
    #[must_use]
    pub const fn regroup(mut self, regroup: bool) -> Self {
        self.settings.regroup = regroup;
        self
    }

    /// Publishes metrics through the [`metrics`](https://docs.rs/metrics) facade, with `name` as
    /// the value of the `name` label. Coalescers with the same name add to the same series.
    ///
    /// Install the recorder first, because the series are registered when the layer wraps a
    /// service.
    ///
    /// | Series, prefixed with `coalesce_` | Type | Meaning |
    /// |---|---|---|
    /// | `call_duration_seconds` | Histogram | Time from `call` until its future ends, including time in the queue |
    /// | `upstream_duration_seconds` | Histogram | Duration of a request, including retries beneath the layer |
    /// | `upstream_batch_size` | Histogram | Number of values in a request |
    /// | `queued`, `in_flight` | Gauge | See [`Stats`](crate::Stats) |
    /// | `closed` | Gauge | Coalescers that have [closed](Coalesce::is_closed) and still have a handle |
    /// | `calls_total`, `cancelled_calls_total`, `requests_total`, `failed_requests_total`, `regressions_total`, `abandoned_requests_total`, `discarded_values_total` | Counter | See [`Stats`](crate::Stats) |
    ///
    /// The two durations also have an `outcome` label, which is `ok`, `error` or `cancelled`.
    #[cfg(feature = "metrics")]
    #[must_use]
    pub fn metrics(mut self, name: impl Into<String>) -> Self {
        self.metrics = Some(name.into());
        self
    }

    /// Sets the `name` field of this coalescer's spans and events. The default is the name that was
    /// passed to `metrics`.
    ///
    /// This name creates no metric series, so each of many tenants can have its own.
    #[cfg(feature = "tracing")]
    #[must_use]
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Builds a coalescer without spawning its [`Worker`], and returns the handle and the worker.
    ///
    /// You can run the worker on any executor. The upstream does not need to be `Send`.
    ///
    /// ```
    /// use futures::{executor::block_on, future::join};
    /// use tower_coalesce::{CoalesceLayer, Range};
    ///
    /// let upstream = tower::service_fn(|count| async move { Range::starting_at(7_u64, count) });
    /// let (ids, worker) = CoalesceLayer::new().pair(upstream);
    ///
    /// // The worker ends after the last handle is dropped.
    /// let (id, ()) = block_on(join(async move { ids.fresh().await }, worker));
    /// assert_eq!(id?, 7);
    /// # Ok::<_, tower_coalesce::Error>(())
    /// ```
    pub fn pair<T>(&self, upstream: S) -> (Coalesce<T>, Worker<S>)
    where
        S: Service<Count, Response = Range<T>>,
        S::Error: Into<BoxError>,
        T: Ordinal,
    {
        let (channel, worker) = self.build::<T>(upstream);
        (Coalesce::new(Shared { channel, ensure_worker: Box::new(|_| ()) }), worker)
    }

    fn build<T: Ordinal>(&self, upstream: S) -> (Arc<Channel>, Worker<S>)
    where
        S: Service<Count>,
    {
        let metrics = Metrics::new(self.metrics.as_deref());
        let tracer = Tracer::new(self.name.as_deref().or(self.metrics.as_deref()));
        let channel = Arc::new(Channel::new(self.settings, value::show::<T>, metrics));
        (channel.clone(), Worker::new(channel, upstream, tracer))
    }
}

/// Requires the `tokio` feature. The first call spawns the worker, so `layer` does not need a
/// runtime.
#[cfg(feature = "tokio")]
impl<S, T> tower_layer::Layer<S> for CoalesceLayer<S>
where
    S: Service<Count, Response = Range<T>> + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    T: Ordinal,
{
    type Service = Coalesce<T>;

    fn layer(&self, upstream: S) -> Coalesce<T> {
        let (channel, worker) = self.build::<T>(upstream);
        let spawner = Arc::new(crate::worker::Spawner::new(worker));
        let ensure_worker = Box::new(move |is_first| spawner.ensure_task(is_first));
        Coalesce::new(Shared { channel, ensure_worker })
    }
}

impl<S> Default for CoalesceLayer<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> Clone for CoalesceLayer<S> {
    fn clone(&self) -> Self {
        Self { metrics: self.metrics.clone(), name: self.name.clone(), ..*self }
    }
}

impl<S> fmt::Debug for CoalesceLayer<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings = &self.settings;
        f.debug_struct("CoalesceLayer")
            .field("max_batch", &settings.max_batch.get())
            .field("max_queued", &settings.capacity())
            .field("allow_unordered", &settings.allow_unordered)
            .field("finish_abandoned", &settings.finish_abandoned)
            .field("close_on_regression", &settings.close_on_regression)
            .field("max_in_flight", &settings.max_in_flight)
            .field("regroup", &settings.regroup)
            .field("metrics", &self.metrics)
            .field("name", &self.name)
            .finish()
    }
}
