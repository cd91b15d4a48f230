//! Synchronization primitives. The loom models replace them with loom's versions.

use std::ops::Deref;
use std::sync::{PoisonError, TryLockError};

#[cfg(all(test, coalesce_loom))]
use loom::sync as imp;
#[cfg(not(all(test, coalesce_loom)))]
use std::sync as imp;

pub(crate) use imp::atomic::{AtomicU32, AtomicU64, Ordering};
pub(crate) use imp::{Arc, MutexGuard};

/// A mutex that ignores poisoning, so that destructors can use it during a panic.
#[derive(Default)]
pub(crate) struct Mutex<T>(imp::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(imp::Mutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }
}

/// Gives a value its own pair of cache lines. Processors fetch cache lines in pairs.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct CachePadded<T>(pub(crate) T);

impl<T> Deref for CachePadded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// Returns the current thread's number. Threads are numbered in the order of their first call.
#[inline]
pub(crate) fn thread_number() -> usize {
    #[cfg(all(test, coalesce_loom))]
    use loom::thread_local;
    use std::sync::atomic::AtomicUsize;

    #[cfg(all(test, coalesce_loom))]
    loom::lazy_static!(static ref THREADS: AtomicUsize = AtomicUsize::new(0););
    #[cfg(not(all(test, coalesce_loom)))]
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static NUMBER: usize = THREADS.fetch_add(1, Ordering::Relaxed));
    NUMBER.try_with(|number| *number).unwrap_or(0)
}
