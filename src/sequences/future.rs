use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::run::BoxFuture;
use crate::{Error, Timestamp};

/// The future for a call on [`Sequences`](crate::Sequences). It does nothing until it is polled.
///
/// # Cancel safety
///
/// Dropping the future affects no other caller.
#[must_use = "futures do nothing unless polled"]
pub struct SequenceFuture<T = Timestamp>(pub(super) BoxFuture<T>);

impl<T> Future for SequenceFuture<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(cx)
    }
}

impl<T> fmt::Debug for SequenceFuture<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SequenceFuture").finish_non_exhaustive()
    }
}
