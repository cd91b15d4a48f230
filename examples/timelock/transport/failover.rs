//! Which node to try next, and when.
//!
//! | Outcome | Next attempt |
//! |---|---|
//! | 308 | The next node, at once. After a back-off if every node has said so. |
//! | 503, or a connection error | The next node, after a back-off. |
//! | 429 | The same node, after a back-off. |
//! | Timeout | The next node, three times at most. |
//! | Anything else | None. |
//!
//! The `Location` of a 308 is ignored, since it names a random node when no leader is known.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::{FutureExt, Map, OptionFuture};
use hyper::StatusCode;
use tokio::time::{Sleep, sleep};
use tower::BoxError;
use tower::retry::Policy;
use tower::timeout::error::Elapsed;
use tower_coalesce::Range;

use super::Config;
use super::attempt::{Attempt, Failure};

const BACKOFF_UNIT: Duration = Duration::from_millis(10);
const MAX_TIMEOUTS: u32 = 3;

/// `Retry` clones this for each request, so the counts are per request.
#[derive(Clone)]
pub struct Failover {
    /// The node believed to lead, shared by all requests.
    node: Arc<AtomicUsize>,
    nodes: usize,
    retries: u32,
    failures: u32,
    redirects: usize,
    timeouts: u32,
}

struct Plan {
    move_on: bool,
    back_off: bool,
}

impl Failover {
    pub fn new(config: &Config) -> Self {
        let (nodes, retries) = (config.nodes.len(), config.retries);
        Self { node: Arc::default(), nodes, retries, failures: 0, redirects: 0, timeouts: 0 }
    }

    pub fn node(&self) -> usize {
        self.node.load(Ordering::Relaxed)
    }

    fn plan(&mut self, error: &BoxError) -> Option<Plan> {
        if error.is::<Elapsed>() {
            self.timeouts += 1;
            return Some(Plan { move_on: true, back_off: false });
        }
        match error.downcast_ref()? {
            Failure::Status(_, StatusCode::PERMANENT_REDIRECT, _) => {
                self.redirects += 1;
                Some(Plan { move_on: true, back_off: self.redirects % self.nodes == 0 })
            }
            Failure::Connection(..) | Failure::Status(_, StatusCode::SERVICE_UNAVAILABLE, _) => {
                Some(Plan { move_on: true, back_off: true })
            }
            Failure::Status(_, StatusCode::TOO_MANY_REQUESTS, _) => {
                Some(Plan { move_on: false, back_off: true })
            }
            _ => None,
        }
    }

    fn backoff(&self) -> Duration {
        (BACKOFF_UNIT * 2_u32.saturating_pow(self.failures - 1)).mul_f64(fastrand::f64())
    }
}

impl Policy<Attempt, Range, BoxError> for Failover {
    type Future = Map<OptionFuture<Sleep>, fn(Option<()>)>;

    fn retry(
        &mut self,
        attempt: &mut Attempt,
        result: &mut Result<Range, BoxError>,
    ) -> Option<Self::Future> {
        let plan = self.plan(result.as_ref().err()?)?;
        if plan.move_on {
            // Requests that fail together move the shared choice on by one, not by one each.
            let (failed, next) = (attempt.node, (attempt.node + 1) % self.nodes);
            let _ = self.node.compare_exchange(failed, next, Ordering::Relaxed, Ordering::Relaxed);
            attempt.node = next;
        }
        self.failures += 1;
        if self.failures > self.retries || self.timeouts > MAX_TIMEOUTS {
            return None;
        }
        let pause = OptionFuture::from(plan.back_off.then(|| sleep(self.backoff())));
        Some(pause.map(drop))
    }

    fn clone_request(&mut self, attempt: &Attempt) -> Option<Attempt> {
        Some(*attempt)
    }
}
