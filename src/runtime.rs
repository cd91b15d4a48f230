//! The little that the layer needs of Tokio.

use std::pin::pin;
use std::task::Context;

use tokio::runtime::{Handle, RuntimeFlavor};

pub(crate) use tokio::runtime::Id;

pub(crate) struct Runtime(Handle);

impl Runtime {
    pub(crate) fn current() -> Option<Self> {
        Handle::try_current().ok().map(Self)
    }

    pub(crate) fn id(&self) -> Id {
        self.0.id()
    }

    /// Whether its tasks run even while nobody is in `block_on`.
    pub(crate) fn has_own_threads(&self) -> bool {
        self.0.runtime_flavor() == RuntimeFlavor::MultiThread
    }

    /// A runtime that has shut down drops `task` before this returns.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(task);
    }
}

/// Wakes the current task once the others of its thread have run. Only for tasks that Tokio itself
/// polls: under another executor that blocks a Tokio thread, the wake-up would never come.
pub(crate) fn defer(cx: &mut Context<'_>) {
    let _ = pin!(tokio::task::yield_now()).poll(cx);
}
