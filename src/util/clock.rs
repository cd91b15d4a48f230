//! The clock. The layer reads it, but never sets a timer.

use std::time::Instant;

/// Returns the current time, or `None` on targets that may have no clock. Uses Tokio's clock if
/// available, so that a paused runtime never sees real time.
#[cfg(not(test))]
pub(crate) fn now() -> Option<Instant> {
    #[cfg(feature = "tokio")]
    let now = || tokio::time::Instant::now().into_std();
    #[cfg(not(feature = "tokio"))]
    let now = Instant::now;
    cfg!(not(target_family = "wasm")).then(now)
}

#[cfg(test)]
pub(crate) fn now() -> Option<Instant> {
    Some(PAUSED.get())
}

#[cfg(test)]
thread_local!(pub(crate) static PAUSED: std::cell::Cell<Instant> = Instant::now().into());
