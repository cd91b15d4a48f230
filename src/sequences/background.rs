//! The task that keeps an open running after its callers have gone.

use std::sync::OnceLock;

use tokio::runtime::Handle;
use tokio::task::AbortHandle;

/// Owns at most one task, and aborts it when dropped.
#[derive(Default)]
pub(super) struct Background(OnceLock<AbortHandle>);

impl Background {
    /// Runs `future` on the current Tokio runtime. Outside a runtime, it drops `future`.
    pub(super) fn spawn(&self, future: impl Future + Send + 'static) {
        if let Ok(runtime) = Handle::try_current() {
            let _ = self.0.set(runtime.spawn(async { drop(future.await) }).abort_handle());
        }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if let Some(task) = self.0.get() {
            task.abort();
        }
    }
}
