//! The layers, in order. `docs/production.md` gives the reasons.

use std::num::{NonZeroU32, NonZeroUsize, ParseIntError};
use std::time::Duration;

use tokio::sync::Semaphore;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder};
use tower_coalesce::{CoalesceLayer, Sequences, Timestamp};

use crate::store::Store;

pub type Clock = BoxCloneSyncService<(), Timestamp, BoxError>;
pub type TenantClock = BoxCloneSyncService<String, Timestamp, BoxError>;

#[derive(clap::Args)]
pub struct Limits {
    /// For one attempt at the store; failures are retried for as long
    #[arg(long = "attempt-ms", value_name = "MS", default_value = "2000", value_parser = millis)]
    pub attempt: Duration,
    /// For a caller, who may wait out the request in flight and then its own, retries included
    #[arg(long = "deadline-ms", value_name = "MS", default_value = "10000", value_parser = millis)]
    pub deadline: Duration,
    /// Callers beyond these are shed
    #[arg(long, value_name = "N", default_value = "10000")]
    pub max_queued: NonZeroUsize,
    /// Tenants beyond these, counted since the start, are refused
    #[arg(long, value_name = "N", default_value = "100")]
    pub max_tenants: NonZeroUsize,
}

fn millis(text: &str) -> Result<Duration, ParseIntError> {
    Ok(Duration::from_millis(text.parse::<NonZeroU32>()?.get().into()))
}

pub fn clock(store: Store, limits: &Limits) -> Clock {
    let coalesce = CoalesceLayer::new()
        .max_queued(limits.max_queued)
        .close_on_regression(true)
        .metrics("http");
    let clock = ServiceBuilder::new()
        .load_shed()
        .timeout(limits.deadline)
        .layer(coalesce)
        .service(store.upstream());
    Clock::new(clock)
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
