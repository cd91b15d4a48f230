//! Retry support for all stores: the default limits, backoff, and finishing cancelled attempts.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tower::util::rng::{HasherRng, Rng};

pub(crate) const TIMEOUT: Duration = Duration::from_secs(2);
pub(crate) const RETRY_FOR: Duration = Duration::from_secs(10);

const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// Limits how long a request takes to find the new leader after an election.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Exponential backoff with jitter. Holds the upper bound of the next pause.
pub(crate) struct Backoff(Duration);

impl Backoff {
    pub(crate) fn new() -> Self {
        Self(FIRST_PAUSE)
    }

    /// Returns the next pause, which is at most `time_left`.
    pub(crate) fn pause(&mut self, time_left: Duration) -> Duration {
        let pause = self.0.mul_f64(0.5 + HasherRng::new().next_f64() / 2.0);
        self.0 = LONGEST_PAUSE.min(self.0 * 2);
        pause.min(time_left)
    }
}

/// Lets a limited number of attempts finish in the background after they are cancelled.
///
/// This keeps a connection usable when its caller has a short deadline. It also lets an attempt on
/// a hung connection reach its timeout, so that the connection is replaced.
#[derive(Clone)]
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
