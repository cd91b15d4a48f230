//! The layers, in order. `docs/production.md` gives the reasons.

use std::num::{NonZeroU32, NonZeroUsize, ParseIntError};
use std::time::Duration;

use tokio::sync::Semaphore;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, ServiceBuilder};
use tower_coalesce::store::Any;
use tower_coalesce::{Coalesce, CoalesceLayer, Sequences, Timestamp};

use crate::store::logged;

pub type Clock = BoxCloneSyncService<(), Timestamp, BoxError>;
pub type TenantClock = BoxCloneSyncService<String, Timestamp, BoxError>;

#[derive(clap::Args)]
pub struct Limits {
    /// The time limit for one attempt at the store, and also for its retries
    #[arg(long = "attempt-ms", value_name = "MS", default_value = "2000", value_parser = millis)]
    pub attempt: Duration,
    /// The time limit for a caller, who may wait for the request in flight and then for its own
    #[arg(long = "deadline-ms", value_name = "MS", default_value = "10000", value_parser = millis)]
    pub deadline: Duration,
    /// The number of waiting callers at which new callers are refused
    #[arg(long, value_name = "N", default_value = "10000")]
    pub max_queued: NonZeroUsize,
}

fn millis(text: &str) -> Result<Duration, ParseIntError> {
    Ok(Duration::from_millis(text.parse::<NonZeroU32>()?.get().into()))
}

pub fn coalescer(store: Any, limits: &Limits) -> Coalesce {
    CoalesceLayer::new().max_queued(limits.max_queued).metrics("http").layer(logged(store))
}

pub fn clock(coalescer: Coalesce, limits: &Limits) -> Clock {
    Clock::new(ServiceBuilder::new().load_shed().timeout(limits.deadline).service(coalescer))
}

pub fn tenant_clock(tenants: Sequences, limits: &Limits) -> TenantClock {
    let clock = ServiceBuilder::new()
        .load_shed()
        // `Sequences` is always ready, so this is what bounds the callers of all tenants.
        .concurrency_limit(limits.max_queued.get().min(Semaphore::MAX_PERMITS))
        .timeout(limits.deadline)
        .service(tenants);
    TenantClock::new(clock)
}
