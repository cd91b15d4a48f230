//! The values that are in use, as plain ordinals.
//!
//! A *pin* is a lower bound on the value of one hold. It starts at the *floor*, which is a value
//! that every later call exceeds, and moves to the hold's own value when that arrives.
//!
//! Holds are far more frequent than horizons, so a hold takes one lock, which its thread rarely
//! shares. Moving or dropping a pin is a plain store. In exchange, [`Pins::horizon`] reads every
//! pin.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use crate::util::sync::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::util::sync::{AtomicU64, CachePadded, Mutex, thread_number};

/// Additional threads share shards.
const SHARDS: usize = if cfg!(coalesce_loom) { 2 } else { 8 };
/// A larger page spreads its allocation over more holds, but one long hold keeps all of it.
const PAGE: usize = if cfg!(coalesce_loom) { 2 } else { 32 };
/// The content of a slot that has no pin.
const EMPTY: u64 = u64::MAX;

type Slots = [AtomicU64; PAGE];
type SharedShard = CachePadded<Mutex<Shard>>;

pub(super) struct Pins {
    floor: CachePadded<AtomicU64>,
    shards: [Arc<SharedShard>; SHARDS],
}

#[derive(Default)]
struct Shard {
    /// The slots of every page that exists, by the page's number.
    pages: BTreeMap<u64, Arc<Slots>>,
    next_number: u64,
    /// The page that has unused slots, and the index of the first.
    open: Option<(Arc<Page>, usize)>,
}

/// Slots that are each used once. Its pins own the page, so it is freed with the last of them.
struct Page {
    slots: Arc<Slots>,
    number: u64,
    shard: Weak<SharedShard>,
}

pub(super) struct Pin {
    page: Arc<Page>,
    index: usize,
}

impl Pins {
    pub(super) fn new(floor: u64) -> Self {
        Self { floor: CachePadded(AtomicU64::new(floor)), shards: Default::default() }
    }

    /// The acquire ordering makes a later call follow the reply that the floor came from.
    #[inline]
    pub(super) fn floor(&self) -> u64 {
        self.floor.load(Acquire)
    }

    /// Raises the floor to at least `ordinal`, and returns the floor.
    pub(super) fn raise_floor(&self, ordinal: u64) -> u64 {
        self.floor.fetch_max(ordinal, AcqRel).max(ordinal)
    }

    /// Pins the floor. Returns the pin and the floor.
    #[inline]
    pub(super) fn pin(&self) -> (Pin, u64) {
        let shared = &self.shards[thread_number() % SHARDS];
        let mut shard = shared.lock();
        let (page, index) = shard.open.take().unwrap_or_else(|| (shard.add_page(shared), 0));
        shard.open = (index + 1 < PAGE).then(|| (page.clone(), index + 1));
        // Both steps must be under the lock. See `horizon`.
        let (pin, floor) = (Pin { page, index }, self.floor());
        pin.set(floor);
        (pin, floor)
    }

    /// Raises the floor to at least `reached`. Returns an ordinal that no current or future pin is
    /// below, and whether any pin exists.
    ///
    /// The floor is raised before the shards are locked. A pin that is made before its shard's turn
    /// is read here, and a pin that is made afterwards starts at the new floor or above. Pins only
    /// rise, so the result never falls.
    pub(super) fn horizon(&self, reached: u64) -> (u64, bool) {
        let floor = self.raise_floor(reached);
        let lowest = self.shards.iter().fold(EMPTY, |lowest, it| lowest.min(it.lock().lowest()));
        (lowest.min(floor), lowest != EMPTY)
    }
}

impl Shard {
    #[cold]
    fn add_page(&mut self, this: &Arc<SharedShard>) -> Arc<Page> {
        let slots = Arc::new(std::array::from_fn(|_| AtomicU64::new(EMPTY)));
        let number = self.next_number;
        self.next_number += 1;
        self.pages.insert(number, slots.clone());
        Arc::new(Page { slots, number, shard: Arc::downgrade(this) })
    }

    fn lowest(&self) -> u64 {
        let slots = self.pages.values().flat_map(|slots| slots.iter());
        slots.fold(EMPTY, |lowest, slot| lowest.min(slot.load(Acquire)))
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        if let Some(shard) = self.shard.upgrade() {
            shard.lock().pages.remove(&self.number);
        }
    }
}

impl Pin {
    /// `ordinal` must not be below the pin. The highest ordinal is pinned one lower, to tell it from
    /// an empty slot.
    #[inline]
    pub(super) fn set(&self, ordinal: u64) {
        self.page.slots[self.index].store(ordinal.min(EMPTY - 1), Relaxed);
    }
}

impl Drop for Pin {
    /// The release ordering makes the holder's work visible to whoever sees the horizon pass.
    #[inline]
    fn drop(&mut self) {
        self.page.slots[self.index].store(EMPTY, Release);
    }
}
