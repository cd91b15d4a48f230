use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Context, Poll};

use tower_service::Service;

use crate::future::{RangeFuture, ResponseFuture};
use crate::handle::{Handle, Link};
use crate::{Count, Error, Ordinal, Range, Stats, Timestamp};

/// A handle that gives each call one fresh value: a `Service<(), Response = T>`.
///
/// Built by [`CoalesceLayer`](crate::CoalesceLayer). Clones are cheap and share one queue, so
/// build one coalescer and clone it: calls through separately built ones are not batched together.
///
/// # Readiness
///
/// `poll_ready` pends while the queue is full, and fails only once the coalescer has closed. It
/// reserves nothing. A handle that has seen ready stays ready until it calls, and a clone starts
/// unready.
///
/// # `call` is eager
///
/// `call` takes a place in the queue at once, whether or not its future is polled. The value is
/// fresh as of the call, not as of the first poll.
pub struct Coalesce<T = Timestamp> {
    handle: Handle<Arc<Link>>,
    value: PhantomData<fn() -> T>,
}

/// A handle that gives each call a fresh range: a `Service<Count, Response = Range<T>>`.
///
/// Made by [`Coalesce::ranges`], whose queue and rules of readiness it shares. It can be the
/// upstream of another coalescer.
///
/// # Ranges can be short
///
/// A call gets between one value and its count. It gets fewer than it asked for only if it asked
/// for more than [`max_batch`](crate::CoalesceLayer::max_batch), or than a whole reply held.
pub struct CoalesceRanges<T = Timestamp> {
    handle: Handle<Arc<Link>>,
    value: PhantomData<fn() -> T>,
}

impl<T: Ordinal> Coalesce<T> {
    /// Waits for room in the queue, then for a fresh value. Does nothing until polled.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future affects no other caller. At worst its value goes unused.
    pub async fn fresh(&self) -> Result<T, Error> {
        self.handle.link.fresh(Count::ONE).await?.first_value()
    }
}

impl<T> Coalesce<T> {
    /// A handle for whole ranges, on the same queue.
    pub fn ranges(&self) -> CoalesceRanges<T> {
        CoalesceRanges { handle: self.handle.clone(), value: PhantomData }
    }

    /// The counters of the whole coalescer, over all its handles.
    pub fn stats(&self) -> Stats {
        self.handle.link.shared.with(|queue| queue.stats())
    }

    pub(crate) fn new(link: Link) -> Self {
        Self { handle: Handle::new(Arc::new(link)), value: PhantomData }
    }
}

impl<T: Ordinal> CoalesceRanges<T> {
    /// Waits for room in the queue, then for up to `count` fresh values. Does nothing until polled.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future affects no other caller. At worst its values go unused.
    pub async fn fresh(&self, count: Count) -> Result<Range<T>, Error> {
        self.handle.link.fresh(count).await?.to_range()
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
        ResponseFuture::new(self.handle.call_owned(Count::ONE))
    }
}

impl<T: Ordinal> Service<Count> for CoalesceRanges<T> {
    type Response = Range<T>;
    type Error = Error;
    type Future = RangeFuture<T>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.handle.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, count: Count) -> Self::Future {
        RangeFuture::new(self.handle.call_owned(count))
    }
}

impl<T> Clone for Coalesce<T> {
    fn clone(&self) -> Self {
        Self { handle: self.handle.clone(), value: PhantomData }
    }
}

impl<T> Clone for CoalesceRanges<T> {
    fn clone(&self) -> Self {
        Self { handle: self.handle.clone(), value: PhantomData }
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
