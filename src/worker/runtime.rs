//! The parts of a Tokio runtime that the layer uses. The loom models replace this module.

pub(crate) use tokio::runtime::Id;
use tokio::runtime::{Handle, RuntimeFlavor};

#[derive(Clone)]
pub(crate) struct Runtime(Handle);

impl Runtime {
    #[inline]
    pub(crate) fn current() -> Option<Self> {
        Handle::try_current().ok().map(Self)
    }

    pub(crate) fn id(&self) -> Id {
        self.0.id()
    }

    /// Returns `true` if the runtime runs tasks even when no thread is in `block_on`.
    #[inline]
    pub(crate) fn is_multi_thread(&self) -> bool {
        self.0.runtime_flavor() == RuntimeFlavor::MultiThread
    }

    /// Returns `true` if a worker thread of the current runtime is parked for lack of work.
    pub(crate) fn has_idle_thread() -> bool {
        Handle::try_current().map(|runtime| runtime.metrics()).is_ok_and(|metrics| {
            // Tokio documents that this count is odd while the thread is parked.
            (0..metrics.num_workers()).any(|it| metrics.worker_park_unpark_count(it) % 2 == 1)
        })
    }

    /// Returns `false` if the runtime has shut down. Tokio has no method for this, but such a
    /// runtime ends a task as soon as it is spawned.
    pub(crate) fn is_alive(&self) -> bool {
        let probe = self.0.spawn(std::future::pending::<()>());
        let is_alive = !probe.is_finished();
        probe.abort();
        is_alive
    }

    /// A runtime that has shut down drops `task` before this returns.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(task);
    }
}
