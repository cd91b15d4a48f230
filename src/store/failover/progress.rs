//! Distinguishes a server that hangs from one that has a long queue.
//!
//! An attempt may wait behind many others, in a pipeline or for a pooled connection. If it timed out
//! there, its retry would join the end of the queue, and under overload hardly any attempt would
//! finish. So each reply to an earlier attempt restarts its timeout. Replies to later attempts do
//! not, and so an attempt that hangs still times out.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;

use crate::util::sync::Mutex;

#[derive(Default)]
pub(crate) struct Progress {
    tickets: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The tickets that were answered, and when. Both ascend: a reply replaces those with higher
    /// tickets, because it restarts every timeout that they restart.
    replies: VecDeque<(u64, Instant)>,
    /// The start of the oldest attempt that was cancelled since the server last answered one.
    unanswered_since: Option<Instant>,
}

impl Progress {
    /// Returns the next position in the queue. The first is 1.
    pub(super) fn ticket(&self) -> u64 {
        self.tickets.fetch_add(1, Relaxed) + 1
    }

    /// Restarts the timeout of every attempt.
    ///
    /// This is for a driver that does not serve its queue in order. Such a driver must apply its own
    /// timeout to each exchange.
    pub(crate) fn note_any_reply(&self) {
        let mut state = self.state.lock();
        state.unanswered_since = None;
        state.replies.clear();
        state.replies.push_back((0, Instant::now()));
    }

    pub(super) fn note_reply(&self, ticket: u64, started: Instant, timeout: Duration) {
        let mut state = self.state.lock();
        state.unanswered_since = None;
        // A quick reply could extend other attempts only a little. Skipping it bounds the memory.
        let now = Instant::now();
        if now - started >= timeout / 8 {
            let replies = &mut state.replies;
            replies.truncate(replies.partition_point(|(it, _)| *it < ticket));
            replies.drain(..replies.partition_point(|(_, at)| now - *at > timeout));
            replies.push_back((ticket, now));
        }
    }

    /// Returns when the timeout of an attempt last began to run.
    pub(super) fn silent_since(&self, ticket: u64, started: Instant) -> Instant {
        let replies = &self.state.lock().replies;
        let earlier = replies.partition_point(|(it, _)| *it < ticket);
        earlier.checked_sub(1).map_or(started, |last| replies[last].1.max(started))
    }

    /// Records that a caller cancelled an attempt. Returns how long the server has left cancelled
    /// attempts unanswered.
    pub(super) fn note_cancellation(&self, ticket: u64, started: Instant) -> Duration {
        let since = self.silent_since(ticket, started);
        self.state.lock().unanswered_since.get_or_insert(since).elapsed()
    }
}
