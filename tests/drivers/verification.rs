//! A driver's `check` as its verification, on a paused clock.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::{Instant, sleep};
use tower_coalesce::store::{Any, Driver, Error, ErrorKind};
use tower_coalesce::{Count, Range, Timestamp};

use crate::common::checks::{assert_fails, one};

const SECOND: Duration = Duration::from_secs(1);
const ROUND_TRIP: Duration = Duration::from_millis(20);

/// All its sequences share one counter. The sequence `missing` does not exist.
#[derive(Clone, Debug, Default)]
struct Checked {
    state: Arc<Mutex<State>>,
    is_missing: bool,
}

#[derive(Debug, Default)]
struct State {
    last: i64,
    checks: u32,
    /// The error of every check.
    verdict: Option<ErrorKind>,
    /// How many more calls find the server down.
    outage: u32,
}

impl Checked {
    fn new(verdict: Option<ErrorKind>) -> (Self, Any) {
        let driver = Self::default();
        driver.state().verdict = verdict;
        (driver.clone(), Any::from_driver(driver))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    async fn reach(&self) -> Result<MutexGuard<'_, State>, Error> {
        sleep(ROUND_TRIP).await;
        let mut state = self.state();
        if state.outage > 0 {
            state.outage -= 1;
            return Err(Error::new(ErrorKind::Unavailable, "down"));
        }
        if self.is_missing { Err(Error::new(ErrorKind::NoCounter, "missing")) } else { Ok(state) }
    }
}

impl Driver for Checked {
    async fn advance(&self, count: Count) -> Result<Range<i64>, Error> {
        let mut state = self.reach().await?;
        state.last += i64::from(count.get());
        Ok(Range::ending_at(state.last, count).unwrap())
    }

    async fn current(&self) -> Result<i64, Error> {
        Ok(self.reach().await?.last)
    }

    async fn check(&self) -> Result<(), Error> {
        let mut state = self.reach().await?;
        state.checks += 1;
        state.verdict.map_or(Ok(()), |kind| Err(Error::new(kind, "fsync is off")))
    }

    async fn raise_to(&self, value: i64) -> Result<(), Error> {
        let mut state = self.reach().await?;
        state.last = state.last.max(value);
        Ok(())
    }

    fn sequence(&self, name: &str) -> Result<Self, Error> {
        Ok(Self { state: self.state.clone(), is_missing: name == "missing" })
    }
}

#[tokio::test(start_paused = true)]
async fn unsafe_server_gives_no_value_until_a_second_after_the_fix() {
    let (driver, store) = Checked::new(Some(ErrorKind::Unsafe));
    for cause in ["fsync is off", "assume_safe"] {
        assert_fails(one(&store).await, ErrorKind::Unsafe, cause);
    }
    store.raise_to(Timestamp::new(5)).await.unwrap();
    assert_eq!(store.current().await.unwrap().get(), 5);

    driver.state().verdict = None;
    sleep(SECOND).await;
    assert_eq!(one(&store).await.unwrap(), 6);
}

#[tokio::test(start_paused = true)]
async fn assume_safe_skips_the_check_only_in_its_own_clone() {
    let (driver, store) = Checked::new(Some(ErrorKind::Unsafe));
    let trusting = store.clone().assume_safe(true);
    trusting.check().await.unwrap();
    assert_eq!((one(&trusting).await.unwrap(), driver.state().checks), (1, 0));
    assert_fails(one(&store).await, ErrorKind::Unsafe, "fsync is off");
}

#[tokio::test(start_paused = true)]
async fn other_errors_fail_check_but_no_request() {
    for kind in [ErrorKind::Denied, ErrorKind::Unavailable, ErrorKind::Other] {
        let (driver, store) = Checked::new(Some(kind));
        for expected in 1..=5 {
            assert_eq!(one(&store).await.unwrap(), expected);
        }
        assert_eq!(driver.state().checks, 2);
        assert_fails(store.check().await, kind, "fsync is off");
    }
}

#[tokio::test(start_paused = true)]
async fn check_that_could_not_run_is_no_pass() {
    let (driver, store) = Checked::new(Some(ErrorKind::Unsafe));
    driver.state().outage = 1;
    assert_fails(one(&store).await, ErrorKind::Unsafe, "fsync is off");

    let (_, store) = Checked::new(Some(ErrorKind::Unsafe));
    let missing = store.sequence("missing").unwrap();
    let (missing, present) = tokio::join!(one(&missing), one(&store));
    assert_fails(missing, ErrorKind::NoCounter, "missing");
    assert_fails(present, ErrorKind::Unsafe, "fsync is off");
}

#[tokio::test(start_paused = true)]
async fn server_is_verified_again_after_an_outage() {
    let (driver, store) = Checked::new(None);
    // After an idle time, it is the check that meets the dead connection.
    for idle in [Duration::ZERO, 10 * SECOND] {
        one(&store).await.unwrap();
        sleep(idle).await;
        *driver.state() = State { verdict: Some(ErrorKind::Unsafe), outage: 1, ..State::default() };
        assert_fails(one(&store).await, ErrorKind::Unsafe, "fsync is off");
        driver.state().verdict = None;
        sleep(SECOND).await;
    }
}

#[tokio::test(start_paused = true)]
async fn sequences_share_checks_that_delay_no_steady_caller_and_stop_when_idle() {
    let (driver, store) = Checked::new(None);
    let tenants: Vec<_> = (0..100).map(|n| store.sequence(&n.to_string()).unwrap()).collect();
    try_join_all(tenants.iter().map(one)).await.unwrap();
    assert_eq!(driver.state().checks, 1);

    for tenant in &tenants[..30] {
        sleep(SECOND).await;
        let started = Instant::now();
        one(tenant).await.unwrap();
        assert!(started.elapsed() < 2 * ROUND_TRIP, "{:?}", started.elapsed());
    }
    assert_eq!(driver.state().checks, 4);

    driver.state().verdict = Some(ErrorKind::Unsafe);
    sleep(10 * SECOND).await;
    assert_eq!(driver.state().checks, 4);
    assert_fails(one(&store).await, ErrorKind::Unsafe, "fsync is off");
}

#[tokio::test(start_paused = true)]
async fn default_create_above_never_shows_a_missing_counter_at_zero() {
    let (_, store) = Checked::new(None);
    store.create_above(Timestamp::new(7)).await.unwrap();
    assert_eq!(one(&store).await.unwrap(), 8);
    let refused = store.sequence("missing").unwrap().create_above(Timestamp::new(7)).await;
    assert_fails(refused, ErrorKind::Unsupported, "`Driver::create_above`");
}

#[tokio::test(start_paused = true)]
async fn clones_remember_the_value_of_check_above_and_other_sequences_do_not() {
    let (driver, store) = Checked::new(None);
    let earlier_clone = store.clone().timeout(5 * SECOND);
    driver.state().last = 50;
    store.check_above(Timestamp::new(50)).await.unwrap();
    driver.state().last = 47;
    assert_eq!(one(&store.sequence("other").unwrap()).await.unwrap(), 48);
    assert_fails(one(&store).await, ErrorKind::Unsafe, "50 is already in use");
    assert_fails(one(&earlier_clone).await, ErrorKind::Unsafe, "50 is already in use");
    assert_eq!(one(&store).await.unwrap(), 51);
}
