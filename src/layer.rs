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

/// Turns a `Service<Count, Response = Range<T>>` into a [`Coalesce<T>`].
///
/// `S` is that upstream service, and is inferred. It needs to be neither `Clone` nor `Sync`.
/// Each service that the layer wraps gets a queue of its own.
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
/// # When the upstream is asked
///
/// Its readiness is polled only while somebody waits and a request could leave. The batch is
/// counted after that, from the callers who still wait, so a rate limit beneath the layer makes
/// batches larger. Nobody joins a request that has left, and what a reply has left over is thrown
/// away.
///
/// Once every handle is dropped, the calls that remain are still answered. Then the upstream is
/// dropped.
///
/// # Where the worker runs
///
/// `layer` needs no runtime. A call that finds no worker spawns one on the first of these that
/// exists, or else gets [`Runtime`](crate::ErrorKind::Runtime):
///
/// 1. The caller's multi-thread runtime.
/// 2. The multi-thread runtime in which `layer` was called, unless that has shut down.
/// 3. The caller's current-thread runtime.
///
/// The worker stays on a multi-thread runtime for as long as that lives. A current-thread one runs
/// tasks only during `block_on`, so others take the worker over from it:
///
/// - A caller on a multi-thread runtime does so at once. Requests in flight may need the old
///   runtime, so they are dropped, even with `finish_abandoned`, and their callers asked for again.
/// - A caller on another current-thread runtime does so if it finds nobody waiting, so a `static`
///   serves one runtime after another. Otherwise it, like a plain thread, needs the old one to run.
///
/// If the worker's runtime shuts down, the callers of that moment get `Runtime`, and a later call
/// starts a new worker. To choose the runtime yourself, use [`pair`](Self::pair).
pub struct CoalesceLayer<S> {
    settings: Settings,
    /// The name to publish metrics under.
    metrics: Option<String>,
    name: Option<String>,
    upstream: PhantomData<fn(S)>,
}

impl<S> CoalesceLayer<S> {
    /// A layer with the default settings.
    pub const fn new() -> Self {
        Self { settings: Settings::DEFAULT, metrics: None, name: None, upstream: PhantomData }
    }

    /// The most values to ask for in one request. The default is 10,000, which is the most that
    /// TimeLock grants.
    ///
    /// A request takes callers in order of arrival, up to the first who does not fit. Throughput
    /// cannot exceed this many values a round trip, for each request in flight.
    #[must_use]
    pub const fn max_batch(mut self, max_batch: Count) -> Self {
        self.settings.max_batch = max_batch;
        self
    }

    /// The number of queued callers at which `poll_ready` pends. Callers whose request has left
    /// do not count.
    ///
    /// Unless this is set, the queue is full once its callers want four times
    /// [`max_batch`](Self::max_batch) values, however many or few callers that is.
    ///
    /// A full queue takes `max_queued / max_batch` round trips to drain. Keep that well under the
    /// callers' timeout, or under overload all of them expire in the queue.
    #[must_use]
    pub const fn max_queued(mut self, max_queued: NonZeroUsize) -> Self {
        self.settings.max_queued = Some(max_queued);
        self
    }

    /// Accepts replies in any order, for allocators whose ranges are unique but not increasing.
    /// Off by default.
    ///
    /// This turns off the check behind [`Regressed`](crate::ErrorKind::Regressed), so uniqueness
    /// and order are then only as good as the upstream's.
    #[must_use]
    pub const fn allow_unordered(mut self, allow_unordered: bool) -> Self {
        self.settings.allow_unordered = allow_unordered;
        self
    }

    /// Lets a request run on after all its callers have gone, while any handle or future remains.
    /// Its reply then serves nobody, but moves the mark. Off by default: the request is dropped, as
    /// it would be without the layer, so callers who all time out also get rid of a hung request.
    ///
    /// Turn it on if a connect or a retry beneath the layer can outlast the callers' timeout, and
    /// so would never finish. There must then be a timeout beneath the layer, since nothing else
    /// removes a request that hangs.
    #[must_use]
    pub const fn finish_abandoned(mut self, finish_abandoned: bool) -> Self {
        self.settings.finish_abandoned = finish_abandoned;
        self
    }

    /// Closes the coalescer at the first regression. Off by default; **turn it on if a repeated
    /// value would corrupt your data**.
    ///
    /// The callers of the refused reply get [`Regressed`](crate::ErrorKind::Regressed). All others
    /// who wait, and all later ones, get [`Closed`](crate::ErrorKind::Closed) with that error as
    /// its source. Answers that were given before can still be read. Any error of the upstream's
    /// that [holds a regression](crate::Error::is_regression) closes it too.
    ///
    /// When off, only that reply is refused. Each later call advances the upstream, which soon
    /// passes this coalescer's mark and then grants values that other processes may hold.
    #[must_use]
    pub const fn close_on_regression(mut self, close_on_regression: bool) -> Self {
        self.settings.close_on_regression = close_on_regression;
        self
    }

