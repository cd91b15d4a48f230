//! Cooperation with Tokio's task budget, for results that are available immediately.

use std::mem;
use std::task::{Context, Poll};

/// Makes a task that keeps getting immediate errors yield occasionally.
#[derive(Default)]
pub(crate) struct Budget {
    has_yielded: bool,
}

impl Budget {
    /// Spends one unit of the budget. If the budget is exhausted, wakes the task and returns
    /// `Pending`, but never twice in a row. Inside another executor's `block_on`, Tokio would
    /// neither deliver its own deferred wake-up nor refill the budget.
    #[cold]
    pub(crate) fn poll_spend(&mut self, cx: &Context<'_>) -> Poll<()> {
        if mem::take(&mut self.has_yielded) | spend() {
            return Poll::Ready(());
        }
        self.has_yielded = true;
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

fn spend() -> bool {
    #[cfg(feature = "tokio")]
    return tokio::task::coop::poll_proceed(&mut Context::from_waker(std::task::Waker::noop()))
        .map(|unit| unit.made_progress())
        .is_ready();
    #[cfg(not(feature = "tokio"))]
    true
}
