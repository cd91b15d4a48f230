use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Context, Poll};

use tower_service::Service;

use crate::channel::{Handle, Queue, Shared};
use crate::future::{RangeFuture, ResponseFuture};
use crate::{Count, Error, Ordinal, Range, Stats, Timestamp};

/// A handle that gives each call one fresh value. It is a `Service<(), Response = T>`.
///
/// [`CoalesceLayer`](crate::CoalesceLayer) creates this handle. Clones are cheap and share one
/// queue. Build one coalescer and clone its handle, because calls to different coalescers are not
/// batched together.
///
/// # Readiness
///
/// `poll_ready` returns `Pending` while the queue is full, and fails only if the coalescer has
/// closed. It reserves no capacity, so idle clones do not block other callers. A handle that was
/// ready stays ready until its next call. A new clone is not yet ready. A `call` without
/// `poll_ready` is still served.
///
/// Capacity is freed when a request is sent or a call is cancelled. The handles that have waited
/// longest then become ready, even if other handles fill the queue first. Once the queue holds
/// twice [`max_queued`](crate::CoalesceLayer::max_queued), it admits only one of those handles per
/// request, and the others keep their positions. A handle that is dropped or never polled again
/// does not block the handles behind it.
///
/// The queue therefore stays within three times `max_queued`. Only two things can exceed that
/// bound: ready handles that postpone their calls, and calls that a short reply returns to the
/// queue.
///
/// # `call` is eager
///
/// `call` joins the queue immediately. The call stays queued as long as its future exists, even if
/// the future is not polled. The value is fresh as of `call`, not as of the first poll.
pub struct Coalesce<T = Timestamp> {
    handle: Handle<Arc<Shared>>,
    value: PhantomData<fn() -> T>,
}

