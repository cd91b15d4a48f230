//! Readiness and enqueueing, whatever the type of value.

use std::future::poll_fn;
use std::ops::Deref;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use crate::call::{Call, WakerId};
use crate::contain::wake_all;
use crate::queue::{Answer, First, Key};
use crate::shared::Shared;
use crate::{Count, Error};

/// What all handles of one coalescer have in common. It is dropped with the last of them.
pub(crate) struct Link {
    pub(crate) shared: Arc<Shared>,
    /// `None` if the user drives the worker.
    host: Option<Box<Summon>>,
}

/// Sees to it that a worker will serve the callers who wait, or else fails them.
pub(crate) type Summon =
    dyn Fn() + Send + Sync + std::panic::RefUnwindSafe + std::panic::UnwindSafe;

/// `L` is an `Arc` in services, and a plain reference in `fresh`.
pub(crate) struct Handle<L: Deref<Target = Link>> {
    pub(crate) link: L,
    parked: Option<Key>,
    /// `Some` from being found ready until the call. The task that asked is nearly always the one
    /// that awaits the answer, so enqueueing its waker saves the future's first poll a lock.
    ready: Option<Waker>,
}

impl Link {
    pub(crate) fn new(shared: Arc<Shared>, host: Option<Box<Summon>>) -> Self {
        Self { shared, host }
    }

    /// Waits for readiness and calls, without touching a reference count.
    pub(crate) async fn fresh(&self, count: Count) -> Answer {
        let mut handle = Handle::new(self);
        poll_fn(|cx| handle.poll_ready(cx)).await?;
        let mut call = handle.call(&*self.shared, count);
        poll_fn(|cx| call.poll(cx)).await
    }

    #[cold]
    fn unpark(&self, place: Key) {
        let _waker = self.shared.with(|queue| queue.unpark(place));
    }

    fn start_worker(&self, First { worker }: First) {
        if let Some(summon) = &self.host {
            summon();
        }
        wake_all(worker);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        wake_all(self.shared.with(|queue| queue.last_handle_dropped()));
    }
}

impl<L: Deref<Target = Link>> Handle<L> {
    pub(crate) fn new(link: L) -> Self {
        Self { link, parked: None, ready: None }
    }

    #[inline]
    pub(crate) fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if self.link.shared.is_admitting() {
            self.unpark();
        } else {
            let readiness = ready!(self.ask_queue(cx));
            self.unpark();
            readiness?;
        }
        self.ready.get_or_insert_with(|| cx.waker().clone());
        Poll::Ready(Ok(()))
    }

    /// `shared` is this handle's own, in the form in which the call is to keep it.
    #[inline(always)]
    pub(crate) fn call<P: Deref<Target = Shared>>(&mut self, shared: P, count: Count) -> Call<P> {
        self.unpark();
        let waker = self.ready.take();
        let waker_id = waker.as_ref().map(WakerId::of).unwrap_or_default();
        let mut first = None;
        let ticket = shared.join(count, waker, &mut first);
        if let Some(first) = first {
            self.link.start_worker(first);
        }
        Call::new(shared, ticket, waker_id)
    }

    #[cold]
    fn ask_queue(&mut self, cx: &Context<'_>) -> Poll<Result<(), Error>> {
        if self.ready.is_some() {
            return Poll::Ready(self.link.shared.with(|queue| queue.check_open()));
        }
        let waker = cx.waker().clone();
        let (readiness, _unused) =
            self.link.shared.with(|queue| queue.poll_ready(&mut self.parked, waker));
        readiness
    }

    #[inline]
    fn unpark(&mut self) {
        if let Some(place) = self.parked.take() {
            self.link.unpark(place);
        }
    }
}

impl Handle<Arc<Link>> {
    #[inline]
    pub(crate) fn call_owned(&mut self, count: Count) -> Call<Arc<Shared>> {
        self.call(self.link.shared.clone(), count)
    }
}

impl Clone for Handle<Arc<Link>> {
    fn clone(&self) -> Self {
        Self::new(self.link.clone())
    }
}

impl<L: Deref<Target = Link>> Drop for Handle<L> {
    fn drop(&mut self) {
        self.unpark();
    }
}
