//! One call, from its place in the queue to its answer, whatever the type of value.

use std::mem;
use std::ops::Deref;
use std::task::{Context, Poll, Waker};

use crate::Error;
use crate::contain::wake_all;
use crate::queue::{Answer, Ticket};
use crate::shared::Shared;

/// `P` is an `Arc` in response futures, and a plain reference in `fresh`.
pub(crate) enum Call<P: Deref<Target = Shared>> {
    Waiting(Waiting<P>),
    Refused(Error),
    Done,
}

pub(crate) struct Waiting<P: Deref<Target = Shared>> {
    shared: P,
    /// `None` once the answer is collected.
    ticket: Option<Ticket>,
    /// The waker that the queue holds for this call.
    waker: Option<WakerId>,
}

/// What `Waker::will_wake` compares, without the cost of keeping a second clone. The queue keeps
/// the waker alive until the answer, so its address cannot be reused before then.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct WakerId {
    data: usize,
    vtable: usize,
}

impl WakerId {
    #[inline]
    pub(crate) fn of(waker: &Waker) -> Self {
        Self { data: waker.data().addr(), vtable: std::ptr::from_ref(waker.vtable()).addr() }
    }
}

impl<P: Deref<Target = Shared>> Call<P> {
    pub(crate) fn waiting(shared: P, ticket: Ticket, waker: Option<WakerId>) -> Self {
        Self::Waiting(Waiting { shared, ticket: Some(ticket), waker })
    }

    #[inline]
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Answer> {
        if let Self::Waiting(waiting) = self {
            return waiting.poll(cx);
        }
        match mem::replace(self, Self::Done) {
            Self::Refused(error) => Poll::Ready(Err(error)),
            _ => Poll::Pending,
        }
    }
}

impl<P: Deref<Target = Shared>> Waiting<P> {
    #[inline]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Answer> {
        let Some(ticket) = self.ticket else { return Poll::Pending };

        let mut collected = None;
        if self.shared.may_have_answered(ticket) {
            collected = self.shared.with(|queue| queue.collect(ticket));
        } else if self.waker == Some(WakerId::of(cx.waker())) {
            return Poll::Pending;
        }
        let Some((answer, worker)) = collected.or_else(|| self.register(ticket, cx)) else {
            return Poll::Pending;
        };
        self.ticket = None;
        wake_all(worker);
        Poll::Ready(answer)
    }

    /// Leaves a new waker with the queue, unless the answer has come meanwhile.
    fn register(&mut self, ticket: Ticket, cx: &Context<'_>) -> Option<(Answer, Option<Waker>)> {
        let waker = cx.waker().clone();
        self.waker = Some(WakerId::of(&waker));
        let (collected, _unused) = self.shared.with(|queue| match queue.collect(ticket) {
            Some(collected) => {
                self.ticket = None;
                (Some(collected), Some(waker))
            }
            None => (None, queue.set_waker(ticket, waker)),
        });
        collected
    }
}

impl<P: Deref<Target = Shared>> Drop for Waiting<P> {
    #[inline]
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            let left = self.shared.with(|queue| queue.cancel(ticket));
            wake_all(left.parked.into_iter().chain(left.worker));
            drop((left.answer, left.own_waker));
        }
    }
}
