use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Context, Poll};

use tower_service::Service;

use crate::channel::{Handle, Queue, Shared};
use crate::future::{RangeFuture, ResponseFuture};
use crate::{Count, Error, Ordinal, Range, Stats, Timestamp};

/// A handle that gives each call one fresh value: a `Service<(), Response = T>`.
///
/// Built by [`CoalesceLayer`](crate::CoalesceLayer). Clones are cheap and share one queue, so
/// build one coalescer and clone it: calls through separately built ones are not batched together.
///
/// # Readiness
///
/// `poll_ready` pends while the queue is full, and fails only once the coalescer has closed. It
/// reserves nothing, so idle clones starve nobody. A handle that has seen ready stays ready until
/// it calls, a clone starts unready, and a dropped handle leaves nothing behind. A `call` without
/// `poll_ready` is served all the same.
///
/// When a request leaves or a call is cancelled, the room is offered to the handles that have
/// waited longest. Those are then ready, even if others take the room first. Once the queue holds
/// twice [`max_queued`](crate::CoalesceLayer::max_queued), only one offer is honoured for each
/// request, and the other handles wait on in their old places. In case offers go unused, an idle
/// worker wakes further handles; these are ready only if there still is room.
///
/// So the queue stays within three times `max_queued`, but for handles that saw ready and put off
/// their call, and for the callers whom a short reply left out.
///
/// # `call` is eager
///
/// `call` takes a place in the queue at once, and keeps it while the future exists, polled or not.
/// The value is fresh as of the call, not as of the first poll.
pub struct Coalesce<T = Timestamp> {
    handle: Handle<Arc<Shared>>,
    value: PhantomData<fn() -> T>,
}

/// A handle that gives each call a fresh range: a `Service<Count, Response = Range<T>>`.
///
/// Made by [`Coalesce::ranges`], whose queue and rules of readiness it shares. It can be the
/// upstream of another coalescer.
///
/// # Ranges can be short
///
/// A call gets between one value and its count. A reply serves its callers in order of arrival, and
/// stops at the first who does not fit; that caller and the rest lead the next request. If the very
/// first caller wants more values than the reply holds, it gets the whole reply. Nobody gets more
/// than [`max_batch`](crate::CoalesceLayer::max_batch) values.
///
/// [`fresh_exact`](Self::fresh_exact) calls until it has them all.
pub struct CoalesceRanges<T = Timestamp>(Coalesce<T>);

impl<T: Ordinal> Coalesce<T> {
    /// Waits for room in the queue, then for a fresh value. Does nothing until polled.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future affects no other caller. At worst its value goes unused.
    pub async fn fresh(&self) -> Result<T, Error> {
        self.handle.shared.fresh(Count::ONE).await?.first_value()
    }

    /// The highest value that the upstream has granted, or that was [observed](Self::observe), so
    /// far. It sends no request, so **the value is not fresh**, and somebody else may hold it.
    pub fn latest(&self) -> Option<T> {
        self.with_queue(|queue| queue.latest()).and_then(T::from_ordinal)
    }

    /// Tells the coalescer of a value that is taken: the last one committed before a restart, or
    /// one seen from another process of the same sequence.
    ///
    /// A call made after this gets a higher value, or else fails as
    /// [`Regressed`](crate::ErrorKind::Regressed). A request that has left is not affected. With
    /// [`allow_unordered`](crate::CoalesceLayer::allow_unordered), only [`latest`](Self::latest)
    /// changes.
    ///
    /// It cannot be undone, so pass only values that you trust: one that the upstream has yet to
    /// reach fails every call until it does.
    pub fn observe(&self, value: T) {
        self.with_queue(|queue| queue.observe(value.to_ordinal()));
    }
}

impl<T> Coalesce<T> {
    /// A handle for whole ranges, on the same queue.
    pub fn ranges(&self) -> CoalesceRanges<T> {
        CoalesceRanges(self.clone())
    }

    /// The counters of the whole coalescer, over all its handles.
    pub fn stats(&self) -> Stats {
        self.with_queue(|queue| queue.stats())
    }

    /// Whether the coalescer has closed for good, so that every call fails with
    /// [`Closed`](crate::ErrorKind::Closed). It sends no request, so it suits a health check.
    pub fn is_closed(&self) -> bool {
        self.with_queue(|queue| queue.check_open()).is_err()
    }

    /// Whether this is the only handle, no call waits, and no request is in flight. Dropping it
    /// then ends the coalescer: a future that remains has its answer already.
    ///
    /// That stays true for as long as nobody uses this handle. No reply can close the coalescer
    /// in that time either, so ask [`is_closed`](Self::is_closed) after this.
    #[cfg(feature = "sequences")]
    pub(crate) fn is_unused(&self) -> bool {
        if Arc::strong_count(&self.handle.shared) > 1 {
            return false;
        }
        // Makes visible the calls of the handles that have been dropped.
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
    /// Waits for room in the queue, then for up to `count` fresh values. Does nothing until polled.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future affects no other caller. At worst its values go unused.
    pub async fn fresh(&self, count: Count) -> Result<Range<T>, Error> {
        self.0.handle.shared.fresh(count).await?.to_range()
    }

    /// Like [`fresh`](Self::fresh), but calls again until it has exactly `count` values. They come
    /// in ascending ranges, with gaps between them.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped or a call fails, the values gathered so far go unused.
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
