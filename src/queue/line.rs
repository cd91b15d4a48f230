//! Entries in order of their numbers, any of which can leave early.

use std::collections::VecDeque;

/// Room for this many entries is never given back, so that ordinary bursts allocate nothing.
pub(super) const RETAINED: usize = 2048;

/// An entry that leaves from the middle leaves a gap. Gaps are closed once they outnumber the
/// entries, so memory follows the number of entries, at a constant cost for each.
pub(super) struct Line<T> {
    /// Never starts with a gap.
    places: VecDeque<(u64, Option<T>)>,
    len: usize,
}

impl<T> Default for Line<T> {
    fn default() -> Self {
        Self { places: VecDeque::new(), len: 0 }
    }
}

impl<T> Line<T> {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn first_number(&self) -> Option<u64> {
        self.places.front().map(|&(number, _)| number)
    }

    /// `number` must be the highest so far.
    #[inline]
    pub(super) fn push(&mut self, number: u64, entry: T) {
        count_steps(1);
        self.places.push_back((number, Some(entry)));
        self.len += 1;
    }

    /// Appends a gap for each of `numbers`, all of which must then be [filled](Self::fill).
    #[inline]
    pub(super) fn open(&mut self, numbers: std::ops::Range<u64>) {
        self.places.extend(numbers.map(|number| (number, None)));
    }

    /// Fills the gap that lies `from_end` places from the end, the last being 1.
    #[inline]
    pub(super) fn fill(&mut self, from_end: usize, entry: T) {
        count_steps(1);
        let index = self.places.len() - from_end;
        self.places[index].1 = Some(entry);
        self.len += 1;
    }

    #[inline]
    pub(super) fn pop_if(&mut self, wanted: impl FnOnce(&T) -> bool) -> Option<(u64, T)> {
        count_steps(1);
        let (number, entry) = self.places.front_mut()?;
        let popped = (*number, entry.take_if(|entry| wanted(entry))?);
        self.len -= 1;
        self.skip_gaps();
        Some(popped)
    }

    pub(super) fn get_mut(&mut self, number: u64) -> Option<&mut T> {
        self.place(number)?.as_mut()
    }

    pub(super) fn remove(&mut self, number: u64) -> Option<T> {
        let entry = self.place(number)?.take()?;
        self.len -= 1;
        self.skip_gaps();
        if self.places.len() > 2 * self.len {
            count_steps(self.places.len());
            self.places.retain(|(_, entry)| entry.is_some());
        }
        self.trim();
        Some(entry)
    }

    /// The entries numbered `from` or higher.
    pub(super) fn iter_from(&mut self, from: u64) -> impl Iterator<Item = (u64, &mut T)> {
        let start = self.places.partition_point(|&(number, _)| number < from);
        let places = self.places.range_mut(start..);
        places.filter_map(|(number, entry)| Some((*number, entry.as_mut()?)))
    }

    /// Moves all entries of `other` here, each to the place of its number.
    pub(super) fn merge(&mut self, other: &mut Self) {
        if self.len == 0 {
            return std::mem::swap(self, other);
        }
        count_steps(self.places.len() + other.places.len());
        self.places.append(&mut other.places);
        self.len += std::mem::take(&mut other.len);
        self.places.make_contiguous().sort_unstable_by_key(|&(number, _)| number);
    }

    /// Gives back what a spike has left.
    pub(super) fn trim(&mut self) {
        if self.places.capacity() > RETAINED.max(4 * self.places.len()) {
            self.places.shrink_to(RETAINED.max(2 * self.places.len()));
        }
    }

    fn place(&mut self, number: u64) -> Option<&mut Option<T>> {
        count_steps(1);
        let index = self.places.binary_search_by_key(&number, |&(number, _)| number).ok()?;
        Some(&mut self.places[index].1)
    }

    #[inline]
    fn skip_gaps(&mut self) {
        while let Some((_, None)) = self.places.front() {
            self.places.pop_front();
        }
    }
}

#[inline]
fn count_steps(_steps: usize) {
    #[cfg(test)]
    super::growth::count_steps(_steps);
}
