//! Storage with stable keys that gives its memory back after a spike.
//!
//! Entries are filled in and emptied where they lie. Moving them in and out would cost more than
//! the rest of a call.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

/// Room for this many entries is never given back, so that ordinary bursts allocate nothing.
pub(super) const RETAINED: usize = 2048;

/// Valid from `take` until `release`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key(NonZeroU32);

impl Key {
    fn at(index: usize) -> Self {
        let key = u32::try_from(index + 1).ok().and_then(NonZeroU32::new);
        Self(key.expect("memory runs out before four billion callers wait"))
    }

    #[inline]
    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

// The order of fields is explained at `Shared`.
#[repr(C)]
pub(super) struct Slab<T> {
    first_vacant: Option<Key>,
    len: u32,
    slots: Vec<Slot<T>>,
    /// Entries whose slot was cut off by shrinking. Without this, one long-lived entry with a high
    /// key would pin all the memory below it.
    stragglers: HashMap<Key, T>,
}

/// A cache line each, since neighbours are used by different threads.
#[repr(align(64))]
struct Slot<T> {
    value: T,
    is_taken: bool,
    next_vacant: Option<Key>,
}

impl<T: Default> Slab<T> {
    pub(super) fn new() -> Self {
        Self { first_vacant: None, len: 0, slots: Vec::new(), stragglers: HashMap::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.len as usize
    }

    /// An entry as its last user left it.
    #[inline]
    pub(super) fn take(&mut self) -> (Key, &mut T) {
        let key = self.first_vacant.unwrap_or_else(|| self.grow());
        let slot = &mut self.slots[key.index()];
        slot.is_taken = true;
        self.first_vacant = slot.next_vacant;
        self.len += 1;
        (key, &mut slot.value)
    }

    /// The entry must own nothing any more.
    #[inline]
    pub(super) fn release(&mut self, key: Key) {
        match self.slots.get_mut(key.index()) {
            Some(slot) => {
                slot.is_taken = false;
                slot.next_vacant = self.first_vacant.replace(key);
            }
            None => _ = self.remove_straggler(key),
        }
        self.len -= 1;
        if self.slots.len() > RETAINED.max(self.len() * 4) {
            self.shrink();
        }
    }

    /// Adds a vacant slot, after taking back the stragglers whose keys lie on the way.
    #[cold]
    fn grow(&mut self) -> Key {
        loop {
            let key = Key::at(self.slots.len());
            let straggler = self.remove_straggler(key);
            let is_taken = straggler.is_some();
            let value = straggler.unwrap_or_default();
            self.slots.push(Slot { value, is_taken, next_vacant: None });
            if !is_taken {
                return key;
            }
        }
    }

    /// Halves the slots. The releases that left three quarters of them vacant pay for it.
    #[cold]
    fn shrink(&mut self) {
        count_steps(self.slots.len());
        let keep = RETAINED.max(self.slots.len() / 2);
        let cut = (keep..).zip(self.slots.drain(keep..)).filter(|(_, slot)| slot.is_taken);
        self.stragglers.extend(cut.map(|(index, slot)| (Key::at(index), slot.value)));
        self.slots.shrink_to_fit();

        self.first_vacant = None;
        for (index, slot) in self.slots.iter_mut().enumerate().rev() {
            if !slot.is_taken {
                slot.next_vacant = self.first_vacant.replace(Key::at(index));
            }
        }
    }

    #[cold]
    fn remove_straggler(&mut self, key: Key) -> Option<T> {
        let value = self.stragglers.remove(&key)?;
        self.stragglers.shrink_to_fit();
        Some(value)
    }
}

impl<T> Index<Key> for Slab<T> {
    type Output = T;

    #[inline]
    fn index(&self, key: Key) -> &T {
        count_steps(1);
        match self.slots.get(key.index()) {
            Some(slot) => &slot.value,
            None => straggler(&self.stragglers, key),
        }
    }
}

impl<T> IndexMut<Key> for Slab<T> {
    #[inline]
    fn index_mut(&mut self, key: Key) -> &mut T {
        count_steps(1);
        match self.slots.get_mut(key.index()) {
            Some(slot) => &mut slot.value,
            None => straggler_mut(&mut self.stragglers, key),
        }
    }
}

const STALE: &str = "a key is not used after its release";

#[cold]
fn straggler<T>(stragglers: &HashMap<Key, T>, key: Key) -> &T {
    stragglers.get(&key).expect(STALE)
}

#[cold]
fn straggler_mut<T>(stragglers: &mut HashMap<Key, T>, key: Key) -> &mut T {
    stragglers.get_mut(&key).expect(STALE)
}

#[inline]
fn count_steps(_steps: usize) {
    #[cfg(test)]
    super::growth::count_steps(_steps);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_are_halved_once_under_a_quarter_are_taken() {
        let mut slab = Slab::<()>::new();
        let mut keys: Vec<_> = (0..RETAINED * 8).map(|_| slab.take().0).collect();
        for (taken, slots) in [(RETAINED * 2, RETAINED * 8), (RETAINED * 2 - 1, RETAINED * 4)] {
            keys.drain(taken..).for_each(|key| slab.release(key));
            assert_eq!(slab.slots.len(), slots);
        }
    }
}
