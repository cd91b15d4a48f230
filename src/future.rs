//! The futures that calls return.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::channel::Call;
use crate::{Error, Ordinal, Range, Timestamp};

#[cfg(feature = "sequences")]
pub use crate::sequences::SequenceFuture;

/// The future for a call on a [`Coalesce`](crate::Coalesce).
///
/// The call is already queued, and is served even if this future is not polled. If the future is
/// polled after it has completed, it returns `Pending`.
///
/// # Cancel safety
///
/// Dropping the future cancels the call, and affects no other caller.
#[must_use = "dropping the future cancels the call"]
pub struct ResponseFuture<T = Timestamp> {
    call: Call,
    value: PhantomData<fn() -> T>,
}

/// The future for a call on a [`CoalesceRanges`](crate::CoalesceRanges). It behaves like a
/// [`ResponseFuture`].
#[must_use = "dropping the future cancels the call"]
pub struct RangeFuture<T = Timestamp>(pub(crate) ResponseFuture<T>);

impl<T> ResponseFuture<T> {
    pub(crate) fn new(call: Call) -> Self {
        Self { call, value: PhantomData }
    }
}

impl<T: Ordinal> Future for ResponseFuture<T> {
    type Output = Result<T, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.call.poll(cx).map(|answer| answer?.first_value())
    }
}

impl<T: Ordinal> Future for RangeFuture<T> {
    type Output = Result<Range<T>, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.call.poll(cx).map(|answer| answer?.to_range())
    }
}

impl<T> fmt::Debug for ResponseFuture<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for RangeFuture<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RangeFuture").finish_non_exhaustive()
    }
}
