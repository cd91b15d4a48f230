//! One attempt at one server: its timeout, and what happens when it is cancelled.

use std::future::poll_fn;
use std::ops::Deref;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::node::Node;
use crate::store::failure::{Failure, Fault};
use crate::store::remote::net::Address;
use crate::util::sync::Mutex;

/// A server, and an operation's time limit there.
pub(crate) struct Attempt<C, S> {
    pub(crate) node: Arc<Node<C, S>>,
    pub(crate) timeout: Duration,
    /// When the timeout began to run. The clones of an attempt share it.
    started: Arc<Mutex<Instant>>,
}

impl<C, S> Attempt<C, S> {
    pub(super) fn new(node: Arc<Node<C, S>>, timeout: Duration) -> Self {
        Self { node, timeout, started: Arc::new(Mutex::new(Instant::now())) }
    }

    /// Returns an attempt at the same server whose timeout starts now.
    pub(crate) fn restarted(self) -> Self {
        Self::new(self.node, self.timeout)
    }

    /// Returns zero once the server has not replied for the whole timeout.
    pub(crate) fn time_left(&self) -> Duration {
        self.timeout.saturating_sub(self.silent_since().elapsed())
    }

    /// Runs `work`, which waits on a connection that answers requests in order. Each new
    /// `last_reply` restarts this attempt's timeout, because its turn has come closer.
    ///
    /// Otherwise the requests at the end of a long pipeline would time out, and their retries would
    /// queue behind their own abandoned commands. Unlike [`Node::note_reply`], this does not extend
    /// attempts on other connections. The attempt's timer polls `work` before it gives up.
    pub(crate) fn in_pipeline<F: Future>(
        &self,
        last_reply: impl Fn() -> Instant,
        mut work: Pin<&mut F>,
    ) -> impl Future<Output = F::Output> {
        let before = last_reply();
        poll_fn(move |cx| {
            let poll = work.as_mut().poll(cx);
            if let Some(reply) = poll.is_pending().then(&last_reply).filter(|at| *at > before) {
                *self.started.lock() = reply;
            }
            poll
        })
    }

    /// Runs `work`, which waits for the server at `address` instead of this attempt's server, and
    /// reports a timeout as that server's failure. The attempt's own timer wakes the task.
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
        let started = *self.started.lock();
        self.activity.lock().last_reply.map_or(started, |at| at.max(started))
    }

    /// Records that the caller cancelled the attempt. Returns how long the server has left
    /// cancelled attempts unanswered.
    pub(super) fn record_cancellation(&self) -> Duration {
        let since = self.silent_since();
        self.activity.lock().unanswered_since.get_or_insert(since).elapsed()
    }

    pub(super) async fn run<R, F>(&self, operation: &impl Fn(Self) -> F) -> Result<R, Failure>
    where
        F: Future<Output = Result<R, Failure>> + Send + 'static,
        Self: Send + Sync + 'static,
        R: Send + 'static,
    {
        // `with_timeout` would otherwise hold two copies of the operation's future, which is large.
        let work = || Box::pin(operation(self.clone()));
        let once = || self.background.finish_on_drop(self.clone().with_timeout(work()));
        match once().await {
            Err(failure) if failure.fault == Fault::Stale => once().await,
            result => result,
        }
    }

    async fn with_timeout<R>(
        self,
        mut work: impl Future<Output = Result<R, Failure>> + Unpin,
    ) -> Result<R, Failure> {
        loop {
            match timeout(self.time_left(), &mut work).await {
                Ok(result) => {
                    if result.as_ref().err().is_none_or(Failure::leaves_connection_usable) {
                        self.activity.lock().unanswered_since = None;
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
        Self { node: self.node.clone(), timeout: self.timeout, started: self.started.clone() }
    }
}

impl<C, S> Deref for Attempt<C, S> {
    type Target = Node<C, S>;

    fn deref(&self) -> &Node<C, S> {
        &self.node
    }
}
