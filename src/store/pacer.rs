//! Limits how often a request is retried, and how often a store connects to a failing server.

use std::time::Duration;

use tokio::time::Instant;
use tower::util::rng::{HasherRng, Rng};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// Limits how long a request takes to find the new leader after an election.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// A server that has needed no new connection for this long is considered healthy again.
const RESET_AFTER: Duration = Duration::from_secs(1);

/// Spaces connects with a growing pause. Each request has its own backoff too, but that does not
/// limit the total when there are many sequences.
#[derive(Default)]
pub(crate) struct Pacer(Option<(Instant, Backoff)>);

impl Pacer {
    /// Returns when the next connect may start, or `None` if it may start now.
    pub(crate) fn blocked_until(&self) -> Option<Instant> {
        self.0.as_ref().map(|(next, _)| *next).filter(|next| *next > Instant::now())
    }

    /// Records a connect that starts as soon as it may. The pause after it is short enough to leave
    /// a waiting request most of its `timeout`.
    pub(crate) fn record(&mut self, timeout: Duration) {
        let start = self.blocked_until().unwrap_or_else(Instant::now);
        let recent = self.0.take().filter(|(next, _)| next.elapsed() < RESET_AFTER);
        let mut backoff = recent.map_or_else(Backoff::new, |(_, backoff)| backoff);
        self.0 = Some((start + backoff.pause(timeout / 4), backoff));
    }
}

/// Exponential backoff with jitter. Holds the upper bound of the next pause.
pub(crate) struct Backoff(Duration);

impl Backoff {
    pub(crate) fn new() -> Self {
        Self(FIRST_PAUSE)
    }

    /// Returns the next pause, which is at most `time_left`.
    pub(crate) fn pause(&mut self, time_left: Duration) -> Duration {
        let pause = self.0.mul_f64(0.5 + HasherRng::new().next_f64() / 2.0);
        self.0 = LONGEST_PAUSE.min(self.0 * 2);
        pause.min(time_left)
    }
}
