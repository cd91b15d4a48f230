//! What earlier statements have shown about one row, and how that changes the next statement.

use std::time::Duration;

/// The most requests in one statement. It also bounds the size of the reply.
pub(super) const MAX_REQUESTS: usize = 1024;
/// How long a statement waits for a lock, unless that was too short for one of its rows.
pub(super) const LOCK_TIMEOUT: Duration = Duration::from_millis(50);
pub(super) const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(256);
/// How long a problem is remembered after it last occurred.
pub(super) const REMEMBER_FOR: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum RowState {
    /// No problem is known. A shared statement skips the row if it is locked.
    Free,
    /// Other transactions seem to lock the row briefly. Its statement waits for its turn.
    Contended,
    /// The row stays locked. It is polled with statements that skip it, which keeps connections free.
    Held,
    /// The row seems to be held, but has never been sent alone. A row security policy that forbids
    /// the update looks the same in a shared statement.
    Unconfirmed,
    /// The row's request failed when it was sent alone.
    Failing,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct History {
    pub(super) state: RowState,
    /// The most requests in a statement that includes this row. It is a power of four.
    pub(super) max_requests: usize,
    /// Whether a timeout lowered `max_requests`.
    pub(super) is_slow: bool,
    /// Whether a statement for only this row has timed out on a lock.
    pub(super) is_lock_confirmed: bool,
    /// The row's value when it was last skipped.
    pub(super) skipped_at: Option<i64>,
    pub(super) lock_timeout: Duration,
    /// The length of the next pause.
    pub(super) pause: Duration,
    pub(super) not_before: Duration,
    pub(super) expires: Duration,
}

impl History {
    pub(super) const NONE: Self = Self {
        state: RowState::Free,
        max_requests: MAX_REQUESTS,
        is_slow: false,
        is_lock_confirmed: false,
        skipped_at: None,
        lock_timeout: LOCK_TIMEOUT,
        pause: FIRST_PAUSE,
        not_before: Duration::ZERO,
        expires: Duration::ZERO,
    };

    /// Makes the next statement at most half as large as one of `requests` that failed.
    pub(super) fn shrink(&mut self, requests: usize) {
        self.max_requests = 4_usize.pow((requests / 2).max(1).ilog(4));
    }

    /// Enters `state`, and delays the next statement for longer each time. The delay ends at a
    /// multiple of its length, so that rows with equal delays become due together.
    pub(super) fn back_off(&mut self, state: RowState, now: Duration, timeout: Duration) {
        // A longer pause would look as if the server had stopped answering.
        let pause = self.pause.min(timeout / 4).as_nanos().max(1);
        self.not_before = now + Duration::from_nanos((pause - now.as_nanos() % pause) as u64);
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        self.state = state;
    }

    /// Notes that a shared statement skipped the row, whose committed value was `last`.
    pub(super) fn skip(&mut self, last: i64, now: Duration, timeout: Duration) {
        let has_changed = self.skipped_at.replace(last).is_some_and(|before| before != last);
        if has_changed || self.state == RowState::Free {
            self.state = RowState::Contended;
        } else {
            self.back_off(RowState::Held, now, timeout);
        }
    }

    /// Returns what is still worth remembering after a success that took `elapsed`.
    pub(super) fn after_success(self, elapsed: Duration, timeout: Duration) -> Self {
        let mut next = Self { expires: self.expires, ..Self::NONE };
        if self.is_slow && elapsed >= timeout / 8 {
            (next.is_slow, next.max_requests) = (true, self.max_requests);
        }
        if self.state == RowState::Contended && elapsed >= LOCK_TIMEOUT {
            (next.state, next.lock_timeout) = (self.state, self.lock_timeout);
        }
        if next.is_slow || next.state != RowState::Free { next } else { Self::NONE }
    }
}
