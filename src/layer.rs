use std::fmt;
use std::marker::PhantomData;
use std::num::NonZeroUsize;
use std::sync::Arc;

use tower_service::Service;

use crate::error::BoxError;
use crate::handle::Link;
use crate::queue::{Queue, Settings};
use crate::shared::Shared;
use crate::{Coalesce, Count, Ordinal, Range, Worker, grant};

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
pub struct CoalesceLayer<S> {
    max_batch: Count,
    max_queued: Option<NonZeroUsize>,
    allow_unordered: bool,
    finish_abandoned: bool,
    upstream: PhantomData<fn(S)>,
}

const DEFAULT_MAX_BATCH: Count = Count::new(10_000).unwrap();
const DEFAULT_QUEUED_BATCHES: usize = 4;

impl<S> CoalesceLayer<S> {
    /// A layer with the default settings.
    pub const fn new() -> Self {
        Self {
            max_batch: DEFAULT_MAX_BATCH,
            max_queued: None,
            allow_unordered: false,
            finish_abandoned: false,
            upstream: PhantomData,
        }
    }

    /// The most values to ask for in one request. The default is 10,000, which is the most that
    /// TimeLock grants.
    ///
    /// Throughput cannot exceed this many values a round trip.
    #[must_use]
    pub const fn max_batch(mut self, max_batch: Count) -> Self {
        self.max_batch = max_batch;
        self
    }

    /// The number of queued callers at which `poll_ready` pends. The default is four times
    /// [`max_batch`](Self::max_batch). Callers whose request has left do not count.
    ///
    /// A full queue takes `max_queued / max_batch` round trips to drain. Keep that well under the
    /// callers' timeout, or under overload all of them expire in the queue.
    #[must_use]
    pub const fn max_queued(mut self, max_queued: NonZeroUsize) -> Self {
        self.max_queued = Some(max_queued);
        self
    }

    /// Accepts replies in any order, for allocators whose ranges are unique but not increasing.
    /// Off by default.
    ///
    /// This turns off the check behind [`Regressed`](crate::ErrorKind::Regressed), so uniqueness
    /// and order are then only as good as the upstream's.
    #[must_use]
    pub const fn allow_unordered(mut self, allow_unordered: bool) -> Self {
        self.allow_unordered = allow_unordered;
        self
    }

    /// Lets a request run on after all its callers have gone, while any handle or future remains.
    /// Off by default: the request is dropped, as it would be without the layer.
    ///
    /// Turn it on if a connect or a retry beneath the layer can outlast the callers' timeout, and
    /// so would never finish. There must then be a timeout beneath the layer, since nothing else
    /// removes a request that hangs.
    #[must_use]
    pub const fn finish_abandoned(mut self, finish_abandoned: bool) -> Self {
        self.finish_abandoned = finish_abandoned;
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
        let shared = self.shared::<T>();
        let worker = Worker::new(shared.clone(), upstream, |cx| cx.waker().wake_by_ref());
        (Coalesce::new(Link::new(shared, None)), worker)
    }

    fn shared<T: Ordinal>(&self) -> Arc<Shared> {
        Arc::new(Shared::new(Queue::new(self.settings(), grant::show::<T>)))
    }

    fn settings(&self) -> Settings {
        let default = (self.max_batch.get() as usize).saturating_mul(DEFAULT_QUEUED_BATCHES);
        Settings {
            max_batch: self.max_batch,
            max_queued: self.max_queued.map_or(default, NonZeroUsize::get),
            allow_unordered: self.allow_unordered,
            finish_abandoned: self.finish_abandoned,
        }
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
        let shared = self.shared::<T>();
        let host = Arc::new(crate::host::Host::new(shared.clone(), upstream));
        Coalesce::new(Link::new(shared, Some(Box::new(move || host.summon()))))
    }
}

impl<S> Default for CoalesceLayer<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> Clone for CoalesceLayer<S> {
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

impl<S> fmt::Debug for CoalesceLayer<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { max_batch, max_queued, allow_unordered, finish_abandoned } = self.settings();
        f.debug_struct("CoalesceLayer")
            .field("max_batch", &max_batch.get())
            .field("max_queued", &max_queued)
            .field("allow_unordered", &allow_unordered)
            .field("finish_abandoned", &finish_abandoned)
            .finish()
    }
}
