//! A vector of numbered entries, in ascending order, that supports cheap removal at any position.

use std::mem;

/// Capacity for this many entries is never freed, so that ordinary bursts do not allocate.
pub(crate) const RETAINED: usize = 2048;

/// Entries by their numbers, in ascending order. `None` is a gap.
pub(crate) type Positions<T> = Vec<(u64, Option<T>)>;

/// Removing an entry creates a gap. The vector is compacted when gaps outnumber entries, so memory
/// stays proportional to the number of entries, at a constant amortized cost.
pub(super) struct GapVec<T> {
    positions: Positions<T>,
    /// There are only gaps before this index.
    start: usize,
    len: usize,
}

impl<T> Default for GapVec<T> {
    fn default() -> Self {
        Self { positions: Vec::new(), start: 0, len: 0 }
    }
}

impl<T> GapVec<T> {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Appends an entry. Its number must be higher than all existing numbers.
    pub(super) fn push(&mut self, number: u64, entry: T) {
        count_steps(1);
        self.len += 1;
        self.positions.push((number, Some(entry)));
    }

    /// Inserts one `part` of the `missing` entries that are numbered just below `end`. `part` must
    /// have no gaps, and no other method may be called until all parts are inserted.
    ///
    /// Each number occurs exactly once, so an entry's position follows from its number without
    /// sorting.
    #[inline]
    pub(super) fn interleave(&mut self, part: &mut Positions<T>, missing: u64, end: u64) {
        count_steps(part.len());
        self.len += part.len();
        if self.positions.last().is_none_or(|&(last, _)| last + 1 < end) {
            if part.len() as u64 == missing {
                return self.positions.append(part);
            }
            self.positions.extend((end - missing..end).map(|number| (number, None)));
        }
        let positions = &mut self.positions[..];
        for (number, entry) in part.drain(..) {
            positions[positions.len() - (end - number) as usize].1 = entry;
        }
    }

    /// Removes entries from the front while `take` returns `true`. `take` gets each entry by
    /// reference, because moving a waiter out would cost more than answering it.
    #[inline]
    pub(super) fn pop_while(&mut self, mut take: impl FnMut(u64, &mut T) -> bool) {
        let (mut start, mut len) = (self.start, self.len);
        for (number, position) in &mut self.positions[start..] {
            count_steps(1);
            if let Some(entry) = position {
                if !take(*number, entry) {
                    break;
                }
                *position = None;
                len -= 1;
            }
            start += 1;
        }
        (self.start, self.len) = (start, len);
        self.compact();
    }

    /// Moves the first `entries` to the end of `other`.
    pub(super) fn move_front(&mut self, entries: usize, other: &mut Self) {
        other.positions.reserve(entries);
        (self.len, other.len) = (self.len - entries, other.len + entries);
        let positions = self.positions[self.start..].iter_mut().inspect(|_| self.start += 1);
        let positions = positions.filter(|(_, entry)| entry.is_some()).take(entries);
        other.positions.extend(positions.map(|(number, entry)| (*number, entry.take())));
        count_steps(entries);
        self.compact();
    }

    pub(super) fn get_mut(&mut self, number: u64) -> Option<&mut T> {
        self.position(number)?.as_mut()
    }

    pub(super) fn remove(&mut self, number: u64) -> Option<T> {
        let entry = self.position(number)?.take()?;
        self.len -= 1;
        self.compact();
        Some(entry)
    }

    /// Iterates over the entries numbered `from` or higher.
    pub(super) fn iter_from(&mut self, from: u64) -> impl Iterator<Item = (u64, &mut T)> {
        let positions = &mut self.positions[self.start..];
        let skipped = positions.partition_point(|&(number, _)| number < from);
        let positions = positions[skipped..].iter_mut().inspect(|_| count_steps(1));
        positions.filter_map(|(number, entry)| Some((*number, entry.as_mut()?)))
    }

    pub(super) fn iter_rev(&self) -> impl Iterator<Item = &T> {
        self.positions.iter().rev().filter_map(|(_, entry)| entry.as_ref())
    }

    /// Moves all entries of `other` into this vector, keeping the numbers in order.
    pub(super) fn merge(&mut self, other: &mut Self) {
        if self.len == 0 {
            return mem::swap(self, other);
        }
        other.move_front(other.len, self);
        count_steps(self.positions.len());
        self.close_gaps();
        self.positions.sort_unstable_by_key(|&(number, _)| number);
    }

    fn position(&mut self, number: u64) -> Option<&mut Option<T>> {
        count_steps(1);
        let index = self.positions.binary_search_by_key(&number, |&(number, _)| number).ok()?;
        Some(&mut self.positions[index].1)
    }

    /// Frees the memory that a burst left behind, but keeps capacity for `retained` entries.
    pub(super) fn shrink(&mut self, retained: usize) {
        self.shrink_for(self.len, retained);
    }

    /// Shrinks only if most of the capacity is unused, so that varying batch sizes do not
    /// reallocate.
    fn shrink_for(&mut self, entries: usize, retained: usize) {
        if self.positions.capacity() > retained && self.positions.capacity() > 4 * entries {
            self.positions.shrink_to(retained.max(entries));
        }
    }

    #[inline]
    fn compact(&mut self) {
        let used = self.positions.len();
        if used > 2 * self.len {
            self.close_gaps();
            self.shrink_for(used, RETAINED);
        }
    }

    fn close_gaps(&mut self) {
        count_steps(self.positions.len());
        self.start = 0;
        match self.len {
            0 => self.positions.clear(),
            _ => self.positions.retain(|(_, entry)| entry.is_some()),
        }
    }
}

#[inline]
fn count_steps(_steps: usize) {
    #[cfg(test)]
    super::growth::count_steps(_steps);
}
