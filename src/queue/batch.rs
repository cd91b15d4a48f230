//! A list of waiters in order of arrival, with the total number of values that they ask for.

use std::task::Waker;

use super::gap_vec::{GapVec, Positions};
use super::{Errors, Waiter};
use crate::error::Error;
use crate::value::{Count, Grant};

pub(super) struct Batch<W> {
    waiters: GapVec<W>,
    values: u64,
}

impl<W> Default for Batch<W> {
    fn default() -> Self {
        Self { waiters: GapVec::default(), values: 0 }
    }
}

impl<W: Waiter> Batch<W> {
    pub(super) fn len(&self) -> usize {
        self.waiters.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(super) fn values(&self) -> u64 {
        self.values
    }

    /// See [`GapVec::interleave`].
    pub(super) fn admit(&mut self, part: &mut Positions<W>, missing: u64, end: u64) {
        let waiters = part.iter().filter_map(|(_, waiter)| waiter.as_ref());
        self.values += waiters.map(|waiter| u64::from(waiter.wants())).sum::<u64>();
        self.waiters.interleave(part, missing, end);
    }

    pub(super) fn get_mut(&mut self, number: u64) -> Option<&mut W> {
        self.waiters.get_mut(number)
    }

    pub(super) fn remove(&mut self, number: u64) -> Option<W> {
        let waiter = self.waiters.remove(number)?;
        self.values -= u64::from(waiter.wants());
        Some(waiter)
    }

    pub(super) fn shrink(&mut self, retained: usize) {
        self.waiters.shrink(retained);
    }

    pub(super) fn merge(&mut self, other: &mut Self) {
        self.waiters.merge(&mut other.waiters);
        self.values += std::mem::take(&mut other.values);
    }

    /// Moves waiters from the front of `other`, until the next one would exceed `limit` values.
    pub(super) fn top_up(&mut self, other: &mut Self, limit: Count) {
        let limit = u64::from(limit);
        if self.is_empty() && other.values <= limit {
            return self.merge(other);
        }
        let mut waiters = 0;
        for (_, waiter) in other.waiters.iter_from(0) {
            let wants = u64::from(waiter.wants());
            if self.values + wants > limit {
                break;
            }
            (self.values, other.values) = (self.values + wants, other.values - wants);
            waiters += 1;
        }
        other.waiters.move_front(waiters, &mut self.waiters);
    }

    /// Returns the `waiters` most recently added waiters.
    pub(super) fn newest(&self, waiters: usize) -> impl Iterator<Item = &W> {
        self.waiters.iter_rev().take(waiters)
    }

    /// Splits `grant` among the waiters, and stops at the first waiter that does not fit. Returns
    /// the number of unused values.
    pub(super) fn serve(&mut self, grant: Grant, wakers: &mut Vec<Waker>) -> u64 {
        let (granted, mut used, mut wanted) = (u64::from(grant.count), 0, 0);
        self.waiters.pop_while(|_, waiter| {
            // The first waiter accepts a short range. Otherwise, short replies could starve it.
            let count = if used == 0 { waiter.wants().min(grant.count) } else { waiter.wants() };
            if used + u64::from(count) > granted {
                return false;
            }
            let first = grant.first.wrapping_add(used);
            (used, wanted) = (used + u64::from(count), wanted + u64::from(waiter.wants()));
            if let Some(waker) = waiter.answer(Some(Grant { first, count })) {
                wakers.push(waker);
            }
            true
        });
        self.values -= wanted;
        granted - used
    }

    pub(super) fn fail(&mut self, error: &Error, errors: &mut Errors, wakers: &mut Vec<Waker>) {
        self.values = 0;
        self.waiters.pop_while(|number, waiter| {
            errors.insert(number, error.clone());
            wakers.extend(waiter.answer(None));
            true
        });
    }
}
