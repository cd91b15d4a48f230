//! What the writer's thread is waiting for. The thread may be blocked, so callers time themselves.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::errors::LOCKED;
use super::files;
use crate::store::failure::{Failure, Fault};
use crate::util::sync::Mutex;

#[derive(Default)]
pub(super) struct Status {
    /// Whether the file was the store's own when the thread last looked.
    is_own: AtomicBool,
    /// Whether the thread is waiting for another store's turn to end.
    is_queued: AtomicBool,
    /// The failure of the last turn, if that turn could not get SQLite's lock.
    locked: Mutex<Option<Failure>>,
}

impl Status {
    pub(super) fn set_own(&self, is_own: bool) {
        self.is_own.store(is_own, Ordering::Relaxed);
    }

    pub(super) fn set_locked(&self, failure: Option<Failure>) {
        *self.locked.lock() = failure;
    }

    pub(super) fn while_queued<R>(&self, wait: impl FnOnce() -> R) -> R {
        self.is_queued.store(true, Ordering::Relaxed);
        let result = wait();
        self.is_queued.store(false, Ordering::Relaxed);
        result
    }

    /// Returns how long ago any store committed to the file, which shows that the queue is moving.
    ///
    /// Returns `None` if the file has other writers, who may continue while a store is paused.
    pub(super) fn since_last_commit(&self, path: &Path) -> Option<Duration> {
        if !self.is_own.load(Ordering::Relaxed) || files::sibling(path, "-wal").exists() {
            return None;
        }
        fs::metadata(path).ok()?.modified().ok()?.elapsed().ok()
    }

    /// Explains why a request has had no reply in `timeout`.
    pub(super) fn timed_out(&self, timeout: Duration) -> Failure {
        match self.locked.lock().clone() {
            Some(failure) => failure,
            None if self.is_queued.load(Ordering::Relaxed) => Failure::new(Fault::Locked, LOCKED),
            None => Failure::timeout("reply", timeout),
        }
    }
}
