//! The time, which is read but never waited for.

use std::time::Instant;

/// Tokio's clock where there is one, so that no real time leaks into a paused runtime. `None`
/// where there may be no clock.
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
