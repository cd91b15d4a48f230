//! Finishes attempts whose callers have cancelled them.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::runtime::Handle;
use tokio::sync::Semaphore;

/// Lets a limited number of attempts finish in the background after they are cancelled.
///
/// This keeps a connection usable when its caller has a short deadline. It also lets an attempt on
/// a hung connection reach its timeout, so that the connection is replaced.
pub(crate) struct Background(Arc<Semaphore>);

impl Background {
    /// Over HTTP, each of these attempts holds a connection.
    const LIMIT: usize = 32;

    pub(crate) fn new() -> Self {
        Self(Arc::new(Semaphore::new(Self::LIMIT)))
    }

    pub(crate) fn finish_on_drop<F: Future + Send>(&self, attempt: F) -> FinishOnDrop<'_, F> {
        FinishOnDrop { future: Some(Box::pin(attempt)), permits: &self.0 }
    }
}

pub(crate) struct FinishOnDrop<'a, F: Future + Send + 'static> {
    future: Option<Pin<Box<F>>>,
    permits: &'a Arc<Semaphore>,
}

impl<F: Future + Send + 'static> Future for FinishOnDrop<'_, F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        // Take the future out while polling it, so that `drop` does not spawn it after a panic.
        let Some(mut future) = self.future.take() else { return Poll::Pending };
        let poll = future.as_mut().poll(cx);
        self.future = poll.is_pending().then_some(future);
        poll
    }
}

impl<F: Future + Send + 'static> Drop for FinishOnDrop<'_, F> {
    fn drop(&mut self) {
        let Some(future) = self.future.take() else { return };
        let permit = self.permits.clone().try_acquire_owned();
        if let (Ok(permit), Ok(runtime)) = (permit, Handle::try_current()) {
            runtime.spawn(async move {
                future.await;
                drop(permit);
            });
        }
    }
}
