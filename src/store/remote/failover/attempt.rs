//! One attempt at one node: its timeout, and what becomes of it when its caller gives up.

use std::future::poll_fn;
use std::ops::Deref;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::node::Node;
use crate::store::failure::{Failure, Fault};
use crate::store::remote::net::Address;

/// A node, and the time that an operation has there.
pub(crate) struct Attempt<C, S> {
    pub(crate) node: Arc<Node<C, S>>,
    pub(crate) timeout: Duration,
    started: Instant,
}

impl<C, S> Attempt<C, S> {
    pub(super) fn new(node: Arc<Node<C, S>>, timeout: Duration) -> Self {
        Self { node, timeout, started: Instant::now() }
    }

    /// Returns an attempt at the same server whose timeout starts now.
    pub(crate) fn restarted(self) -> Self {
        Self::new(self.node, self.timeout)
    }

    /// Zero once the node has been silent for the whole timeout.
    pub(crate) fn time_left(&self) -> Duration {
        self.timeout.saturating_sub(self.silent_since().elapsed())
    }

    /// Runs `work`, which waits for another server than this attempt's. A timeout is then that
    /// server's failure. This needs no timer, because the attempt's own timer wakes the task.
    pub(crate) async fn at_other<R>(
        &self,
        address: &Address,
        work: impl Future<Output = Result<R, Failure>>,
    ) -> Result<R, Failure> {
        let mut work = pin!(work);
        poll_fn(|cx| match work.as_mut().poll(cx) {
            Poll::Pending if self.time_left().is_zero() => {
                Poll::Ready(Err(address.silence(self.timeout)))
            }
            poll => poll,
        })
        .await
    }

    fn silent_since(&self) -> Instant {
        self.pulse.lock().replied.map_or(self.started, |at| at.max(self.started))
    }

    /// Notes that the caller gave up, and returns how long the node has owed an answer.
    pub(super) fn abandon(&self) -> Duration {
        let since = self.silent_since();
        self.pulse.lock().owed_since.get_or_insert(since).elapsed()
    }

    pub(super) async fn run<R, F>(&self, operation: &impl Fn(Self) -> F) -> Result<R, Failure>
    where
        F: Future<Output = Result<R, Failure>> + Send + 'static,
        Self: Send + Sync + 'static,
        R: Send + 'static,
    {
        let once = || self.background.finish_on_drop(self.clone().limit(operation(self.clone())));
        match once().await {
            Err(failure) if failure.fault == Fault::Stale => once().await,
            result => result,
        }
    }

    async fn limit<R>(self, work: impl Future<Output = Result<R, Failure>>) -> Result<R, Failure> {
        let mut work = pin!(work);
        loop {
            match timeout(self.time_left(), &mut work).await {
                Ok(result) => {
                    if result.as_ref().err().is_none_or(Failure::spares_connection) {
                        self.pulse.lock().owed_since = None;
                    }
                    return result;
                }
                Err(_) if !self.time_left().is_zero() => {}
                Err(_) => return Err(self.address.silence(self.timeout)),
            }
        }
    }
}

impl<C, S> Clone for Attempt<C, S> {
    fn clone(&self) -> Self {
        Self { node: self.node.clone(), ..*self }
    }
}

impl<C, S> Deref for Attempt<C, S> {
    type Target = Node<C, S>;

    fn deref(&self) -> &Node<C, S> {
        &self.node
    }
}
