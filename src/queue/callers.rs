//! The queue's methods for handles and futures.

use std::task::{Poll, Waker};

use super::requests::SlotState;
use super::{Queue, Waiter, Wakers};
use crate::error::Error;
use crate::value::Count;

impl<W: Waiter> Queue<W> {
    pub(crate) fn check_open(&self) -> Result<(), Error> {
        self.closed.clone().map_or(Ok(()), Err)
    }

    /// Decides whether a handle is ready. If it must wait, parks it and stores its number in
    /// `parked`.
    ///
    /// The caller must drop the returned waker, and any waker that remains in `waker`, after
    /// releasing the lock.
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
            // Many handles could use their permits at once, so an overfull queue revokes permits.
            // It still honours one per request, or a consistently slow handle would starve.
            let is_overfull = self.load() / 2 >= self.settings.capacity();
            if self.parking.keep_waiting(number, waker, is_overfull && !self.may_overfill) {
                return (Poll::Pending, None);
            }
            self.may_overfill &= !is_overfull;
        }
        let old = parked.take().and_then(|number| self.parking.remove(number)).flatten();
        (Poll::Ready(self.check_open()), old)
    }

    /// Removes a parked handle that will not poll again. If it had a permit, the permit passes to
    /// the next handle. Returns a waker for the caller to drop.
    pub(crate) fn unpark(&mut self, number: u64, wakers: &mut Wakers) -> Option<Waker> {
        self.parking.remove(number).unwrap_or_else(|| {
            self.issue_permits(1, wakers);
            None
        })
    }

    /// Finds the waiter of a call. Returns `None` if the call has been answered.
    pub(crate) fn waiter(&mut self, number: u64) -> Option<&mut W> {
        let sent = self.slots.iter_mut().map(|request| &mut request.batch);
        let mut batches = [&mut self.backlog, &mut self.leftovers].into_iter().chain(sent);
        batches.find_map(|batch| batch.get_mut(number))
    }

    /// Removes a call, unless it has been answered.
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

    /// Counts the values of an answer that was dropped without being read.
    pub(crate) fn discard(&mut self, count: Count) {
        self.stats.discarded_values += u64::from(count);
    }

    pub(crate) fn latest(&self) -> Option<u64> {
        self.mark.current.value
    }

    pub(crate) fn observe(&mut self, value: u64) {
        self.mark.raise(value);
    }

    /// Records that the last handle was dropped, and whether any future remains.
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
