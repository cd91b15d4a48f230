//! The open keys, and the order in which they are offered for eviction.
//!
//! A use only stamps its entry, which needs no exclusive access. The lists catch up when an entry
//! reaches their head, so an open does a constant amount of work, averaged over opens and uses.

use std::borrow::Borrow;
use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::striped::Clock;

/// A moment on the map's own clock. No two events have the same.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tick(u64);

/// Every entry is on one of these.
#[derive(Clone, Copy)]
pub(super) enum List {
    /// By a use, which need not be the last.
    Used,
    /// Those that were offered and are still here, by the offer. Keeping them apart spares each
    /// open a walk past all that cannot be dropped.
    Offered,
}

pub(super) struct Lru<K, V> {
    slots: HashMap<K, Slot<K, V>>,
    lists: [BTreeMap<Tick, Arc<Entry<K, V>>>; 2],
    clock: Clock,
}

struct Slot<K, V> {
    entry: Arc<Entry<K, V>>,
    place: (List, Tick),
}

pub(super) struct Entry<K, V> {
    pub(super) key: K,
    pub(super) value: V,
    last_use: AtomicU64,
}

/// An entry that is next in line, for the caller to look at without holding the map.
pub(super) struct Offer<K, V> {
    pub(super) entry: Arc<Entry<K, V>>,
    made: Tick,
}

/// What a removal took out, for the caller to drop once it has let go of the map.
pub(super) type Removed<K, V> = (K, Arc<Entry<K, V>>);

impl<K, V> Entry<K, V> {
    fn last_use(&self) -> Tick {
        Tick(self.last_use.load(Ordering::Relaxed))
    }
}

impl<K, V> Lru<K, V> {
    pub(super) fn new() -> Self {
        Self { slots: HashMap::new(), lists: Default::default(), clock: Clock::new() }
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

    fn tick(&mut self) -> Tick {
        Tick(self.clock.tick_all())
    }
}

impl<K: Hash + Eq, V> Lru<K, V> {
    /// Counts as a use.
    pub(super) fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        let entry = &self.slots.get(key)?.entry;
        entry.last_use.store(self.clock.tick(), Ordering::Relaxed);
        Some(&entry.value)
    }

    /// Takes two copies of a key that is absent, so as not to run its `clone`.
    pub(super) fn insert(&mut self, [key, copy]: [K; 2], value: V) -> Tick {
        let now = self.tick();
        let entry = Arc::new(Entry { key: copy, value, last_use: AtomicU64::new(now.0) });
        self.slots.insert(key, Slot { entry: entry.clone(), place: (List::Used, now) });
        self.lists[List::Used as usize].insert(now, entry);
        now
    }

    pub(super) fn remove<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<Removed<K, V>>
    where
        K: Borrow<Q>,
    {
        let (key, Slot { entry, place: (list, tick) }) = self.slots.remove_entry(key)?;
        self.lists[list as usize].remove(&tick);
        release_spare_room(&mut self.slots);
        Some((key, entry))
    }

    /// Offers the head of `list`, if it was last used or offered before `end`.
    pub(super) fn offer(&mut self, list: List, end: Tick) -> Option<Offer<K, V>> {
        loop {
            let head = self.lists[list as usize].first_entry().filter(|head| *head.key() < end)?;
            let (listed, entry) = head.remove_entry();
            if entry.last_use() <= listed {
                let made = self.tick();
                self.relist(entry.clone(), List::Offered, made);
                return Some(Offer { entry, made });
            }
            let last_use = entry.last_use();
            self.relist(entry, List::Used, last_use);
        }
    }

    /// Removes the entry, unless it has been used or removed since the offer.
    pub(super) fn evict(&mut self, Offer { entry, made }: &Offer<K, V>) -> Option<Removed<K, V>> {
        let is_same = Arc::ptr_eq(&self.slots.get(&entry.key)?.entry, entry);
        if is_same && entry.last_use() < *made { self.remove(&entry.key) } else { None }
    }

    fn relist(&mut self, entry: Arc<Entry<K, V>>, list: List, tick: Tick) {
        if let Some(slot) = self.slots.get_mut(&entry.key) {
            slot.place = (list, tick);
            self.lists[list as usize].insert(tick, entry);
        }
    }
}

/// Gives back the memory of a burst.
pub(super) fn release_spare_room<K: Hash + Eq, V>(map: &mut HashMap<K, V>) {
    let enough = map.len().max(16) * 2;
    if map.capacity() > enough * 4 {
        map.shrink_to(enough);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Another thread gets in between an offer and its eviction.
    #[test]
    fn key_that_was_used_or_replaced_since_its_offer_is_not_evicted() {
        let is_evicted_after = |meanwhile: fn(&mut Lru<u8, ()>)| {
            let mut lru = Lru::new();
            lru.insert([0; 2], ());
            let end = lru.insert([1; 2], ());
            let offer = lru.offer(List::Used, end).unwrap();
            meanwhile(&mut lru);
            lru.evict(&offer).is_some()
        };
        assert!(is_evicted_after(|lru| _ = lru.get(&1)));
        assert!(!is_evicted_after(|lru| _ = lru.get(&0)));
        assert!(!is_evicted_after(|lru| {
            lru.remove(&0);
            lru.insert([0; 2], ());
        }));
    }
}
