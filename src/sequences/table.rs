//! The state that all clones of a `Sequences` share. Each key is absent, opening or open.
//!
//! The only user code that runs under the lock is a key's `Hash` and `Eq`. Removed entries are
//! therefore dropped after the lock is released. Coalescers are also inspected outside the lock,
//! because that can wake their workers.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;
use std::num::NonZeroUsize;
use std::sync::{Arc, Weak};

#[cfg(feature = "tokio")]
use super::background::Background;
use super::lru::{Candidate, Head, List, Lru, Tick, shrink_if_sparse};
use super::run::{BoxFuture, Run, Waiter};
use super::striped::Lock;
use crate::Coalesce;
use crate::util::unwind::contain;

const DEFAULT_MAX_OPEN: usize = 10_000;
/// The most keys that one open examines for eviction. Later opens continue where it stopped.
const MAX_EVICTION_STEPS: usize = 256;
/// An open stops rechecking earlier candidates once it has found this many still in use.
const MAX_FAILED_RECHECKS: usize = 8;

type Open<K, T> = dyn Fn(K) -> BoxFuture<Coalesce<T>> + Send + Sync;

pub(super) struct Table<K, T> {
    open: Arc<Open<K, T>>,
    keys: Lock<Keys<K, T>>,
}

struct Keys<K, T> {
    open: Lru<K, Coalesce<T>>,
    opening: HashMap<K, Opening<T>>,
    max_open: usize,
    #[cfg(feature = "tokio")]
    finish_abandoned: bool,
}

struct Opening<T> {
    /// Weak, so that a run is dropped with its last waiter.
    run: Weak<Run<Coalesce<T>>>,
    /// With `finish_abandoned`, a task that is one of those waiters.
    #[cfg(feature = "tokio")]
    _background: Option<Arc<Background>>,
}

/// A run's entry in `opening`. Dropping this removes the entry, however the run ends.
struct Claim<K: Hash + Eq, T> {
    /// Weak, so that a run in the background does not keep the map alive.
    table: Weak<Table<K, T>>,
    key: K,
    run: Weak<Run<Coalesce<T>>>,
}

impl<K, T> Table<K, T> {
    pub(super) fn new(open: Arc<Open<K, T>>) -> Self {
        let keys = Keys {
            open: Lru::new(),
            opening: HashMap::new(),
            max_open: DEFAULT_MAX_OPEN,
            #[cfg(feature = "tokio")]
            finish_abandoned: false,
        };
        Self { open, keys: Lock::new(keys) }
    }

    pub(super) fn set_max_open(&self, max_open: NonZeroUsize) {
        self.keys.write().max_open = max_open.get();
    }

    #[cfg(feature = "tokio")]
    pub(super) fn set_finish_abandoned(&self, finish_abandoned: bool) {
        self.keys.write().finish_abandoned = finish_abandoned;
    }

    /// Returns the number of open keys, and `max_open`.
    pub(super) fn occupancy(&self) -> (usize, usize) {
        self.keys.read(|keys| (keys.open.len(), keys.max_open))
    }
}

impl<K: Hash + Eq + Clone + Send + Sync + 'static, T: 'static> Table<K, T> {
    /// The handle is cloned under the lock, so an eviction sees either the handle or the use.
    #[inline]
    pub(super) fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Coalesce<T>>
    where
        K: Borrow<Q>,
    {
        self.keys.read(|keys| keys.open.get(key).cloned())
    }

