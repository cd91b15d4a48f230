//! Entries in order of their numbers, any of which can leave early.

use std::mem;

/// Room for this many entries is not given back, so that ordinary bursts allocate nothing.
pub(crate) const RETAINED: usize = 2048;

/// Entries by their numbers, in ascending order. `None` is a gap.
pub(crate) type Places<T> = Vec<(u64, Option<T>)>;

/// An entry that leaves leaves a gap. Gaps are closed once they outnumber the entries, so memory
/// follows the number of entries, at a constant cost for each.
pub(super) struct GapVec<T> {
    places: Places<T>,
    /// There are only gaps before this index.
    start: usize,
    len: usize,
}

impl<T> Default for GapVec<T> {
    fn default() -> Self {
        Self { places: Vec::new(), start: 0, len: 0 }
    }
}

impl<T> GapVec<T> {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Appends an entry whose number is above all that are here.
    pub(super) fn push(&mut self, number: u64, entry: T) {
        count_steps(1);
        self.len += 1;
        self.places.push((number, Some(entry)));
    }

    /// Takes a `part`, without gaps, of the entries numbered below `end`, of which `missing` have
    /// yet to come. Nothing else may be done until all have. Each number then occurs once, so
    /// this takes no sorting.
    #[inline]
    pub(super) fn interleave(&mut self, part: &mut Places<T>, missing: u64, end: u64) {
        count_steps(part.len());
        self.len += part.len();
        if self.places.last().is_none_or(|&(last, _)| last + 1 < end) {
            if part.len() as u64 == missing {
                return self.places.append(part);
            }
            self.places.extend((end - missing..end).map(|number| (number, None)));
        }
        let places = &mut self.places[..];
        for (number, entry) in part.drain(..) {
            places[places.len() - (end - number) as usize].1 = entry;
        }
    }

    /// Removes entries from the front for as long as `take` returns true. It sees them
    /// where they lie, since moving each out would cost more than the rest of its answer.
    #[inline]
    pub(super) fn pop_while(&mut self, mut take: impl FnMut(u64, &mut T) -> bool) {
        let (mut start, mut len) = (self.start, self.len);
        for (number, place) in &mut self.places[start..] {
            count_steps(1);
            if let Some(entry) = place {
                if !take(*number, entry) {
                    break;
                }
                *place = None;
                len -= 1;
            }
            start += 1;
        }
        (self.start, self.len) = (start, len);
        self.compact();
    }

    /// Moves the first `entries` to the end of `other`.
    pub(super) fn move_front(&mut self, entries: usize, other: &mut Self) {
        other.places.reserve(entries);
        (self.len, other.len) = (self.len - entries, other.len + entries);
        let places = self.places[self.start..].iter_mut().inspect(|_| self.start += 1);
        let places = places.filter(|(_, entry)| entry.is_some()).take(entries);
        other.places.extend(places.map(|(number, entry)| (*number, entry.take())));
        count_steps(entries);
        self.compact();
    }

    pub(super) fn get_mut(&mut self, number: u64) -> Option<&mut T> {
        self.place(number)?.as_mut()
    }

    pub(super) fn remove(&mut self, number: u64) -> Option<T> {
        let entry = self.place(number)?.take()?;
        self.len -= 1;
        self.compact();
        Some(entry)
    }

    /// The entries numbered `from` or higher.
    pub(super) fn iter_from(&mut self, from: u64) -> impl Iterator<Item = (u64, &mut T)> {
        let places = &mut self.places[self.start..];
        let skipped = places.partition_point(|&(number, _)| number < from);
        let places = places[skipped..].iter_mut().inspect(|_| count_steps(1));
        places.filter_map(|(number, entry)| Some((*number, entry.as_mut()?)))
    }

    pub(super) fn iter_rev(&self) -> impl Iterator<Item = &T> {
        self.places.iter().rev().filter_map(|(_, entry)| entry.as_ref())
    }

    /// Moves all entries of `other` here, each to the place of its number.
    pub(super) fn merge(&mut self, other: &mut Self) {
        if self.len == 0 {
            return mem::swap(self, other);
        }
        other.move_front(other.len, self);
        count_steps(self.places.len());
        self.close_gaps();
        self.places.sort_unstable_by_key(|&(number, _)| number);
    }

    fn place(&mut self, number: u64) -> Option<&mut Option<T>> {
        count_steps(1);
        let index = self.places.binary_search_by_key(&number, |&(number, _)| number).ok()?;
        Some(&mut self.places[index].1)
    }

    /// Gives back what a spike has left, but keeps room for `retained` entries.
    pub(super) fn shrink(&mut self, retained: usize) {
        self.shrink_for(self.len, retained);
    }

    /// Leaves a margin, so that batches which vary in size do not reallocate.
    fn shrink_for(&mut self, entries: usize, retained: usize) {
        if self.places.capacity() > retained && self.places.capacity() > 4 * entries {
            self.places.shrink_to(retained.max(entries));
        }
    }

    #[inline]
    fn compact(&mut self) {
        let used = self.places.len();
        if used > 2 * self.len {
            self.close_gaps();
            self.shrink_for(used, RETAINED);
        }
    }

    fn close_gaps(&mut self) {
        count_steps(self.places.len());
        self.start = 0;
        match self.len {
            0 => self.places.clear(),
            _ => self.places.retain(|(_, entry)| entry.is_some()),
        }
    }
}

#[inline]
fn count_steps(_steps: usize) {
    #[cfg(test)]
    super::growth::count_steps(_steps);
}
