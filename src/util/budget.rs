//! Tokio's cooperative budget, for results that come without any waiting.

use std::mem;
use std::task::{Context, Poll};

/// Makes a task that gets error after error yield its thread now and then.
#[derive(Default)]
pub(crate) struct Budget {
    has_yielded: bool,
}

impl Budget {
    /// Pends at most once, and wakes the task itself. Inside another executor's `block_on`, Tokio
    /// would neither deliver its own deferred wake-up nor refill the budget.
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
