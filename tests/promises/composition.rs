//! The layer combined with tower's middleware, on a paused clock.

use std::future::{Ready, ready};
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::routing::get;
use futures::future::{join_all, try_join_all};
use tokio::time::{Instant, sleep};
use tower::load_shed::error::Overloaded;
use tower::timeout::error::Elapsed;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, Service, ServiceBuilder, ServiceExt, retry, service_fn};
use tower_coalesce::{Coalesce, CoalesceLayer, Count, Error, ErrorKind, Ordinal, Range};

use crate::support::*;

const ROUND_TRIP: Duration = Duration::from_millis(10);
const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum First {
    Works,
    Fails,
    Hangs,
}

/// A counter one round trip away, whose first request may go wrong.
fn remote(first: First) -> BoxCloneSyncService<Count, Range<u64>, BoxError> {
    let (counter, first) = (Counter::default(), std::sync::Arc::new(std::sync::Mutex::new(first)));
    BoxCloneSyncService::new(service_fn(move |count| {
        let mode = std::mem::replace(&mut *first.lock().unwrap(), First::Works);
        let counter = counter.clone();
        async move {
            sleep(ROUND_TRIP).await;
            match mode {
                First::Works => Ok(counter.oneshot(count).await?),
                First::Fails => Err(Outage(1).into()),
                First::Hangs => std::future::pending().await,
            }
        }
    }))
}

#[derive(Clone)]
struct RetryOnce(bool);

impl<Req: Clone, Res, E> retry::Policy<Req, Res, E> for RetryOnce {
    type Future = Ready<()>;

    fn retry(&mut self, _: &mut Req, result: &mut Result<Res, E>) -> Option<Ready<()>> {
        (result.is_err() && !std::mem::replace(&mut self.0, true)).then(|| ready(()))
    }

    fn clone_request(&mut self, request: &Req) -> Option<Req> {
        Some(request.clone())
    }
}

async fn concurrently<S>(service: &S, calls: usize) -> Vec<Result<u64, S::Error>>
where
    S: Service<(), Response = u64> + Clone,
{
    let calls = join_all((0..calls).map(|_| service.clone().oneshot(())));
    tokio::time::timeout(60 * SECOND, calls).await.expect("a call hangs")
}

async fn all_of<S>(service: &S, calls: usize) -> Vec<u64>
where
    S: Service<(), Response = u64, Error: std::fmt::Debug> + Clone,
{
    concurrently(service, calls).await.into_iter().map(Result::unwrap).collect()
}

