//! A driver that fails, hangs, panics or grants too much, on a paused clock.

use std::collections::VecDeque;
use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, ServiceExt};
use tower_coalesce::store::{Any, Driver, Error, ErrorKind};
use tower_coalesce::{CoalesceLayer, Count, Range};

use crate::common::checks::{assert_fails, one};

const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
enum Act {
    Fail(ErrorKind),
    Hang,
    HangAndPanicOnDrop,
    Panic,
    Grant(u32),
    GrantAfter(Duration),
}

/// Performs one act for each attempt, and behaves well once they have run out.
#[derive(Clone, Debug)]
struct Scripted(Arc<Mutex<State>>);

#[derive(Debug)]
struct State {
    acts: VecDeque<Act>,
    last: i64,
}

impl Scripted {
    fn new(acts: impl IntoIterator<Item = Act>) -> Self {
        Self(Arc::new(Mutex::new(State { acts: acts.into_iter().collect(), last: 0 })))
    }
}

struct PanicOnDrop;

impl Drop for PanicOnDrop {
    fn drop(&mut self) {
        panic!("in a destructor");
    }
}

impl Driver for Scripted {
    async fn advance(&self, mut count: Count) -> Result<Range<i64>, Error> {
        let act = self.0.lock().unwrap().acts.pop_front();
        match act {
            None => {}
            Some(Act::Fail(kind)) => return Err(Error::new(kind, "as scripted")),
            Some(Act::Hang) => pending().await,
            Some(Act::HangAndPanicOnDrop) => {
                let _guard = PanicOnDrop;
                pending().await
            }
            Some(Act::Panic) => panic!("as scripted"),
            Some(Act::Grant(granted)) => count = Count::new(granted).unwrap(),
            Some(Act::GrantAfter(delay)) => sleep(delay).await,
        }
        let mut state = self.0.lock().unwrap();
        state.last += i64::from(count.get());
        Ok(Range::ending_at(state.last, count).unwrap())
    }

    fn sequence(&self, _: &str) -> Result<Self, Error> {
        panic!("no sequences");
    }
}

fn store(acts: impl IntoIterator<Item = Act>) -> Any {
    Any::from_driver(Scripted::new(acts))
}

#[tokio::test(start_paused = true)]
async fn only_unavailable_is_retried() {
    let store =
        store([ErrorKind::Unavailable, ErrorKind::Unavailable, ErrorKind::Denied].map(Act::Fail));
    assert_fails(one(&store).await, ErrorKind::Denied, "Scripted, attempt 3: access denied");
    assert_eq!(one(&store).await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn retries_pause_and_end_after_ten_seconds() {
    let (driver, started) =
        (Scripted::new([Act::Fail(ErrorKind::Unavailable); 100]), Instant::now());
    assert_fails(one(&Any::from_driver(driver.clone())).await, ErrorKind::Unavailable, "scripted");
    assert_eq!(started.elapsed().as_secs(), 10);
    assert!((10..60).contains(&driver.0.lock().unwrap().acts.len()));
}

#[tokio::test(start_paused = true)]
async fn hung_attempt_is_retried_after_two_seconds() {
    for act in [Act::Hang, Act::HangAndPanicOnDrop] {
        let started = Instant::now();
        assert_eq!(CoalesceLayer::new().layer(store([act])).fresh().await.unwrap().get(), 1);
        assert_eq!(started.elapsed().as_secs(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn hang_is_reported_with_its_timeout() {
    let store = store([Act::Hang]).timeout(5 * SECOND).retry_for(Duration::ZERO);
    assert_fails(one(&store).await, ErrorKind::Unavailable, "Scripted: no reply in 5s");
    assert_eq!(one(&store).await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn panic_fails_only_its_own_operation() {
    let store = store([Act::Panic; 2]);
    assert_fails(store.check().await, ErrorKind::Other, "panicked with: as scripted");
    assert_fails(store.sequence("a"), ErrorKind::Other, "panicked with: no sequences");
    let clock = CoalesceLayer::new().layer(store);
    assert!(format!("{:#}", clock.fresh().await.unwrap_err()).contains("the driver panicked"));
    assert_eq!(clock.fresh().await.unwrap().get(), 1);
}

#[tokio::test(start_paused = true)]
async fn long_reply_is_cut_and_a_short_one_is_kept() {
    let store = store([Act::Grant(100), Act::Grant(2)]);
    for expected in ["1..=5", "101..=102", "103..=107"] {
        let range = store.clone().values::<i64>().oneshot(Count::new(5).unwrap()).await.unwrap();
        assert_eq!(format!("{range:?}"), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn cancelled_attempt_finishes_in_the_background() {
    let store = store([Act::GrantAfter(SECOND)]);
    timeout(SECOND / 2, one(&store)).await.unwrap_err();
    sleep(SECOND).await;
    assert_eq!(one(&store).await.unwrap(), 2);
}
