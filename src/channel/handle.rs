//! Readiness and calls for a handle. This code does not depend on the type of value.

use std::future::poll_fn;
use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use super::{Call, Channel};
use crate::error::Error;
use crate::queue::Answer;
use crate::util::budget::Budget;
use crate::util::sync::Ordering::Relaxed;
use crate::value::Count;

/// The state that all handles of one coalescer share. It is dropped with the last handle.
pub(crate) struct Shared {
    pub(crate) channel: Arc<Channel>,
    pub(crate) ensure_worker: Box<EnsureWorker>,
}

/// Makes sure that a worker will serve the waiting calls, or else fails them. The argument is
/// `true` if the current call found no other call waiting.
type EnsureWorker = dyn Fn(bool) + Send + Sync + RefUnwindSafe + UnwindSafe;

/// `P` is an `Arc` in services, and a plain reference in `fresh`.
pub(crate) struct Handle<P: Deref<Target = Shared>> {
    pub(crate) shared: P,
    /// The handle's number among the parked handles, if it is parked.
    parked: Option<u64>,
    /// `Some` from a successful `poll_ready` until the next call. The task that polls for readiness
    /// nearly always awaits the answer too. Queueing its waker with the call saves a lock in the
    /// future's first poll.
    ready: Option<Waker>,
    budget: Budget,
}

impl Shared {
    /// Waits for readiness and calls, without touching a shared reference count.
    pub(crate) async fn fresh(&self, count: Count) -> Answer {
        let mut handle = Handle::new(self);
        poll_fn(|cx| handle.poll_ready(cx)).await?;
        let mut call = handle.call(count);
        poll_fn(|cx| call.poll(cx)).await
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.channel.lanes.disconnect();
        self.channel.disconnect();
    }
}

impl<P: Deref<Target = Shared>> Handle<P> {
    pub(crate) fn new(shared: P) -> Self {
        Self { shared, parked: None, ready: None, budget: Budget::default() }
    }

    #[inline]
    pub(crate) fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if self.shared.channel.hints.is_blocked.load(Relaxed) != 0 || self.parked.is_some() {
            ready!(self.poll_queue(cx))?;
        }
        self.ready.get_or_insert_with(|| cx.waker().clone());
        Poll::Ready(Ok(()))
    }

    #[inline]
    pub(crate) fn call(&mut self, count: Count) -> Call {
        self.unpark();
        Call::new(&self.shared.channel, count, self.ready.take(), &self.shared.ensure_worker)
    }

    #[cold]
    fn poll_queue(&mut self, cx: &Context<'_>) -> Poll<Result<(), Error>> {
        let mut waker = self.ready.is_none().then(|| cx.waker().clone());
        let (readiness, _old) = self.shared.channel.update(|queue, _| match waker {
            Some(_) => queue.poll_ready(&mut self.parked, &mut waker),
            None => (Poll::Ready(queue.check_open()), None),
        });
        match readiness {
            // The queue may be full because the worker is on an idle runtime.
            Poll::Pending => (self.shared.ensure_worker)(false),
            Poll::Ready(Err(_)) => ready!(self.budget.poll_spend(cx)),
            Poll::Ready(Ok(())) => {}
        }
        readiness
    }

    #[inline]
    fn unpark(&mut self) {
        if let Some(number) = self.parked.take() {
            unpark(&self.shared.channel, number);
        }
    }
}

impl Clone for Handle<Arc<Shared>> {
    fn clone(&self) -> Self {
        Self::new(self.shared.clone())
    }
}

impl<P: Deref<Target = Shared>> Drop for Handle<P> {
    fn drop(&mut self) {
        self.unpark();
    }
}

#[cold]
fn unpark(channel: &Channel, number: u64) {
    let _waker = channel.update(|queue, wakers| queue.unpark(number, wakers));
}