#[tokio::test(start_paused = true)]
async fn timeout_beneath_ends_a_silent_request() {
    let clock = ServiceBuilder::new()
        .layer(CoalesceLayer::new())
        .timeout(SECOND)
        .service(remote(First::Hangs));
    for result in concurrently(&clock, 2).await {
        assert!(result.unwrap_err().find::<Elapsed>().is_some());
    }
    assert_eq!(all_of(&clock, 2).await, [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn timeout_above_ends_a_silent_request() {
    let clock = ServiceBuilder::new()
        .timeout(SECOND)
        .layer(CoalesceLayer::new())
        .service(remote(First::Hangs));
    for result in concurrently(&clock, 2).await {
        assert!(result.unwrap_err().is::<Elapsed>());
    }
    assert_eq!(all_of(&clock, 2).await, [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn retry_beneath_repeats_the_request_once_for_the_whole_batch() {
    let clock = ServiceBuilder::new()
        .layer(CoalesceLayer::new())
        .retry(RetryOnce(false))
        .service(remote(First::Fails));
    assert_eq!(all_of(&clock, 3).await, [1, 2, 3]);
    assert_eq!((clock.stats().calls, clock.stats().requests), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn retries_above_are_batched_again() {
    let clock = ServiceBuilder::new()
        .retry(RetryOnce(false))
        .layer(CoalesceLayer::new())
        .service(remote(First::Fails));
    assert_eq!(all_of(&clock, 3).await, [1, 2, 3]);
    let stats = clock.get_ref().stats();
    assert_eq!((stats.calls, stats.requests), (6, 2));
}

#[tokio::test(start_paused = true)]
async fn load_shed_above_sheds_what_exceeds_the_queue() {
    let clock = ServiceBuilder::new()
        .load_shed()
        .layer(CoalesceLayer::new().max_queued(limit(2)))
        .service(remote(First::Works));
    let results = concurrently(&clock, 5).await;
    assert!(matches!(results[..2], [Ok(1), Ok(2)]));
    assert!(results[2..].iter().all(|result| result.as_ref().unwrap_err().is::<Overloaded>()));
    assert_eq!(all_of(&clock, 1).await, [3]);
}

#[tokio::test(start_paused = true)]
async fn buffer_works_above_and_beneath() {
    let clock = ServiceBuilder::new()
        .buffer(8)
        .layer(CoalesceLayer::new())
        .buffer(1)
        .service(remote(First::Works));
    let start = Instant::now();
    assert_eq!(all_of(&clock, 5).await, [1, 2, 3, 4, 5]);
    assert_eq!(start.elapsed(), ROUND_TRIP);
}

#[tokio::test(start_paused = true)]
async fn rate_limit_beneath_makes_batches_larger() {
    let clock = ServiceBuilder::new()
        .layer(CoalesceLayer::new())
        .rate_limit(1, SECOND)
        .service(remote(First::Works));
    let spaced = (0..10).map(|n| {
        let clock = &clock;
        async move {
            sleep(5 * ROUND_TRIP * n).await;
            clock.fresh().await
        }
    });
    assert!(try_join_all(spaced).await.unwrap().into_iter().eq(1..=10));
    assert_eq!(clock.stats().requests, 2);
}

#[tokio::test(start_paused = true)]
async fn concurrency_limit_bounds_batches_from_above_and_is_no_obstacle_beneath() {
    let clock = ServiceBuilder::new()
        .concurrency_limit(2)
        .layer(CoalesceLayer::new())
        .concurrency_limit(1)
        .service(remote(First::Works));
    assert_eq!(all_of(&clock, 6).await, [1, 2, 3, 4, 5, 6]);
    assert_eq!(clock.get_ref().stats().requests, 3);
}

#[tokio::test(start_paused = true)]
async fn boxed_clones_share_the_queue() {
    let clock = CoalesceLayer::new().layer(remote(First::Works));
    assert_eq!(all_of(&BoxCloneSyncService::new(clock.clone()), 3).await, [1, 2, 3]);
    assert_eq!(clock.stats().requests, 1);
}

#[tokio::test(start_paused = true)]
async fn handle_works_as_axum_state() {
    async fn stamp(State(mut clock): State<Coalesce<u64>>) -> String {
        let a = clock.fresh().await.unwrap();
        let b = clock.ready().await.unwrap().call(()).await.unwrap();
        format!("{a} {b} {}", clock.oneshot(()).await.unwrap())
    }
    let clock = CoalesceLayer::new().layer(remote(First::Works));
    let app = axum::Router::new().route("/", get(stamp)).with_state(clock);
    let response = app.oneshot(hyper::Request::new(Body::empty())).await.unwrap();
    assert_eq!(to_bytes(response.into_body(), 100).await.unwrap(), "1 2 3");
}

#[tokio::test(start_paused = true)]
async fn coalescer_serves_as_the_upstream_of_others() {
    let root = CoalesceLayer::new().layer(remote(First::Fails));
    let [left, right] = [(); 2].map(|()| CoalesceLayer::new().layer(root.ranges()));

    let error = left.fresh().await.unwrap_err();
    assert_eq!(error.find::<Error>().map(Error::kind), Some(ErrorKind::Upstream));
    assert_eq!(error.find(), Some(&Outage(1)));

    let (a, b) = tokio::join!(all_of(&left, 2), all_of(&right, 3));
    assert_eq!([a, b].concat(), [1, 2, 3, 4, 5]);
    assert_eq!(root.stats().calls, 3);
}

#[tokio::test(start_paused = true)]
async fn mock_upstream_from_tower_test_sees_the_count() {
    let (service, mut upstream) = tower_test::mock::pair::<Count, Range<u32>>();
    let mut ranges = CoalesceLayer::new().layer(service).ranges();
    let call = ranges.call(count(3));
    let (asked, respond) = upstream.next_request().await.unwrap();
    respond.send_response(Range::starting_at(7, asked).unwrap());
    assert_eq!(call.await.unwrap(), Range::inclusive(7, 9).unwrap());
}

/// A user's own type, which breaks its contract by having no floor 13.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Floor(u64);

impl Ordinal for Floor {
    fn to_ordinal(self) -> u64 {
        self.0
    }

    fn from_ordinal(ordinal: u64) -> Option<Self> {
        (ordinal != 13).then_some(Self(ordinal))
    }
}

#[tokio::test(start_paused = true)]
async fn own_ordinal_works_and_a_gap_fails_only_the_call_that_meets_it() {
    let upstream = service_fn(|count| ready(Range::starting_at(Floor(12), count)));
    let floors = CoalesceLayer::new().allow_unordered(true).layer(upstream);
    let (a, b, c) = tokio::join!(floors.fresh(), floors.fresh(), floors.fresh());
    assert_eq!((a.unwrap(), c.unwrap()), (Floor(12), Floor(14)));
    let error = b.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Upstream);
    assert!(
        error_chain(&error).contains("a gap in the ordinals of `promises::composition::Floor`")
    );

    let ranges = floors.ranges();
    let (ends_in_gap, _) = tokio::join!(ranges.fresh(count(2)), floors.fresh());
    assert_eq!(ends_in_gap.unwrap_err().kind(), ErrorKind::Upstream);
}