    /// How many requests may be out at once. The default is one.
    ///
    /// With `n`, a call waits about `1 / (2 n)` of a round trip for its request to leave, and a
    /// request that stalls holds up only its own callers. The price is up to `n` times the
    /// requests. Raise it to 4 for independent arrivals and an upstream that is far away; it gains
    /// nothing where the upstream serves requests one after another.
    ///
    /// With more than one:
    ///
    /// - Values stay fresh and unique, and a call that starts after another has finished gets a
    ///   greater one. Calls that overlap may be answered in either order, even on one handle.
    /// - A reply is [`Regressed`](crate::ErrorKind::Regressed) if it is not wholly above the mark
    ///   as it was when its request left, or if it overlaps a reply accepted since. One that was
    ///   overtaken by more than `256 n` others cannot be checked, so the layer discards it and asks
    ///   again.
    /// - Requests are spread by counting calls: the next one waits for an `n`th of the calls that
    ///   usually arrive in a round trip, or for the requests ahead of it to end. So if calls stop
    ///   while those hang, that many callers wait with them, which can be hundreds. That takes two
    ///   hung requests, but only one with `n = 2`, which is therefore best avoided.
    #[must_use]
    pub const fn max_in_flight(mut self, max_in_flight: NonZeroUsize) -> Self {
        self.settings.max_in_flight = max_in_flight;
        self
    }

    /// Whether the next request may wait briefly for callers who were just answered. On by default.
    /// When off, a request leaves the moment it can.
    ///
    /// Callers who call again as soon as they are answered tend to split into two groups that take
    /// turns, so that each waits two round trips. Holding one request merges the groups, which can
    /// double their rate.
    ///
    /// A hold follows only a reply that served several callers, all of whom fit in the next
    /// request. It sets no timer: the worker yields, and looks again. It ends when the callers are
    /// back or have left, when no answer was collected for 30 µs or 128 turns of the scheduler,
    /// or after one round trip. A caller who is alone leaves within two turns. After a hold that
    /// did not pay, up to 256 batches pass before the next try. It reads the clock, which is
    /// Tokio's with that feature, so it is off on WebAssembly.
    #[must_use]
    pub const fn regroup(mut self, regroup: bool) -> Self {
        self.settings.regroup = regroup;
        self
    }

    /// Publishes metrics through the [`metrics`](https://docs.rs/metrics) facade, with `name` as
    /// the label `name`. Coalescers with the same name add up.
    ///
    /// Install the recorder first: the series are registered when the layer wraps its service.
    ///
    /// | Series, after `coalesce_` | Type | Meaning |
    /// |---|---|---|
    /// | `call_duration_seconds` | Histogram | From `call` until its future ends, the wait in the queue included |
    /// | `upstream_duration_seconds` | Histogram | A request, retries beneath the layer included |
    /// | `upstream_batch_size` | Histogram | Values asked for in a request |
    /// | `queued`, `in_flight` | Gauge | As in [`Stats`](crate::Stats) |
    /// | `closed` | Gauge | Coalescers that have [closed](Coalesce::is_closed) and still have a handle |
    /// | `calls_total`, `cancelled_calls_total`, `requests_total`, `failed_requests_total`, `regressions_total`, `abandoned_requests_total`, `discarded_values_total` | Counter | As in [`Stats`](crate::Stats) |
    ///
    /// The durations also have the label `outcome`: `ok`, `error` or `cancelled`.
    #[cfg(feature = "metrics")]
    #[must_use]
    pub fn metrics(mut self, name: impl Into<String>) -> Self {
        self.metrics = Some(name.into());
        self
    }

    /// The field `name` of this coalescer's spans and events. It defaults to the name given to
    /// `metrics`, but makes no series, so it can differ for each of many tenants.
    #[cfg(feature = "tracing")]
    #[must_use]
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Builds a coalescer and leaves it to you to run its [`Worker`], on any executor. Nothing is
    /// spawned, and nothing needs to be `Send`.
    ///
    /// ```
    /// use futures::{executor::block_on, future::join};
    /// use tower_coalesce::{CoalesceLayer, Range};
    ///
    /// let upstream = tower::service_fn(|count| async move { Range::starting_at(7_u64, count) });
    /// let (ids, worker) = CoalesceLayer::new().pair(upstream);
    ///
    /// // The worker ends when the last handle has gone.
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

/// Needs the `tokio` feature. No runtime is needed until the first call, which spawns the worker.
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
