//! Limits how often a store connects to a server that keeps failing.

use std::time::Duration;

use tokio::time::Instant;

use crate::store::retry::Backoff;

/// A server that has needed no new connection for this long is considered healthy again.
const RESET_AFTER: Duration = Duration::from_secs(1);

/// Spaces connects with a growing pause. Each request has its own backoff too, but that does not
/// limit the total when there are many sequences.
#[derive(Default)]
pub(super) struct Pacer(Option<(Instant, Backoff)>);

impl Pacer {
    /// Returns when the next connect may start, or `None` if it may start now.
    pub(super) fn blocked_until(&self) -> Option<Instant> {
        self.0.as_ref().map(|(next, _)| *next).filter(|next| *next > Instant::now())
    }

    /// Records a connect that starts as soon as it may. The pause after it is short enough to leave
    /// a waiting request most of its `timeout`.
    pub(super) fn record(&mut self, timeout: Duration) {
        let start = self.blocked_until().unwrap_or_else(Instant::now);
        let recent = self.0.take().filter(|(next, _)| next.elapsed() < RESET_AFTER);
        let mut backoff = recent.map_or_else(Backoff::new, |(_, backoff)| backoff);
        self.0 = Some((start + backoff.pause(timeout / 4), backoff));
    }
}