/// A handle that gives each call a fresh range. It is a `Service<Count, Response = Range<T>>`.
///
/// [`Coalesce::ranges`] creates this handle. Both handles share one queue and have the same
/// [readiness](Coalesce#readiness) rules. A `CoalesceRanges` can be the upstream of another
/// coalescer.
///
/// # Ranges can be short
///
/// A call gets at least one value, but may get fewer than its count. Always check [`Range::count`].
/// There are two causes:
///
/// - No call gets more than [`max_batch`](crate::CoalesceLayer::max_batch) values. By default, a
///   call for 16,384 values gets 10,000.
/// - The upstream may grant fewer values than requested. The reply then serves calls in order of
///   arrival, and stops at the first call that does not fit. That call and the later calls go first
///   in the next request. If even the first call does not fit, it gets the whole reply as a short
///   range.
///
/// If you need an exact number of values and gaps are acceptable, use
/// [`fresh_exact`](Self::fresh_exact), which returns several ranges.
///
/// # Getting one contiguous block
///
/// Set `max_batch` to at least the size of the block. If the upstream grants every request in full,
/// each call then gets its full count in one range.
///
/// ```
/// # #[cfg(not(feature = "tokio"))] fn main() {}
/// # #[cfg(feature = "tokio")]
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower::BoxError> {
/// use tower::Layer;
/// use tower_coalesce::{CoalesceLayer, Count};
///
/// let size = Count::new(16_384).unwrap();
///
/// // With the default `max_batch`, the values come in pieces.
/// let ids = CoalesceLayer::new().layer(counter()).ranges();
/// assert_eq!(ids.fresh(size).await?.count().get(), 10_000);
/// assert_eq!(ids.fresh_exact(size).await?.len(), 2);
///
/// // With a larger `max_batch`, they come in one block.
/// let ids = CoalesceLayer::new().max_batch(size).layer(counter()).ranges();
/// let block = ids.fresh(size).await?;
/// if block.count() < size {
///     return Err("the upstream granted a short range".into());
/// }
/// # Ok(())
/// # }
/// # use tower_coalesce::{Count, Range, RangeError};
/// # fn counter() -> tower::util::BoxService<Count, Range<u64>, RangeError> {
/// #     let mut last = 0;
/// #     tower::util::BoxService::new(tower::service_fn(move |count: Count| {
/// #         last += u64::from(count);
/// #         std::future::ready(Range::ending_at(last, count))
/// #     }))
/// # }
/// ```
///
/// A block cannot be larger than the upstream's limit for one request, and retrying does not help.
/// PD and TimeLock grant at most 10,000 values per request. Hybrid counters also have a limit,
/// which the `store` module describes. For larger blocks, take one value `n` from a separate
/// counter, and use it as a block number: the block is `n * size..(n + 1) * size`.
pub struct CoalesceRanges<T = Timestamp>(Coalesce<T>);

impl<T: Ordinal> Coalesce<T> {
    /// Returns a fresh value, waiting first for capacity if the queue is full.
    ///
    /// The future does nothing until it is polled.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future affects no other caller. At worst, its value is never used.
    pub async fn fresh(&self) -> Result<T, Error> {
        self.handle.shared.fresh(Count::ONE).await?.first_value()
    }

    /// Returns the highest value that the upstream has granted or that was
    /// [observed](Self::observe).
    ///
    /// This method sends no request. **The value is not fresh**, and another caller may hold it.
    pub fn latest(&self) -> Option<T> {
        self.with_queue(|queue| queue.latest()).and_then(T::from_ordinal)
    }

    /// Tells the coalescer about a value that is already in use, which raises its high-water mark.
    ///
    /// Pass the last value that was committed before a restart, or a value from another process
    /// that uses the same sequence. Every later call either gets a higher value or fails with
    /// [`Regressed`](crate::ErrorKind::Regressed). Requests in flight are not affected. With
    /// [`allow_unordered`](crate::CoalesceLayer::allow_unordered), this method changes only
    /// [`latest`](Self::latest). A store's `check_above` gives the same protection, so you need
    /// this method only with another upstream.
    ///
    /// This cannot be undone, so pass only values that you trust. A value that is ahead of the
    /// upstream's counter looks like a rewind, so the next reply
    /// [closes](crate::CoalesceLayer::close_on_regression) the coalescer.
    pub fn observe(&self, value: T) {
        self.with_queue(|queue| queue.observe(value.to_ordinal()));
    }
}

impl<T> Coalesce<T> {
    /// Returns a handle for ranges that shares this handle's queue.
    pub fn ranges(&self) -> CoalesceRanges<T> {
        CoalesceRanges(self.clone())
    }

    /// Returns the coalescer's statistics, which cover all of its handles.
    pub fn stats(&self) -> Stats {
        self.with_queue(|queue| queue.stats())
    }

    /// Returns `true` if the coalescer has closed permanently, so that every call fails with
    /// [`Closed`](crate::ErrorKind::Closed).
    ///
    /// This method sends no request, so it is suitable for a health check.
    pub fn is_closed(&self) -> bool {
        self.with_queue(|queue| queue.check_open()).is_err()
    }

    /// Returns `true` if this is the only handle, no call is waiting, and no request is in flight.
    /// Dropping the handle then ends the coalescer. Any remaining future already has its answer.
    ///
    /// The result stays `true` until this handle is used. No reply can close the coalescer in that
    /// time, so check [`is_closed`](Self::is_closed) after this method, not before.
    #[cfg(feature = "sequences")]
    pub(crate) fn is_unused(&self) -> bool {
        if Arc::strong_count(&self.handle.shared) > 1 {
            return false;
        }
        // Makes the calls of dropped handles visible to this thread.
        std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        matches!(self.stats(), Stats { queued: 0, in_flight: 0, .. })
    }

    pub(crate) fn new(shared: Shared) -> Self {
        Self { handle: Handle::new(Arc::new(shared)), value: PhantomData }
    }

    fn with_queue<R>(&self, f: impl FnOnce(&mut Queue) -> R) -> R {
        self.handle.shared.channel.update(|queue, _| f(queue))
    }
}

impl<T: Ordinal> CoalesceRanges<T> {
    /// Returns a range of up to `count` fresh values, waiting first for capacity if the queue is
    /// full.
    ///
    /// **The range [can be shorter](Self#ranges-can-be-short) than `count`.** The future does
    /// nothing until it is polled.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future affects no other caller. At worst, its values are never used.
    pub async fn fresh(&self, count: Count) -> Result<Range<T>, Error> {
        self.0.handle.shared.fresh(count).await?.to_range()
    }

    /// Returns exactly `count` fresh values, in one or more ranges.
    ///
    /// This method calls [`fresh`](Self::fresh) until it has enough values. The ranges are in
    /// ascending order, and **there can be gaps between them**. To avoid gaps, see [Getting one
    /// contiguous block](Self#getting-one-contiguous-block).
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped or a call fails, the values collected so far are never used.
    pub async fn fresh_exact(&self, count: Count) -> Result<Vec<Range<T>>, Error> {
        let (mut ranges, mut missing) = (Vec::new(), Some(count));
        while let Some(count) = missing {
            let range = self.fresh(count).await?;
            missing = Count::new(count.get() - range.count().get());
            ranges.push(range);
        }
        // With `allow_unordered`, replies come in any order.
        ranges.sort_by_key(|range| range.first().to_ordinal());
        Ok(ranges)
    }

    /// See [`Coalesce::latest`].
    pub fn latest(&self) -> Option<T> {
        self.0.latest()
    }

    /// See [`Coalesce::observe`].
    pub fn observe(&self, value: T) {
        self.0.observe(value);
    }
}

impl<T> CoalesceRanges<T> {
    /// See [`Coalesce::stats`].
    pub fn stats(&self) -> Stats {
        self.0.stats()
    }

    /// See [`Coalesce::is_closed`].
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }
}

