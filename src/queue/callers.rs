//! What handles and futures ask of the queue.

use std::task::{Poll, Waker};

use super::requests::SlotState;
use super::{Queue, Waiter, Wakers};
use crate::error::Error;
use crate::value::Count;

impl<W: Waiter> Queue<W> {
    pub(crate) fn check_open(&self) -> Result<(), Error> {
        self.closed.clone().map_or(Ok(()), Err)
    }

    /// Decides a handle's readiness. One that has to wait is parked, and its number kept in
    /// `parked`. Also returns a waker to drop, as is any that is left in `waker`.
    pub(crate) fn poll_ready(
        &mut self,
        parked: &mut Option<u64>,
        waker: &mut Option<Waker>,
    ) -> (Poll<Result<(), Error>>, Option<Waker>) {
        if self.closed.is_none() && self.free_capacity() == 0 {
            let Some(number) = *parked else {
                *parked = Some(self.parking.park(waker.take()));
                return (Poll::Pending, None);
            };
            // Offers that lie unused could be taken up all at once. Honouring none of them in a
            // crowded queue would starve a handle that is always slower than the others.
            let is_overfull = self.load() / 2 >= self.settings.capacity();
            if self.parking.keep_waiting(number, waker, is_overfull && !self.may_overfill) {
                return (Poll::Pending, None);
            }
            self.may_overfill &= !is_overfull;
        }
        let old = parked.take().and_then(|number| self.parking.remove(number)).flatten();
        (Poll::Ready(self.check_open()), old)
    }

    /// Removes a parked handle that will not ask again, and passes on any offer that it had.
    /// Returns a waker to drop.
    pub(crate) fn unpark(&mut self, number: u64, wakers: &mut Wakers) -> Option<Waker> {
        self.parking.remove(number).unwrap_or_else(|| {
            self.issue_permits(1, wakers);
            None
        })
    }

    /// `None` once the call has been answered.
    pub(crate) fn waiter(&mut self, number: u64) -> Option<&mut W> {
        let sent = self.slots.iter_mut().map(|request| &mut request.batch);
        let mut batches = [&mut self.backlog, &mut self.leftovers].into_iter().chain(sent);
        batches.find_map(|batch| batch.get_mut(number))
    }

    /// Withdraws a call, unless it has been answered.
    pub(crate) fn cancel(&mut self, number: u64, wakers: &mut Wakers) -> Option<W> {
        let queued = self.backlog.remove(number).or_else(|| self.leftovers.remove(number));
        if queued.is_some() {
            self.issue_permits(1, wakers);
        }
        let waiter = queued.or_else(|| self.cancel_in_flight(number))?;
        self.stats.cancelled_calls += 1;
        Some(waiter)
    }

    pub(crate) fn take_error(&mut self, number: u64) -> Option<Error> {
        self.errors.remove(&number)
    }

    /// Counts an answer that was dropped unread.
    pub(crate) fn discard(&mut self, count: Count) {
        self.stats.discarded_values += u64::from(count);
    }

    pub(crate) fn latest(&self) -> Option<u64> {
        self.mark.current.value
    }

    pub(crate) fn observe(&mut self, value: u64) {
        self.mark.raise(value);
    }

    /// The last handle has gone, and perhaps the last future too.
    pub(crate) fn disconnect(&mut self, has_futures: bool) {
        (self.has_handles, self.has_futures) = (false, has_futures);
    }

    fn cancel_in_flight(&mut self, number: u64) -> Option<W> {
        self.slots.iter_mut().find_map(|request| {
            let waiter = request.batch.remove(number)?;
            if request.batch.is_empty() {
                self.stats.abandoned_requests += 1;
                if !self.settings.finish_abandoned {
                    request.state = SlotState::Unwanted;
                    self.stats.in_flight -= 1;
                }
            }
            Some(waiter)
        })
    }
}
