//! What the clones of a `Sequences` share: each key is absent, opening or open.
//!
//! Of other people's code, only a key's `Hash` and `Eq` run under the lock. So whatever is taken
//! out is dropped after it, and coalescers, which may wake their workers, are asked outside it.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;
use std::num::NonZeroUsize;
use std::sync::{Arc, Weak};

use super::lru::{List, Lru, Offer, Tick, release_spare_room};
use super::run::{BoxFuture, Run, Waiter};
use super::striped::Lock;
use crate::Coalesce;
use crate::util::unwind::contain;

const DEFAULT_MAX_OPEN: usize = 10_000;
/// An open stops asking keys that were in use earlier once this many still are.
const RECHECKS: usize = 8;

type Open<K, T> = dyn Fn(K) -> BoxFuture<Coalesce<T>> + Send + Sync;

pub(super) struct Table<K, T> {
    open: Box<Open<K, T>>,
    keys: Lock<Keys<K, T>>,
}

struct Keys<K, T> {
    open: Lru<K, Coalesce<T>>,
    /// Weak, so that a run ends when its last caller leaves.
    opening: HashMap<K, Weak<Run<Coalesce<T>>>>,
    max_open: usize,
}

/// A run's place in `opening`, which it gives up however it ends.
struct Claim<K: Hash + Eq, T> {
    table: Arc<Table<K, T>>,
    key: K,
    run: Weak<Run<Coalesce<T>>>,
}

impl<K, T> Table<K, T> {
    pub(super) fn new(open: Box<Open<K, T>>) -> Self {
        let keys = Keys { open: Lru::new(), opening: HashMap::new(), max_open: DEFAULT_MAX_OPEN };
        Self { open, keys: Lock::new(keys) }
    }

    pub(super) fn set_max_open(&self, max_open: NonZeroUsize) {
        self.keys.write().max_open = max_open.get();
    }

    /// How many keys are open, and how many may be.
    pub(super) fn occupancy(&self) -> (usize, usize) {
        self.keys.read(|keys| (keys.open.len(), keys.max_open))
    }
}

impl<K: Hash + Eq + Clone + Send + Sync + 'static, T: 'static> Table<K, T> {
    /// The handle is cloned under the lock, so an eviction sees either it or the use.
    pub(super) fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Coalesce<T>>
    where
        K: Borrow<Q>,
    {
        self.keys.read(|keys| keys.open.get(key).cloned())
    }

    /// Joins the key's run, or begins one. `None` if the key has opened meanwhile.
    pub(super) fn join(self: &Arc<Self>, key: K) -> Option<Waiter<Coalesce<T>>> {
        let own = Arc::new_cyclic(|run| {
            let claim = Claim { table: self.clone(), key: key.clone(), run: run.clone() };
            Run::new(Box::pin(async move {
                let coalescer = (claim.table.open)(claim.key.clone()).await?;
                claim.fulfil(coalescer.clone());
                Ok(coalescer)
            }))
        });
        // Declared last, so released before `own` or `key` is dropped.
        let mut keys = self.keys.write();
        if keys.open.get(&key).is_some() {
            return None;
        }
        match keys.opening.get_mut(&key) {
            Some(run) => match run.upgrade() {
                Some(other) => return Some(other.wait()),
                None => *run = Arc::downgrade(&own),
            },
            None => _ = keys.opening.insert(key, Arc::downgrade(&own)),
        }
        Some(own.wait())
    }

    pub(super) fn forget<Q: Hash + Eq + ?Sized>(&self, key: &Q)
    where
        K: Borrow<Q>,
    {
        let mut keys = self.keys.write();
        let _removed = (keys.open.remove(key), keys.opening.remove_entry(key));
        drop(keys);
    }

    pub(super) fn closed(&self) -> Vec<K> {
        let entries = self.keys.read(|keys| keys.open.entries());
        entries.iter().filter(|it| it.value.is_closed()).map(|it| it.key.clone()).collect()
    }

    /// Drops keys that were last used before `end`, until few enough are open.
    fn make_room(&self, end: Tick) {
        for (list, mut patience) in [(List::Offered, RECHECKS), (List::Used, usize::MAX)] {
            while patience > 0 {
                let Some(offer) = self.offer(list, end) else { break };
                patience -= usize::from(!self.evict(offer));
            }
        }
    }

    fn offer(&self, list: List, end: Tick) -> Option<Offer<K, Coalesce<T>>> {
        // Most of the time there is none, and reading is cheaper.
        self.keys.read(|keys| keys.has_surplus() && !keys.open.is_empty(list)).then_some(())?;
        self.keys.write().surplus()?.offer(list, end)
    }

    /// Only this table can give an unused coalescer a new handle, and `Lru::evict` sees if it has.
    fn evict(&self, offer: Offer<K, Coalesce<T>>) -> bool {
        let coalescer = &offer.entry.value;
        if !coalescer.is_unused() || coalescer.is_closed() {
            return false;
        }
        let removed = self.keys.write().surplus().and_then(|open| open.evict(&offer));
        let is_evicted = removed.is_some();
        // A panic while another key is dropped is no reason for this open to fail.
        let _ = contain(|| drop((removed, offer)));
        is_evicted
    }
}

impl<K, T> Keys<K, T> {
    fn has_surplus(&self) -> bool {
        self.open.len() > self.max_open
    }

    /// The open keys, if there are too many.
    fn surplus(&mut self) -> Option<&mut Lru<K, Coalesce<T>>> {
        self.has_surplus().then_some(&mut self.open)
    }
}

impl<K: Hash + Eq + Clone + Send + Sync + 'static, T: 'static> Claim<K, T> {
    /// Makes the key open, unless it was forgotten during the run.
    fn fulfil(&self, coalescer: Coalesce<T>) {
        let copy = self.key.clone();
        let mut keys = self.table.keys.write();
        let Some(key) = self.release(&mut keys) else { return };
        let now = keys.open.insert([key, copy], coalescer);
        drop(keys);
        self.table.make_room(now);
    }
}

impl<K: Hash + Eq, T> Claim<K, T> {
    fn is_held(&self, keys: &Keys<K, T>) -> bool {
        keys.opening.get(&self.key).is_some_and(|run| run.ptr_eq(&self.run))
    }

    /// Returns the map's copy of the key, if the place was still this run's.
    fn release(&self, keys: &mut Keys<K, T>) -> Option<K> {
        self.is_held(keys).then_some(())?;
        let (key, _) = keys.opening.remove_entry(&self.key)?;
        release_spare_room(&mut keys.opening);
        Some(key)
    }
}

impl<K: Hash + Eq, T> Drop for Claim<K, T> {
    fn drop(&mut self) {
        if self.table.keys.read(|keys| self.is_held(keys)) {
            let _key = self.release(&mut self.table.keys.write());
        }
    }
}
