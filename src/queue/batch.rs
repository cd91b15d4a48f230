//! Waiters in order of arrival, with the sum of what they want.

use std::ops::Range;
use std::task::Waker;

use super::Waiter;
use super::line::Line;
use crate::value::{Count, Grant};

pub(super) struct Batch<W> {
    waiters: Line<W>,
    values: u64,
}

impl<W> Default for Batch<W> {
    fn default() -> Self {
        Self { waiters: Line::default(), values: 0 }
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

    pub(super) fn first_number(&self) -> Option<u64> {
        self.waiters.first_number()
    }

    /// `arrive` must hand over one waiter for each of `numbers`, in any order.
    #[inline]
    pub(super) fn extend(&mut self, numbers: Range<u64>, arrive: impl FnOnce(Arrivals<'_, W>)) {
        self.waiters.open(numbers.clone());
        arrive(Arrivals { batch: self, end: numbers.end });
    }

    pub(super) fn get_mut(&mut self, number: u64) -> Option<&mut W> {
        self.waiters.get_mut(number)
    }

    pub(super) fn remove(&mut self, number: u64) -> Option<W> {
        let waiter = self.waiters.remove(number)?;
        self.values -= u64::from(waiter.wants());
        Some(waiter)
    }

    pub(super) fn iter_from(&mut self, number: u64) -> impl Iterator<Item = &mut W> {
        self.waiters.iter_from(number).map(|(_, waiter)| waiter)
    }

    pub(super) fn merge(&mut self, other: &mut Self) {
        self.waiters.merge(&mut other.waiters);
        self.values += std::mem::take(&mut other.values);
        other.waiters.trim();
    }

    /// Takes later waiters from `other`, up to the first who would bring this batch over `limit`.
    pub(super) fn top_up(&mut self, other: &mut Self, limit: Count) {
        let limit = u64::from(limit);
        if self.is_empty() && other.values <= limit {
            return self.merge(other);
        }
        while let Some((number, waiter)) = other.pop_within(limit - self.values) {
            self.values += u64::from(waiter.wants());
            self.waiters.push(number, waiter);
        }
        other.waiters.trim();
    }

    /// Splits `grant` among the waiters, up to the first who does not fit. Returns how many values
    /// are left over.
    pub(super) fn serve(&mut self, grant: Grant, wakers: &mut Vec<Waker>) -> u64 {
        let (mut first, mut left) = (grant.first, u64::from(grant.count));
        // The very first waiter takes what there is, or short replies could starve it.
        let mut next = self.pop_within(u64::MAX);
        while let Some((_, waiter)) = next {
            let count = waiter.wants().min(grant.count);
            wakers.extend(waiter.answer(Some(Grant { first, count })));
            first = first.wrapping_add(count.into());
            left -= u64::from(count);
            next = self.pop_within(left);
        }
        self.waiters.trim();
        left
    }

    /// Tells `failed` the number of each waiter.
    pub(super) fn fail(&mut self, wakers: &mut Vec<Waker>, mut failed: impl FnMut(u64)) {
        while let Some((number, waiter)) = self.pop_within(u64::MAX) {
            failed(number);
            wakers.extend(waiter.answer(None));
        }
        self.waiters.trim();
    }

    #[inline]
    fn pop_within(&mut self, values: u64) -> Option<(u64, W)> {
        let (number, waiter) = self.waiters.pop_if(|waiter| u64::from(waiter.wants()) <= values)?;
        self.values -= u64::from(waiter.wants());
        Some((number, waiter))
    }
}

/// Puts new waiters in order. Their numbers leave no gaps, so that takes no sorting.
pub(crate) struct Arrivals<'a, W> {
    batch: &'a mut Batch<W>,
    end: u64,
}

impl<W: Waiter> Arrivals<'_, W> {
    #[inline]
    pub(crate) fn insert(&mut self, number: u64, waiter: W) {
        self.batch.values += u64::from(waiter.wants());
        self.batch.waiters.fill((self.end - number) as usize, waiter);
    }
}
