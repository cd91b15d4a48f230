//! One call, from its place in the queue to its answer, whatever the type of value.

use std::ops::Deref;
use std::task::{Context, Poll, Waker};

use crate::contain::wake_all;
use crate::queue::{Answer, Left, Ticket};
use crate::shared::Shared;

/// `P` is an `Arc` in response futures, and a plain reference in `fresh`.
pub(crate) struct Call<P: Deref<Target = Shared>> {
    shared: P,
    /// `None` once the answer is collected.
    ticket: Option<Ticket>,
    /// The waker that the queue holds for this call.
    waker: WakerId,
}

/// What `Waker::will_wake` compares, without the cost of keeping a second clone. The queue keeps
/// the waker alive until the answer, so its address cannot be reused before then.
///
/// The default matches no waker, since no vtable lies at address zero.
#[derive(Clone, Copy, Default, PartialEq)]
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
    pub(crate) fn new(shared: P, ticket: Ticket, waker: WakerId) -> Self {
        Self { shared, ticket: Some(ticket), waker }
    }

    #[inline]
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Answer> {
        let Some(ticket) = self.ticket else { return Poll::Pending };
        if self.shared.may_have_answered(ticket) {
            if let Some(grant) = self.shared.collect_grant(ticket) {
                self.ticket = None;
                return Poll::Ready(Ok(grant));
            }
        } else if self.waker == WakerId::of(cx.waker()) {
            return Poll::Pending;
        }
        self.poll_queue(ticket, cx)
    }

    /// Collects any answer, or else leaves a new waker with the queue.
    #[cold]
    fn poll_queue(&mut self, ticket: Ticket, cx: &Context<'_>) -> Poll<Answer> {
        let mut waker = Some(cx.waker().clone());
        self.waker = waker.as_ref().map(WakerId::of).unwrap_or_default();
        match self.shared.with(|queue| queue.collect_or_swap_waker(ticket, &mut waker)) {
            Some(left) => self.finish(left).map_or(Poll::Pending, Poll::Ready),
            None => Poll::Pending,
        }
    }

    #[cold]
    fn cancel(&mut self, ticket: Ticket) {
        let left = self.shared.with(|queue| queue.cancel(ticket));
        self.finish(left);
    }

    fn finish(&mut self, left: Left) -> Option<Answer> {
        self.ticket = None;
        wake_all(left.parked.into_iter().chain(left.worker));
        drop(left.own_waker);
        left.answer
    }
}

impl<P: Deref<Target = Shared>> Drop for Call<P> {
    #[inline]
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.cancel(ticket);
        }
    }
}
