//! One attempt at one server, and its timeout.

use std::future::poll_fn;
use std::ops::Deref;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

use super::node::Node;
use super::progress::Progress;
use crate::store::failure::Failure;
use crate::store::handle::Store;
use crate::store::remote::net::Address;
use crate::store::server::Server;
use crate::store::settings::Settings;

/// Dereferences to the store's settings.
pub(crate) struct Attempt {
    pub(in crate::store) store: Store,
    pub(in crate::store) node: Arc<Node>,
    /// Whether this attempt is an operator's check or change, which runs the server tests anew.
    pub(crate) is_check: bool,
    pub(super) started: Instant,
    ticket: AtomicU64,
}

impl Attempt {
    pub(super) fn new(store: Store, node: Arc<Node>, is_check: bool, started: Instant) -> Self {
        let ticket = node.progress.ticket().into();
        Self { store, node, is_check, started, ticket }
    }

    /// Returns an attempt at `node` for the same counter, with a full timeout from `start`.
    pub(in crate::store) fn at(&self, node: &Arc<Node>, start: Instant) -> Self {
        Self::new(self.store.clone(), node.clone(), self.is_check, start)
    }

    /// Returns a new attempt at the same server, for work that may outlive this one.
    pub(crate) fn restarted(&self) -> Arc<Self> {
        Arc::new(self.at(&self.node, Instant::now()))
    }

    pub(in crate::store) fn server(&self) -> &dyn Server {
        self.store.selected.as_deref().unwrap_or(&*self.node.server)
    }

    pub(crate) fn progress(&self) -> &Arc<Progress> {
        &self.node.progress
    }

    pub(super) fn ticket(&self) -> u64 {
        self.ticket.load(Relaxed)
    }

    /// Moves to the end of the server's queue. Attempts that waited together resume in any order.
    pub(in crate::store) fn requeue(&self) {
        self.ticket.store(self.node.progress.ticket(), Relaxed);
    }

    /// Returns zero once the attempt has timed out.
    pub(crate) fn time_left(&self) -> Duration {
        let since = self.node.progress.silent_since(self.ticket(), self.started);
        self.timeout.saturating_sub(since.elapsed())
    }

    /// Returns the failure of a timeout.
    pub(crate) fn silence(&self) -> Failure {
        let timeout = self.timeout;
        let address = self.node.address.as_ref();
        address.map_or_else(|| Failure::timeout("reply", timeout), |it| it.silence(timeout))
    }

    /// Runs `work` until the attempt times out. Work that is ready at once needs no runtime.
    pub(in crate::store) async fn limit<R>(
        &self,
        mut work: impl Future<Output = Result<R, Failure>> + Unpin,
    ) -> Result<R, Failure> {
        let mut timer = pin!(None::<Sleep>);
        poll_fn(|cx| {
            loop {
                let has_fired = timer.as_ref().as_pin_ref().is_some_and(|it| it.is_elapsed());
                if let ready @ Poll::Ready(_) = Pin::new(&mut work).poll(cx) {
                    return ready;
                }
                if has_fired || timer.is_none() {
                    match self.time_left() {
                        Duration::ZERO => return Poll::Ready(Err(self.silence())),
                        time_left => timer.set(Some(sleep(time_left))),
                    }
                }
                if timer.as_mut().as_pin_mut().is_some_and(|it| it.poll(cx).is_pending()) {
                    return Poll::Pending;
                }
            }
        })
        .await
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
}

impl Deref for Attempt {
    type Target = Settings;

    fn deref(&self) -> &Settings {
        &self.store.settings
    }
}
