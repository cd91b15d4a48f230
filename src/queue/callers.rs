//! What handles and futures ask of the queue.

use std::task::{Poll, Waker};

use super::{Answer, Flight, Key, Queue, Ticket};
use crate::grant::Grant;
use crate::trace::Origin;
use crate::{Count, Error};

/// A caller found nobody waiting, so it falls to that caller to see that a worker runs.
pub(crate) struct First {
    pub(crate) worker: Option<Waker>,
}

/// What a departing caller takes out of the lock.
pub(crate) struct Left {
    pub(crate) answer: Option<Answer>,
    pub(crate) own_waker: Option<Waker>,
    pub(crate) parked: Option<Waker>,
    pub(crate) worker: Option<Waker>,
}

impl Queue {
    pub(crate) fn check_open(&self) -> Result<(), Error> {
        self.closed.clone().map_or(Ok(()), Err)
    }

    /// Decides a handle's readiness, and parks it at `place` if it has to wait. Also returns a
    /// waker to drop. A handle that need not wait has to [`unpark`](Self::unpark).
    pub(crate) fn poll_ready(
        &mut self,
        place: &mut Option<Key>,
        waker: Waker,
    ) -> (Poll<Result<(), Error>>, Option<Waker>) {
        if self.closed.is_some() || self.room() > 0 {
            return (Poll::Ready(self.check_open()), Some(waker));
        }
        let Some(key) = *place else {
            *place = Some(self.parking.park(waker));
            return (Poll::Pending, None);
        };
        let old = self.parking.stay(key, waker);
        if self.parking.let_in_anyway(key) {
            return (Poll::Ready(Ok(())), old);
        }
        (Poll::Pending, old)
    }

    /// Returns a waker to drop.
    pub(crate) fn unpark(&mut self, place: Key) -> Option<Waker> {
        self.parking.leave(place)
    }

    /// Enqueues a call. Setting `first` is markedly faster than returning it with the ticket.
    #[inline]
    pub(crate) fn join(
        &mut self,
        count: Count,
        waker: Option<Waker>,
        origin: Origin,
        first: &mut Option<First>,
    ) -> Ticket {
        let ticket = self.line.join(count.min(self.settings.max_batch), waker, origin);
        if let Some(error) = &self.closed {
            self.line.fail_first(error);
        } else if self.line.waiting() == 1 {
            *first = Some(First { worker: self.worker.take() });
        }
        ticket
    }

    /// The common case of [`collect_or_swap_waker`](Self::collect_or_swap_waker): the caller was
    /// granted values, and its leaving concerns nobody.
    #[inline]
    pub(crate) fn collect_grant(&mut self, ticket: Ticket) -> Option<Grant> {
        if self.has_handles { self.line.leave_with_grant(ticket.key) } else { None }
    }

    /// Lets an answered caller leave. For one who still waits, swaps its waker with `waker`.
    pub(crate) fn collect_or_swap_waker(
        &mut self,
        ticket: Ticket,
        waker: &mut Option<Waker>,
    ) -> Option<Left> {
        if let Some(stored) = self.line.waker_if_waiting(ticket.key) {
            std::mem::swap(stored, waker);
            return None;
        }
        let (answer, own_waker) = self.line.leave(ticket.key);
        let may_end = self.is_deserted();
        Some(Left { answer, own_waker, parked: None, worker: self.worker.take_if(|_| may_end) })
    }

    /// Removes a caller whose future was dropped, answered or not.
    pub(crate) fn cancel(&mut self, ticket: Ticket) -> Left {
        let had_callers = self.flight == Flight::Out && self.line.counted() > 0;
        let (answer, own_waker) = self.line.leave(ticket.key);
        match &answer {
            None => self.stats.cancelled_calls += 1,
            Some(Ok(grant)) => self.stats.discarded_values += u64::from(grant.count),
            Some(Err(_)) => {}
        }
        if had_callers && self.line.counted() == 0 {
            self.stats.abandoned_requests += 1;
            if !self.settings.finish_abandoned {
                self.flight = Flight::Unwanted;
            }
        }

        let parked = if self.has_room_for_sleepers() { self.parking.next_waker() } else { None };
        let has_work =
            self.flight == Flight::Unwanted || self.has_room_for_sleepers() || self.is_deserted();
        let worker = self.worker.take_if(|_| has_work);
        Left { answer, own_waker, parked, worker }
    }

    /// Returns the worker's waker.
    pub(crate) fn last_handle_dropped(&mut self) -> Option<Waker> {
        self.has_handles = false;
        self.worker.take()
    }

    /// Nobody waits, and nobody can come.
    fn is_deserted(&self) -> bool {
        !self.has_handles && self.line.waiting() == 0
    }
}
