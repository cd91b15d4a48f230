use std::future::{Ready, ready};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};

use tower::Service;
use tower_coalesce::{Count, Range, RangeError};

/// An upstream that counts from 1 and answers at once.
#[derive(Clone, Default)]
pub struct Counter(Arc<AtomicU64>);

impl Service<Count> for Counter {
    type Response = Range<u64>;
    type Error = RangeError;
    type Future = Ready<Result<Range<u64>, RangeError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), RangeError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, count: Count) -> Self::Future {
        ready(Range::starting_at(self.0.fetch_add(count.into(), Ordering::SeqCst) + 1, count))
    }
}
