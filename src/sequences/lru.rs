//! The open keys, and the order in which they are examined for eviction.
//!
//! A use only stores a tick in its entry, which needs no exclusive access. An entry moves to its
//! right position in the lists only when it reaches the head of one. A linked hash map would
//! need exclusive access for every use, which makes `Sequences::fresh` up to 30% slower on two
//! threads.

use std::borrow::Borrow;
use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::striped::Clock;

/// A moment on the map's logical clock. No two events have the same tick.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tick(u64);

/// Every entry is on exactly one of these lists.
#[derive(Clone, Copy)]
pub(super) enum List {
    /// Ordered by the tick of a use, which need not be the entry's latest use.
    Used,
    /// Former candidates that were not evicted, ordered by when they were chosen. They are kept
    /// apart so that an open does not have to walk past every key that cannot be evicted.
    Examined,
}

pub(super) struct Lru<K, V> {
    slots: HashMap<K, Slot<K, V>>,
    lists: [BTreeMap<Tick, Arc<Entry<K, V>>>; 2],
    clock: Clock,
    /// The tick of the last [`snapshot`](Self::snapshot).
    last_snapshot: AtomicU64,
}

struct Slot<K, V> {
    entry: Arc<Entry<K, V>>,
    position: (List, Tick),
}

pub(super) struct Entry<K, V> {
    pub(super) key: K,
    pub(super) value: V,
    last_use: AtomicU64,
}

/// What [`Lru::take_head`] did with the head of a list.
pub(super) enum Head<K, V> {
    Candidate(Candidate<K, V>),
    /// The entry had been used since it was listed, so it moved to its new position.
    Requeued,
}

/// The next entry to evict. The caller examines it without holding the lock.
pub(super) struct Candidate<K, V> {
    pub(super) entry: Arc<Entry<K, V>>,
    chosen: Tick,
}

/// A removed entry, which the caller must drop after it has released the lock.
pub(super) type Removed<K, V> = (K, Arc<Entry<K, V>>);

impl<K, V> Entry<K, V> {
    fn last_use(&self) -> Tick {
        Tick(self.last_use.load(Ordering::Relaxed))
    }
}

impl<K, V> Lru<K, V> {
    pub(super) fn new() -> Self {
        let (slots, lists, last_snapshot) = Default::default();
        Self { slots, lists, clock: Clock::new(), last_snapshot }
    }

    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn is_empty(&self, list: List) -> bool {
        self.lists[list as usize].is_empty()
    }

    pub(super) fn entries(&self) -> Vec<Arc<Entry<K, V>>> {
        self.slots.values().map(|slot| slot.entry.clone()).collect()
    }

    /// Returns each entry with a clone of its value. This is not a use, but it stops the eviction
    /// of the current candidates, which may have been examined before the clones existed.
    pub(super) fn snapshot(&self) -> Vec<(Arc<Entry<K, V>>, V)>
    where
        V: Clone,
    {
        self.last_snapshot.store(self.clock.tick(), Ordering::Relaxed);
        self.slots.values().map(|slot| (slot.entry.clone(), slot.entry.value.clone())).collect()
    }

    fn tick(&mut self) -> Tick {
        Tick(self.clock.tick_all())
    }
}

impl<K: Hash + Eq, V> Lru<K, V> {
    /// Looks up a key, which counts as a use.
    #[inline]
    pub(super) fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        let entry = &self.slots.get(key)?.entry;
        entry.last_use.store(self.clock.tick(), Ordering::Relaxed);
        Some(&entry.value)
    }

    /// Adds an absent key. It takes two copies, so that the key's `clone` never runs under the lock.
    pub(super) fn insert(&mut self, [key, copy]: [K; 2], value: V) -> Tick {
        let now = self.tick();
        let entry = Arc::new(Entry { key: copy, value, last_use: AtomicU64::new(now.0) });
        self.slots.insert(key, Slot { entry: entry.clone(), position: (List::Used, now) });
        self.lists[List::Used as usize].insert(now, entry);
        now
    }

    pub(super) fn remove<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<Removed<K, V>>
    where
        K: Borrow<Q>,
    {
        let (key, Slot { entry, position: (list, tick) }) = self.slots.remove_entry(key)?;
        self.lists[list as usize].remove(&tick);
        shrink_if_sparse(&mut self.slots);
        Some((key, entry))
    }

    /// Takes the head of `list`, if it is listed before `end`.
    pub(super) fn take_head(&mut self, list: List, end: Tick) -> Option<Head<K, V>> {
        let head = self.lists[list as usize].first_entry().filter(|head| *head.key() < end)?;
        let (listed, entry) = head.remove_entry();
        let last_use = entry.last_use();
        if last_use > listed {
            self.relist(entry, List::Used, last_use);
            return Some(Head::Requeued);
        }
        let chosen = self.tick();
        self.relist(entry.clone(), List::Examined, chosen);
        Some(Head::Candidate(Candidate { entry, chosen }))
    }

    /// Removes the candidate, unless it has been used, cloned or removed since it was chosen.
    pub(super) fn evict(&mut self, candidate: &Candidate<K, V>) -> Option<Removed<K, V>> {
        let Candidate { entry, chosen } = candidate;
        let is_same = Arc::ptr_eq(&self.slots.get(&entry.key)?.entry, entry);
        let last_access = entry.last_use().max(Tick(*self.last_snapshot.get_mut()));
        if is_same && last_access < *chosen { self.remove(&entry.key) } else { None }
    }

    fn relist(&mut self, entry: Arc<Entry<K, V>>, list: List, tick: Tick) {
        if let Some(slot) = self.slots.get_mut(&entry.key) {
            slot.position = (list, tick);
            self.lists[list as usize].insert(tick, entry);
        }
    }
}

/// Frees the capacity that a burst of keys has left behind.
pub(super) fn shrink_if_sparse<K: Hash + Eq, V>(map: &mut HashMap<K, V>) {
    let enough = map.len().max(16) * 2;
    if map.capacity() > enough * 4 {
        map.shrink_to(enough);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Another thread takes the lock between the choice of a candidate and its eviction.
    #[test]
    fn candidate_that_was_used_cloned_or_replaced_is_not_evicted() {
        let is_evicted_after = |meanwhile: fn(&mut Lru<u8, ()>)| {
            let mut lru = Lru::new();
            lru.insert([0; 2], ());
            let end = lru.insert([1; 2], ());
            lru.snapshot();
            let Some(Head::Candidate(candidate)) = lru.take_head(List::Used, end) else { panic!() };
            meanwhile(&mut lru);
            lru.evict(&candidate).is_some()
        };
        assert!(is_evicted_after(|lru| _ = lru.get(&1)));
        assert!(!is_evicted_after(|lru| _ = lru.get(&0)));
        assert!(!is_evicted_after(|lru| _ = lru.snapshot()));
        assert!(!is_evicted_after(|lru| {
            lru.remove(&0);
            lru.insert([0; 2], ());
        }));
    }
}
