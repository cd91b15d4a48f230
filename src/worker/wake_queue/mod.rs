//! Spreads the wake-ups of a large batch over several polls of the worker.
//!
//! Each thread of a multi-thread Tokio runtime has a run queue of 256 tasks, and moves any excess
//! to a global queue. A thread that runs out of work empties the global queue quickly, but a busy
//! thread takes only one task from it about every 200 µs. Waking a large batch on a busy runtime
//! would leave most callers there for a long time, and often the worker or its connection too.
//!
//! So while no thread is idle, the worker wakes a limited number of callers and then wakes itself.
//! That puts it behind those callers in the run queue, so they have run before it wakes more.
//!
//! If a woken task blocks its thread, the worker waits in that thread's run queue like any other
//! task. The first thread that runs out of work steals it, and it continues there.

#[cfg(all(test, feature = "tokio", not(coalesce_loom)))]
mod tests;

use std::collections::VecDeque;
use std::task::Waker;
use std::time::{Duration, Instant};

use crate::queue::{RETAINED, Wakers};
use crate::util::clock;
use crate::util::unwind::wake_all;

/// Half of a run queue, which leaves the other half for unrelated tasks. It is smaller under loom,
/// so that the models reach it.
const WAKES_PER_POLL: usize = if cfg!(coalesce_loom) { 1 } else { 128 };
/// How long a runtime counts as idle after one of its threads was seen idle. The callers of one
/// batch keep all threads working for a moment, even if the runtime has nothing else to do.
const IDLE_FOR: Duration = Duration::from_millis(1);

/// The callers that are still to be woken, oldest first. Dropping it wakes them all.
pub(super) struct WakeQueue {
    delayed: VecDeque<Waker>,
    /// How many callers the current poll has woken.
    woken: usize,
    has_idle_thread: fn() -> bool,
    last_seen_idle: Option<Instant>,
}

impl WakeQueue {
    #[cfg(feature = "tokio")]
    pub(super) fn new(has_idle_thread: fn() -> bool) -> Self {
        Self { delayed: VecDeque::new(), woken: 0, has_idle_thread, last_seen_idle: None }
    }

    /// Takes the callers from `wakers`, and wakes as many as this poll still may.
    #[inline]
    pub(super) fn wake_some(&mut self, wakers: &mut Wakers) {
        let waiting = self.delayed.len() + wakers.callers();
        let allowed = WAKES_PER_POLL.saturating_sub(self.woken);
        if waiting <= allowed || self.is_runtime_idle() {
            self.woken += waiting;
            self.wake_all();
            wakers.drain_callers(|callers| wake_all(callers));
        } else {
            self.woken += allowed;
            wakers.drain_callers(|callers| self.delayed.extend(callers));
            wake_all(self.delayed.drain(..allowed));
        }
    }

    /// Ends a poll of the worker. Returns `true` if callers remain, and the worker must run again.
    ///
    /// A task that awaits many calls can collect them all after one wake-up, and call again. Its
    /// spent wakers would accumulate here, so this keeps at most one waker per `unfinished` future.
    #[inline]
    pub(super) fn end_poll(&mut self, unfinished: impl FnOnce() -> u64) -> bool {
        self.woken = 0;
        if !self.delayed.is_empty() {
            let excess = (self.delayed.len() as u64).saturating_sub(unfinished());
            wake_all(self.delayed.drain(..excess as usize));
        }
        if self.delayed.capacity() > RETAINED.max(4 * self.delayed.len()) {
            self.delayed.shrink_to(RETAINED);
        }
        !self.delayed.is_empty()
    }

    #[inline]
    pub(super) fn wake_all(&mut self) {
        if !self.delayed.is_empty() {
            wake_all(self.delayed.drain(..));
        }
    }

    fn is_runtime_idle(&mut self) -> bool {
        let now = clock::now();
        if self.last_seen_idle.zip(now).is_some_and(|(seen, now)| now - seen < IDLE_FOR) {
            return true;
        }
        self.last_seen_idle = now.filter(|_| (self.has_idle_thread)());
        self.last_seen_idle.is_some()
    }
}

impl Drop for WakeQueue {
    fn drop(&mut self) {
        self.wake_all();
    }
}
