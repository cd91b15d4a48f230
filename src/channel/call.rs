//! The state of one call, from joining a lane until its answer is collected. It does not depend on
//! the type of value.

use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use super::Channel;
use super::page::{AnswerCell, Reading};
use crate::queue::Answer;
use crate::telemetry::{Outcome, Timer};
use crate::util::budget::Budget;
use crate::util::sync::Ordering::Relaxed;
use crate::value::Count;

pub(crate) struct Call {
    /// `None` once the answer is collected.
    cell: Option<AnswerCell>,
    number: u64,
    /// The waker that the queue holds for this call.
    waker: WakerId,
    budget: Budget,
    timer: Timer,
}

/// The two pointers that `Waker::will_wake` compares. Storing them avoids a second clone of the
/// waker. The queue keeps the waker alive until the answer, so its address cannot be reused before
/// then.
///
/// The default matches no waker, because no vtable has the address zero.
#[derive(Clone, Copy, Default, PartialEq)]
struct WakerId {
    data: usize,
    vtable: usize,
}

impl WakerId {
    #[inline]
    fn of(waker: &Waker) -> Self {
        Self { data: waker.data().addr(), vtable: std::ptr::from_ref(waker.vtable()).addr() }
    }
}

impl Call {
    /// Adds the call to a lane. Passes `true` to `joined` if no other call was waiting.
    #[inline(always)]
    pub(super) fn new(
        channel: &Arc<Channel>,
        count: Count,
        waker: Option<Waker>,
        joined: impl FnOnce(bool),
    ) -> Self {
        let timer = channel.metrics.call_started();
        let waker_id = waker.as_ref().map(WakerId::of).unwrap_or_default();
        let wants = count.min(channel.settings.max_batch);
        let (number, cell, is_full) = channel.lanes.join(channel, wants, waker);
        joined(number == channel.hints.first_call.load(Relaxed));
        // `flush_from` assumes one value per call, so a call for more values always flushes.
        if number >= channel.hints.flush_from.load(Relaxed) || wants > Count::ONE || is_full {
            flush(channel);
        }
        Self { cell: Some(cell), number, waker: waker_id, budget: Budget::default(), timer }
    }

    #[inline]
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Answer> {
        match self.cell.as_ref().map(AnswerCell::read) {
            Some(Reading::Granted(grant)) => {
                self.finish(Outcome::Ok);
                Poll::Ready(Ok(grant))
            }
            Some(Reading::Failed) => self.poll_error(cx),
            Some(Reading::Waiting) if self.waker != WakerId::of(cx.waker()) => self.set_waker(cx),
            Some(Reading::Waiting) | None => Poll::Pending,
        }
    }

    #[cold]
    fn set_waker(&mut self, cx: &mut Context<'_>) -> Poll<Answer> {
        let Some(cell) = &self.cell else { return Poll::Pending };
        let mut waker = Some(cx.waker().clone());
        self.waker = waker.as_ref().map(WakerId::of).unwrap_or_default();
        let is_waiting = cell.channel().update(|queue, _| {
            queue.waiter(self.number).map(|waiter| std::mem::swap(&mut waiter.waker, &mut waker))
        });
        // If the call is no longer in the queue, it has been answered.
        is_waiting.map_or_else(|| self.poll(cx), |()| Poll::Pending)
    }

    #[cold]
    fn poll_error(&mut self, cx: &Context<'_>) -> Poll<Answer> {
        let Some(cell) = &self.cell else { return Poll::Pending };
        ready!(self.budget.poll_spend(cx));
        let _caller_span = cell.take_caller_span();
        let error = cell.channel().update(|queue, _| queue.take_error(self.number));
        self.finish(Outcome::Error);
        error.map_or(Poll::Pending, |error| Poll::Ready(Err(error)))
    }

    #[cold]
    fn cancel(&mut self) {
        let Some(cell) = &self.cell else { return };
        let _caller_span = cell.take_caller_span();
        let (waiter, _error) = cell.channel().update(|queue, wakers| {
            // Answers are written under this lock, so the call is either answered or still queued.
            match cell.read() {
                Reading::Waiting => return (queue.cancel(self.number, wakers), None),
                Reading::Granted(grant) => queue.discard(grant.count),
                Reading::Failed => {}
            }
            (None, queue.take_error(self.number))
        });
        if waiter.is_some() {
            cell.vacate();
        }
        self.finish(Outcome::Cancelled);
    }

    #[inline]
    fn finish(&mut self, outcome: Outcome) {
        let Some(cell) = self.cell.take() else { return };
        let channel = cell.channel();
        channel.metrics.call_ended(&self.timer, outcome);
        if channel.lanes.finish() {
            channel.disconnect();
        }
    }
}

impl Drop for Call {
    #[inline]
    fn drop(&mut self) {
        if self.cell.is_some() {
            self.cancel();
        }
    }
}

#[cold]
fn flush(channel: &Channel) {
    channel.update(|_, _| ());
}
