//! Storage with stable keys that gives its memory back after a spike.

use std::collections::HashMap;
use std::mem;
use std::num::NonZeroUsize;
use std::ops::{Index, IndexMut};

/// Room for this many entries is never given back, so that ordinary bursts allocate nothing.
pub(crate) const RETAINED: usize = 2048;

/// Valid from `insert` until `remove`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key(NonZeroUsize);

impl Key {
    fn at(index: usize) -> Self {
        Self(NonZeroUsize::MIN.saturating_add(index))
    }

    fn index(self) -> usize {
        self.0.get() - 1
    }
}

pub(super) struct Slab<T> {
    slots: Vec<Slot<T>>,
    /// Entries whose slot was cut off by shrinking. Without this, one long-lived entry with a high
    /// key would pin all the memory below it.
    stragglers: HashMap<Key, T>,
    first_vacant: Option<Key>,
    len: usize,
}

enum Slot<T> {
    Taken(T),
    Vacant { next: Option<Key> },
}

impl<T> Slab<T> {
    pub(super) fn new() -> Self {
        Self { slots: Vec::new(), stragglers: HashMap::new(), first_vacant: None, len: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn insert(&mut self, value: T) -> Key {
        let key = self.first_vacant.unwrap_or_else(|| self.grow());
        match mem::replace(&mut self.slots[key.index()], Slot::Taken(value)) {
            Slot::Vacant { next } => self.first_vacant = next,
            Slot::Taken(_) => unreachable!("only vacant slots are chained"),
        }
        self.len += 1;
        key
    }

    #[inline]
    pub(super) fn remove(&mut self, key: Key) -> T {
        let value = match self.slots.get_mut(key.index()) {
            Some(slot) => {
                let next = self.first_vacant.replace(key);
                mem::replace(slot, Slot::Vacant { next }).into_value()
            }
            None => self.remove_straggler(key),
        };
        self.len -= 1;
        if self.slots.len() > RETAINED.max(self.len * 4) {
            self.shrink();
        }
        value.expect(STALE)
    }

    /// Adds a vacant slot, after taking back the stragglers whose keys lie on the way.
    #[cold]
    fn grow(&mut self) -> Key {
        while let Some(value) = self.remove_straggler(Key::at(self.slots.len())) {
            self.slots.push(Slot::Taken(value));
        }
        self.slots.push(Slot::Vacant { next: None });
        Key::at(self.slots.len() - 1)
    }

    /// Halves the slots. The removals that left three quarters of them vacant pay for it.
    #[cold]
    fn shrink(&mut self) {
        #[cfg(test)]
        super::growth::count_steps(self.slots.len());
        let keep = RETAINED.max(self.slots.len() / 2);
        let cut = (keep..).zip(self.slots.drain(keep..));
        self.stragglers
            .extend(cut.filter_map(|(index, slot)| Some((Key::at(index), slot.into_value()?))));
        self.slots.shrink_to_fit();

        self.first_vacant = None;
        for (index, slot) in self.slots.iter_mut().enumerate().rev() {
            if let Slot::Vacant { next } = slot {
                *next = self.first_vacant.replace(Key::at(index));
            }
        }
    }

    #[cold]
    fn remove_straggler(&mut self, key: Key) -> Option<T> {
        let value = self.stragglers.remove(&key)?;
        self.stragglers.shrink_to(self.stragglers.len() * 2);
        Some(value)
    }
}

const STALE: &str = "a key is not used after its removal";

impl<T> Slot<T> {
    fn into_value(self) -> Option<T> {
        match self {
            Self::Taken(value) => Some(value),
            Self::Vacant { .. } => None,
        }
    }
}

impl<T> Index<Key> for Slab<T> {
    type Output = T;

    #[inline]
    fn index(&self, key: Key) -> &T {
        #[cfg(test)]
        super::growth::count_steps(1);
        match self.slots.get(key.index()) {
            Some(Slot::Taken(value)) => value,
            _ => straggler(&self.stragglers, key),
        }
    }
}

impl<T> IndexMut<Key> for Slab<T> {
    #[inline]
    fn index_mut(&mut self, key: Key) -> &mut T {
        #[cfg(test)]
        super::growth::count_steps(1);
        match self.slots.get_mut(key.index()) {
            Some(Slot::Taken(value)) => value,
            _ => straggler_mut(&mut self.stragglers, key),
        }
    }
}

#[cold]
fn straggler<T>(stragglers: &HashMap<Key, T>, key: Key) -> &T {
    stragglers.get(&key).expect(STALE)
}

#[cold]
fn straggler_mut<T>(stragglers: &mut HashMap<Key, T>, key: Key) -> &mut T {
    stragglers.get_mut(&key).expect(STALE)
}
