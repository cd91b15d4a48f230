//! A waker that remembers being woken.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Wake, Waker};

/// Unlike a `Spawn`, it owns no future, so several polls can share it.
#[derive(Default)]
pub struct Probe(Arc<Flag>);

#[derive(Default)]
struct Flag(AtomicBool);

impl Probe {
    /// Runs `poll` as an executor would, which uses up any earlier wake-up.
    pub fn enter<R>(&self, poll: impl FnOnce(&mut Context<'_>) -> R) -> R {
        self.0.0.store(false, Ordering::SeqCst);
        poll(&mut Context::from_waker(&Waker::from(self.0.clone())))
    }

    pub fn is_woken(&self) -> bool {
        self.0.0.load(Ordering::SeqCst)
    }

    /// Whether anybody keeps a waker of this probe.
    pub fn is_held(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::SeqCst);
    }
}
