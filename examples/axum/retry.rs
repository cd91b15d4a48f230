//! Which failures get another attempt. One with an unknown outcome only leaves a gap.

use std::error::Error;
use std::iter::successors;
use std::time::Duration;

use tokio::time::{Sleep, sleep};
use tower::BoxError;
use tower::retry::Policy;
use tower_coalesce::{Count, ErrorKind, Range};

const RETRIES: u32 = 2;
const PAUSE: Duration = Duration::from_millis(20);

/// `Retry` clones this for each request, so the count is per request.
#[derive(Clone, Default)]
pub struct Backoff {
    failures: u32,
}

impl Policy<Count, Range, BoxError> for Backoff {
    type Future = Sleep;

    fn retry(&mut self, _: &mut Count, result: &mut Result<Range, BoxError>) -> Option<Sleep> {
        let error = result.as_ref().err()?;
        // The one place that sees each failure once, however many callers share it.
        let causes: Vec<_> = chain(error).map(ToString::to_string).collect();
        eprintln!("store: {}", causes.join(": "));

        self.failures += 1;
        if self.failures > RETRIES || is_regression(error) {
            return None;
        }
        Some(sleep((PAUSE * 2_u32.pow(self.failures)).mul_f64(fastrand::f64())))
    }

    fn clone_request(&mut self, count: &Count) -> Option<Count> {
        Some(*count)
    }
}

/// Retrying a regression would push the store past the mark, into values that others may hold.
/// It can lie at any depth, since the store may itself be a coalescer.
pub fn is_regression(error: &BoxError) -> bool {
    chain(error)
        .filter_map(|error| error.downcast_ref::<tower_coalesce::Error>())
        .any(|error| error.kind() == ErrorKind::Regressed)
}

/// An error and its sources.
pub fn chain(error: &BoxError) -> impl Iterator<Item = &(dyn Error + 'static)> {
    successors(Some(&**error as &(dyn Error + 'static)), |&error| error.source())
}
