//! Which node to try next, and when.

use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tower::retry::Policy;
use tower::util::rng::{HasherRng, Rng};

use super::error::{Failure, Kind};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// Bounds how long after an election a request finds the new leader.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// One attempt of a request.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub(super) node: usize,
    /// Counts from 1.
    pub(super) number: u64,
}

/// The node at which requests start, shared by all of them.
pub(super) struct Rotation {
    /// Only a hint, which guards no other data.
    preferred: AtomicUsize,
    nodes: usize,
}

impl Rotation {
    pub(super) fn new(nodes: usize) -> Self {
        Self { preferred: AtomicUsize::new(0), nodes }
    }

    pub(super) fn first_turn(&self) -> Turn {
        Turn { node: self.preferred.load(Relaxed), number: 1 }
    }

    /// Holds it against a node if the caller gives up on it, but only in a request's first turn.
    /// A later one had just part of the caller's time; its node gets all of it in the next request.
    pub(super) fn leave_if_dropped(&self, turn: Turn) -> Unanswered<'_> {
        Unanswered { rotation: self, node: (turn.number == 1).then_some(turn.node) }
    }

    /// Returns the next node. Requests that fail together move the preference by one, not one each.
    fn leave(&self, node: usize) -> usize {
        let next = (node + 1) % self.nodes;
        _ = self.preferred.compare_exchange(node, next, Relaxed, Relaxed);
        next
    }
}

pub(super) struct Unanswered<'a> {
    rotation: &'a Rotation,
    node: Option<usize>,
}

impl Unanswered<'_> {
    pub(super) fn disarm(mut self) {
        self.node = None;
    }
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some(node) = self.node {
            self.rotation.leave(node);
        }
    }
}

/// The retry policy of one request.
#[derive(Clone)]
pub(super) struct Failover<'a> {
    rotation: &'a Rotation,
    started: Instant,
    retry_for: Duration,
    /// How often the request has moved to the next node.
    moves: usize,
    /// The upper bound of the next pause.
    backoff: Duration,
}

impl<'a> Failover<'a> {
    pub(super) fn new(rotation: &'a Rotation, retry_for: Duration) -> Self {
        Self { rotation, started: Instant::now(), retry_for, moves: 0, backoff: FIRST_PAUSE }
    }

    /// Moves `turn` on, and returns the pause before it, or `None` to give up.
    fn plan(&mut self, turn: &mut Turn, kind: Kind) -> Option<Duration> {
        let remaining = self.retry_for.saturating_sub(self.started.elapsed());
        turn.number += 1;
        match kind {
            Kind::BadCounter => None,
            Kind::Permanent => {
                self.rotation.leave(turn.node);
                None
            }
            Kind::Busy if !remaining.is_zero() => Some(self.pause().min(remaining)),
            Kind::Busy | Kind::Disconnected | Kind::Stale | Kind::Unavailable => {
                turn.node = self.rotation.leave(turn.node);
                self.moves += 1;
                if remaining.is_zero() && self.moves >= self.rotation.nodes {
                    None
                } else if self.moves % self.rotation.nodes == 0 {
                    Some(self.pause().min(remaining))
                } else {
                    Some(Duration::ZERO)
                }
            }
        }
    }

    fn pause(&mut self) -> Duration {
        let pause = self.backoff.mul_f64(0.5 + HasherRng::new().next_f64() / 2.0);
        self.backoff = LONGEST_PAUSE.min(self.backoff * 2);
        pause
    }
}

impl<R> Policy<Turn, R, (Turn, Failure)> for Failover<'_> {
    type Future = Pin<Box<dyn Future<Output = ()> + Send>>;

    fn retry(
        &mut self,
        turn: &mut Turn,
        result: &mut Result<R, (Turn, Failure)>,
    ) -> Option<Self::Future> {
        let (_, failure) = result.as_ref().err()?;
        let pause = self.plan(turn, failure.kind)?;
        Some(Box::pin(async move {
            // Even an empty sleep lasts until the timer's next tick.
            if !pause.is_zero() {
                sleep(pause).await;
            }
        }))
    }

    fn clone_request(&mut self, turn: &Turn) -> Option<Turn> {
        Some(*turn)
    }
}