    /// Waits for the key's run, and starts one if necessary. Returns `None` if the key is open.
    pub(super) fn join(self: &Arc<Self>, key: K) -> Option<Waiter<Coalesce<T>>> {
        let own = Arc::new_cyclic(|run| {
            let claim = Claim { table: Arc::downgrade(self), key: key.clone(), run: run.clone() };
            let open = self.open.clone();
            Run::new(Box::pin(async move {
                let coalescer = open(claim.key.clone()).await?;
                claim.fulfil(coalescer.clone());
                Ok(coalescer)
            }))
        });
        // Declared last, so that it is released before `own` or `key` is dropped.
        let mut keys = self.keys.write();
        if keys.open.get(&key).is_some() {
            return None;
        }
        if let Some(other) = keys.opening.get(&key).and_then(|opening| opening.run.upgrade()) {
            return Some(other.wait());
        }
        #[cfg(feature = "tokio")]
        let background = keys.finish_abandoned.then(Arc::<Background>::default);
        let opening = Opening {
            run: Arc::downgrade(&own),
            #[cfg(feature = "tokio")]
            _background: background.clone(),
        };
        // A run that is being dropped may not have removed its entry yet.
        let _replaced = keys.opening.remove_entry(&key);
        keys.opening.insert(key, opening);
        drop(keys);
        #[cfg(feature = "tokio")]
        background.inspect(|background| background.spawn(own.clone().wait()));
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

    pub(super) fn snapshot(&self) -> Vec<(K, Coalesce<T>)> {
        let entries = self.keys.read(|keys| keys.open.snapshot());
        entries.into_iter().map(|(entry, handle)| (entry.key.clone(), handle)).collect()
    }

    /// Evicts keys that were last used before `end`, until few enough are open or it has taken
    /// [`MAX_EVICTION_STEPS`].
    fn evict_surplus(&self, end: Tick) {
        let mut steps = 0..MAX_EVICTION_STEPS;
        let lists = [(List::Examined, MAX_FAILED_RECHECKS), (List::Used, usize::MAX)];
        for (list, mut failures_left) in lists {
            while failures_left > 0 && steps.next().is_some() {
                match self.take_head(list, end) {
                    Some(Head::Candidate(candidate)) => {
                        failures_left -= usize::from(!self.evict(candidate));
                    }
                    Some(Head::Requeued) => {}
                    None => break,
                }
            }
        }
    }

    fn take_head(&self, list: List, end: Tick) -> Option<Head<K, Coalesce<T>>> {
        // There is usually nothing to evict, and the read lock is cheaper.
        self.keys.read(|keys| keys.has_surplus() && !keys.open.is_empty(list)).then_some(())?;
        self.keys.write().surplus()?.take_head(list, end)
    }

    /// Only this table can make a new handle for an unused coalescer, and `Lru::evict` refuses if
    /// it has done so since it chose the candidate.
    fn evict(&self, candidate: Candidate<K, Coalesce<T>>) -> bool {
        let coalescer = &candidate.entry.value;
        if !coalescer.is_unused() || coalescer.is_closed() {
            return false;
        }
        let removed = self.keys.write().surplus().and_then(|open| open.evict(&candidate));
        let is_evicted = removed.is_some();
        // A panic while another key is dropped must not fail this open.
        let _ = contain(|| drop((removed, candidate)));
        is_evicted
    }
}

impl<K, T> Keys<K, T> {
    fn has_surplus(&self) -> bool {
        self.open.len() > self.max_open
    }

    /// Returns the open keys, if there are too many.
    fn surplus(&mut self) -> Option<&mut Lru<K, Coalesce<T>>> {
        self.has_surplus().then_some(&mut self.open)
    }
}

impl<K: Hash + Eq + Clone + Send + Sync + 'static, T: 'static> Claim<K, T> {
    /// Makes the key open, unless it was forgotten during the run.
    fn fulfil(&self, coalescer: Coalesce<T>) {
        let Some(table) = self.table.upgrade() else { return };
        let copy = self.key.clone();
        let mut keys = table.keys.write();
        let Some((key, _opening)) = self.release(&mut keys) else { return };
        let now = keys.open.insert([key, copy], coalescer);
        drop(keys);
        table.evict_surplus(now);
    }
}

impl<K: Hash + Eq, T> Claim<K, T> {
    fn is_held(&self, keys: &Keys<K, T>) -> bool {
        keys.opening.get(&self.key).is_some_and(|opening| opening.run.ptr_eq(&self.run))
    }

    /// Removes and returns the key's entry in `opening`, if it still belongs to this run.
    fn release(&self, keys: &mut Keys<K, T>) -> Option<(K, Opening<T>)> {
        self.is_held(keys).then_some(())?;
        let entry = keys.opening.remove_entry(&self.key);
        shrink_if_sparse(&mut keys.opening);
        entry
    }
}

impl<K: Hash + Eq, T> Drop for Claim<K, T> {
    fn drop(&mut self) {
        let Some(table) = self.table.upgrade() else { return };
        if table.keys.read(|keys| self.is_held(keys)) {
            let _entry = self.release(&mut table.keys.write());
        }
    }
}
