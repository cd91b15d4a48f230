//! A lock and a logical clock with one stripe per thread.
//!
//! Threads that look up open keys write to no shared cache line. In exchange, exclusive access has
//! to visit every stripe. With the standard `RwLock` and one clock, `Sequences::fresh` is up to a
//! tenth slower on only two threads.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::util::sync::{CachePadded, Mutex, MutexGuard, thread_number};

/// Additional threads share stripes.
const STRIPES: usize = 8;

/// A readers-writer lock. Each stripe holds a reference to the value, except during a write.
pub(super) struct Lock<T>([CachePadded<Mutex<Option<Arc<T>>>>; STRIPES]);

/// During a write, only the first stripe has a reference, so `Arc::get_mut` succeeds.
pub(super) struct WriteGuard<'a, T>([MutexGuard<'a, Option<Arc<T>>>; STRIPES]);

impl<T> Lock<T> {
    pub(super) fn new(value: T) -> Self {
        let value = Arc::new(value);
        Self(std::array::from_fn(|_| CachePadded(Mutex::new(Some(value.clone())))))
    }

    pub(super) fn read<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        read(
            self.0[thread_number() % STRIPES]
                .lock()
                .as_ref()
                .expect("each stripe has a reference between writes"),
        )
    }

    pub(super) fn write(&self) -> WriteGuard<'_, T> {
        let mut stripes = self.0.each_ref().map(|stripe| stripe.lock());
        stripes[1..].iter_mut().for_each(|stripe| **stripe = None);
        WriteGuard(stripes)
    }
}

impl<T> Deref for WriteGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0[0].as_ref().expect("the first stripe has a reference during a write")
    }
}

impl<T> DerefMut for WriteGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0[0].as_mut().and_then(Arc::get_mut).expect("the reference is unique during a write")
    }
}

impl<T> Drop for WriteGuard<'_, T> {
    fn drop(&mut self) {
        let [first, others @ ..] = &mut self.0;
        others.iter_mut().for_each(|stripe| **stripe = first.clone());
    }
}

/// A logical clock. It must be inside a [`Lock`], which gives each thread exclusive use of its
/// stripe. Each stripe counts in steps of `STRIPES`, so all ticks are distinct.
pub(super) struct Clock([CachePadded<AtomicU64>; STRIPES]);

impl Clock {
    pub(super) fn new() -> Self {
        Self(std::array::from_fn(|stripe| CachePadded(AtomicU64::new(stripe as u64))))
    }

    /// Returns a tick that is later than this thread's earlier ticks. It is not ordered against the
    /// recent ticks of other threads.
    #[inline]
    pub(super) fn tick(&self) -> u64 {
        let next = &self.0[thread_number() % STRIPES];
        let now = next.load(Ordering::Relaxed);
        next.store(now + STRIPES as u64, Ordering::Relaxed);
        now
    }

    /// Returns a tick that is later than all past ticks, and earlier than all future ticks.
    pub(super) fn tick_all(&mut self) -> u64 {
        let now = self.0.iter_mut().fold(0, |now, next| now.max(*next.0.get_mut()));
        for (next, later) in self.0.iter_mut().zip(now + 1..) {
            *next.0.get_mut() = later;
        }
        now
    }
}
