//! A driver with a small pool and far more tenants than it can serve in time, on a paused clock.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tower::Layer;
use tower_coalesce::store::{Any, Driver, Error, ErrorKind};
use tower_coalesce::{CoalesceLayer, Count, Range};

use crate::common::checks::{assert_fails, one};

const CONNECTIONS: u32 = 8;
const ROUND_TRIP: Duration = Duration::from_millis(20);
const TENANTS: u32 = 2000;

/// The sequence `hung` never answers.
#[derive(Clone, Debug)]
struct Pooled {
    pool: Arc<Semaphore>,
    last: Arc<AtomicI64>,
    hangs: bool,
}

impl Pooled {
    async fn round_trip(&self) {
        let _connection = self.pool.acquire().await.unwrap();
        if self.hangs { pending().await } else { sleep(ROUND_TRIP).await }
    }
}

impl Driver for Pooled {
    async fn advance(&self, count: Count) -> Result<Range<i64>, Error> {
        self.round_trip().await;
        Ok(Range::starting_at(self.last.fetch_add(count.get().into(), SeqCst) + 1, count).unwrap())
    }

    async fn check(&self) -> Result<(), Error> {
        self.round_trip().await;
        Ok(())
    }

    fn sequence(&self, name: &str) -> Result<Self, Error> {
        Ok(Self { hangs: name == "hung", ..self.clone() })
    }
}

/// Returns the store, its looping tenants, and their number of values.
fn overloaded() -> (Any, JoinSet<()>, Arc<AtomicU32>) {
    let pool = Arc::new(Semaphore::new(CONNECTIONS as usize));
    let store = Any::from_driver(Pooled { pool, last: Arc::default(), hangs: false });
    let served = Arc::new(AtomicU32::new(0));
    let tenant = |n: u32| {
        let clock = CoalesceLayer::new().layer(store.sequence(&n.to_string()).unwrap());
        let served = served.clone();
        async move {
            loop {
                clock.fresh().await.unwrap();
                served.fetch_add(1, SeqCst);
            }
        }
    };
    let tenants = (0..TENANTS).map(tenant).collect();
    (store, tenants, served)
}

#[tokio::test(start_paused = true)]
async fn tenants_get_the_capacity_of_the_pool() {
    let (_, mut tenants, served) = overloaded();
    let round_trips = 2000;
    sleep(round_trips * ROUND_TRIP).await;
    assert!(tenants.try_join_next().is_none(), "a call has failed");
    let (served, capacity) = (served.load(SeqCst), round_trips * CONNECTIONS);
    println!("{served} of {capacity}");
    assert!(served >= capacity / 10 * 9, "{served} of {capacity}");
}

#[tokio::test(start_paused = true)]
async fn hung_attempt_times_out_while_others_are_served() {
    let (store, _tenants, _) = overloaded();
    sleep(Duration::from_secs(1)).await;
    let (hung, started) = (store.sequence("hung").unwrap(), Instant::now());
    let result = one(&hung.retry_for(Duration::ZERO)).await;
    assert_fails(result, ErrorKind::Unavailable, "no reply in 2s");
    // It waits for 4 s behind the others.
    assert_eq!(started.elapsed().as_secs(), 6);
}
