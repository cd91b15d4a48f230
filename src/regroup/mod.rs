//! Decides when to hold the next request back for callers who were just answered.
//!
//! Callers who call again as soon as they are answered tend to split into two groups that take
//! turns, so that each waits two round trips. Holding the request until one group is back merges
//! them. That pays only if all fit in one request, and come back sooner than a round trip; if they
//! do not come back, the rule backs off. A hold lasts some turns of the scheduler. It reads the
//! clock, but never waits for it.

#[cfg(all(test, not(coalesce_loom)))]
mod tests;

use std::time::{Duration, Instant};

use crate::Count;
use crate::queue::Census;

const MAX_TURNS: u32 = 16;
/// The most batches to let pass between two tries, when holding does not pay.
const MAX_PAUSE: u32 = 256;

#[derive(Default)]
pub(crate) struct Regroup {
    /// When the last request left, unless it was for one value.
    sent: Option<Instant>,
    hold: Option<Hold>,
    /// Batches to let pass after the next hold that fails, and those still to pass now.
    pause: u32,
    pause_left: u32,
}

struct Hold {
    began: Instant,
    round_trip: Duration,
    before: Census,
    answered: usize,
    /// Answers that were uncollected when the current pair of turns began.
    left: usize,
    turns: u32,
}

/// How to let others run before the next turn. The two alternate, as the first reaches the tasks
/// of this thread soonest, and the second those that have been moved elsewhere.
#[derive(Clone, Copy)]
pub(crate) enum Yield {
    WakeSelf,
    Defer,
}

impl Regroup {
    pub(crate) fn sent(&mut self, count: Count) {
        self.sent = if count > Count::ONE { now() } else { None };
    }

    /// Takes the census from just before and just after values were handed out.
    pub(crate) fn served(&mut self, before: Census, after: Census) {
        let answered = after.uncollected - before.uncollected;
        if answered < 2 || answered > after.places {
            return;
        }
        if self.pause_left > 0 {
            self.pause_left -= 1;
            return;
        }
        // Answers from a round trip ago are still lying there, so the runtime is behind already.
        if before.uncollected > answered / 8 {
            return;
        }
        self.hold = self.sent.zip(now()).map(|(sent, began)| Hold {
            began,
            round_trip: began - sent,
            before,
            answered,
            left: answered,
            turns: 0,
        });
    }

    /// Ends the hold if it has succeeded or is not going to.
    pub(crate) fn begin_turn(&mut self, census: Census) {
        let Some(hold) = &mut self.hold else { return };
        let in_time = now().is_some_and(|now| now - hold.began <= hold.round_trip);
        let back = census.calls - hold.before.calls;
        let most_are_back = back >= (hold.answered - hold.answered / 4) as u64;
        let left = census.uncollected.saturating_sub(hold.before.uncollected);

        hold.turns += 1;
        let mut stalled = left == 0 && !most_are_back;
        if hold.turns % 2 == 0 {
            stalled |= left * 4 >= hold.left * 3;
            hold.left = left;
        }
        let is_complete = back >= hold.answered as u64 || census.places == 0;
        if in_time && !stalled && !is_complete && hold.turns < MAX_TURNS {
            return;
        }

        self.hold = None;
        if in_time && most_are_back {
            self.pause -= self.pause.div_ceil(8);
        } else {
            self.pause = (self.pause * 2 + 2).min(MAX_PAUSE);
            self.pause_left = self.pause;
        }
    }

    /// `None` if the next request may leave.
    pub(crate) fn hold(&self) -> Option<Yield> {
        self.hold.as_ref().map(|hold| [Yield::WakeSelf, Yield::Defer][hold.turns as usize % 2])
    }
}

/// `None`, which turns regrouping off, where there may be no clock.
fn now() -> Option<Instant> {
    #[cfg(test)]
    return Some(PAUSED_CLOCK.get());
    #[cfg(not(test))]
    cfg!(not(target_family = "wasm")).then(Instant::now)
}

#[cfg(test)]
thread_local!(static PAUSED_CLOCK: std::cell::Cell<Instant> = Instant::now().into());