impl<T: Ordinal> Service<()> for Coalesce<T> {
    type Response = T;
    type Error = Error;
    type Future = ResponseFuture<T>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.handle.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, (): ()) -> Self::Future {
        ResponseFuture::new(self.handle.call(Count::ONE))
    }
}

impl<T: Ordinal> Service<Count> for CoalesceRanges<T> {
    type Response = Range<T>;
    type Error = Error;
    type Future = RangeFuture<T>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.0.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, count: Count) -> Self::Future {
        RangeFuture(ResponseFuture::new(self.0.handle.call(count)))
    }
}

impl<T> Clone for Coalesce<T> {
    fn clone(&self) -> Self {
        Self { handle: self.handle.clone(), value: PhantomData }
    }
}

impl<T> Clone for CoalesceRanges<T> {
    fn clone(&self) -> Self {
        self.0.ranges()
    }
}

impl<T> fmt::Debug for Coalesce<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Coalesce").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for CoalesceRanges<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CoalesceRanges").finish_non_exhaustive()
    }
}

#[cfg(all(test, feature = "sequences", not(coalesce_loom)))]
mod tests {
    use tokio_test::task;
    use tower_test::mock;

    use super::*;
    use crate::CoalesceLayer;

    #[test]
    fn unused_means_no_other_handle_no_waiting_call_and_no_request() {
        let (upstream, mut requests) = mock::pair::<Count, Range>();
        let (clock, worker) = CoalesceLayer::new().pair(upstream);
        let mut worker = task::spawn(worker);
        assert!(clock.is_unused());

        let ranges = clock.ranges();
        assert!(!clock.is_unused());
        drop(ranges);

        let _outlives_its_handle = clock.clone().call(());
        assert!(!clock.is_unused(), "the call is queued");
        assert!(worker.poll().is_pending());
        assert!(!clock.is_unused(), "its request is in flight");

        let (count, reply) = tokio_test::block_on(requests.next_request()).unwrap();
        reply.send_response(Range::starting_at(Timestamp::new(1), count).unwrap());
        assert!(worker.poll().is_pending());
        assert!(clock.is_unused());
        drop(clock);
        assert!(worker.poll().is_ready());
    }
}
