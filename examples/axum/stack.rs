//! The layers, in order. `docs/stacking.md` gives the reasons.

use std::num::NonZeroUsize;
use std::time::Duration;

use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceBuilder};
use tower_coalesce::{Coalesce, CoalesceLayer, Count, Range, Timestamp};

use super::meters;
use super::retry::Backoff;

pub struct Limits {
    /// For one attempt at the store.
    pub attempt: Duration,
    /// For a caller, who may wait out the request in flight and then its own, retries included.
    pub deadline: Duration,
    /// Callers beyond these are shed.
    pub max_queued: NonZeroUsize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            attempt: Duration::from_millis(250),
            deadline: Duration::from_secs(2),
            max_queued: NonZeroUsize::new(10_000).unwrap(),
        }
    }
}

#[derive(Clone)]
pub struct Clock {
    pub service: BoxCloneSyncService<(), Timestamp, BoxError>,
    /// For `stats()`, which the layers above hide.
    pub coalescer: Coalesce,
}

pub fn clock<S>(store: S, limits: Limits) -> Clock
where
    S: Service<Count, Response = Range, Error = BoxError, Future: Send> + Clone + Send + 'static,
{
    // Once a batch.
    let coalescer = ServiceBuilder::new()
        .layer(CoalesceLayer::new().max_queued(limits.max_queued))
        .retry(Backoff::default())
        .layer_fn(meters::upstream)
        .timeout(limits.attempt)
        .service(store);

    // Once a caller.
    let service = ServiceBuilder::new()
        .layer_fn(meters::callers)
        .load_shed()
        .timeout(limits.deadline)
        .service(coalescer.clone());

    Clock { service: BoxCloneSyncService::new(service), coalescer }
}
