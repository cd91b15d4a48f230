//! What handles and futures ask of the queue.

use std::task::{Poll, Waker};

use super::{Answer, Flight, Key, Queue, Ticket};
use crate::trace::Origin;
use crate::{Count, Error};

pub(crate) struct Joined {
    pub(crate) ticket: Ticket,
    /// Nobody else waits, so it falls to this caller to see that a worker runs.
    pub(crate) is_first: bool,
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
        if self.parking.is_out_of_patience(key) && self.queued() == self.settings.max_queued {
            return (Poll::Ready(Ok(())), old);
        }
        (Poll::Pending, old)
    }

    /// Returns a waker to drop.
    pub(crate) fn unpark(&mut self, place: Key) -> Option<Waker> {
        self.parking.leave(place)
    }

    /// Enqueues a call. On a closed queue, hands back the waker with the error.
    #[inline]
    pub(crate) fn join(
        &mut self,
        count: Count,
        waker: Option<Waker>,
        origin: Origin,
    ) -> Result<Joined, (Error, Option<Waker>)> {
        self.stats.calls += 1;
        if let Some(error) = &self.closed {
            return Err((error.clone(), waker));
        }
        let is_first = self.line.waiting() == 0;
        let ticket = self.line.join(count.min(self.settings.max_batch), waker, origin);
        let worker = self.worker.take_if(|_| is_first);
        Ok(Joined { ticket, is_first, worker })
    }

    /// Lets an answered caller leave with its answer.
    #[inline]
    pub(crate) fn collect(&mut self, ticket: Ticket) -> Option<(Answer, Option<Waker>)> {
        self.line.caller(ticket.key).answer.as_ref()?;
        let answer = self.line.leave(ticket.key).answer?;
        let may_end = self.is_deserted();
        Some((answer, self.worker.take_if(|_| may_end)))
    }

    /// Returns a waker to drop.
    pub(crate) fn set_waker(&mut self, ticket: Ticket, waker: Waker) -> Option<Waker> {
        self.line.caller(ticket.key).waker.replace(waker)
    }

    /// Removes a caller whose future was dropped, answered or not.
    pub(crate) fn cancel(&mut self, ticket: Ticket) -> Left {
        let had_callers = self.flight == Flight::Out && self.line.counted() > 0;
        let caller = self.line.leave(ticket.key);
        match &caller.answer {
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
        Left { answer: caller.answer, own_waker: caller.waker, parked, worker }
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
