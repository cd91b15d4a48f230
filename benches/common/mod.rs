//! What both benchmarks use.

pub mod contestants;
mod prometheus;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tower::{BoxError, Service, service_fn};
use tower_coalesce::{Count, Range, Timestamp};

pub trait Upstream:
    Service<Count, Response = Range, Error = BoxError, Future: Send> + Clone + Send + Sync + 'static
{
}

impl<S> Upstream for S where
    S: Service<Count, Response = Range, Error = BoxError, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static
{
}

/// A counter in memory that answers after `delay`.
pub fn counter<F>(delay: impl Fn() -> F + Clone + Send + Sync + 'static) -> impl Upstream
where
    F: Future<Output = ()> + Send,
{
    let last = Arc::new(AtomicU64::new(0));
    service_fn(move |count: Count| {
        let (first, delay) = (last.fetch_add(count.into(), Ordering::Relaxed) + 1, delay());
        async move {
            delay.await;
            Ok(Range::starting_at(Timestamp::new(first), count)?)
        }
    })
}
