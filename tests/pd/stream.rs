//! The shared stream. Each reply must reach its own request, even if others fail or are cancelled.

use std::time::Duration;

use futures::future::try_join_all;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;
use tonic::Status;
use tower_coalesce::Range;
use tower_coalesce::store::{Error, ErrorKind, Pd};

use crate::common::checks::assert_fails;
use crate::common::pd::{client, one, take};
use crate::stand_in::{START, StandIn};

/// Returns once the leader has read the request.
async fn send(cluster: &StandIn, pd: &Pd, count: u32) -> JoinHandle<Result<Range, Error>> {
    let before = cluster.read(|it| it.members[0].requests.len());
    let request = tokio::spawn(take(pd, count));
    cluster.until("the request has come", |it| it.members[0].requests.len() > before).await;
    request
}

#[tokio::test]
async fn timestamp_is_the_last_of_its_range() {
    let cluster = StandIn::start(1);
    let range = take(&client(&cluster.urls), 5).await.unwrap();
    assert_eq!((range.first().get(), range.last().get()), (START + 1, START + 5));
}

#[tokio::test]
async fn large_count_is_cut_before_it_is_sent() {
    let cluster = StandIn::start(1);
    let pd = client(&cluster.urls);
    for count in [10_001, 1 << 18, u32::MAX] {
        assert_eq!(take(&pd, count).await.unwrap().count().get(), 10_000);
    }
    assert_eq!(cluster.read(|it| it.members[0].requests.clone()), [10_000; 3]);
}

#[tokio::test]
async fn dropped_requests_keep_their_positions() {
    let cluster = StandIn::start(1);
    let pd = client(&cluster.urls);
    cluster.change(|it| it.members[0].is_silent = true);
    // Drop more requests than a store finishes in the background. Their counts are equal, so the
    // store cannot detect a mismatched reply by its count.
    let mut kept = Vec::new();
    for number in 1..=100 {
        let request = send(&cluster, &pd, 1).await;
        if number % 10 == 0 {
            kept.push(request);
        } else {
            request.abort();
            assert!(request.await.unwrap_err().is_cancelled());
        }
    }
    cluster.change(|it| it.members[0].is_silent = false);

    let values = try_join_all(kept).await.unwrap().into_iter().map(|it| it.unwrap().last().get());
    assert_eq!(Vec::from_iter(values), Vec::from_iter((1..=10).map(|n| START + n * 10)));
    assert_eq!(cluster.read(|it| it.members[0].streams), 1);
}

#[tokio::test]
async fn requests_that_a_stream_leaves_unanswered_are_sent_again() {
    for end in [Status::ok(""), Status::unavailable("server not started")] {
        let cluster = StandIn::start(1);
        let pd = client(&cluster.urls);
        one(&pd).await;
        cluster.change(|it| it.members[0].is_silent = true);
        let mut requests = Vec::new();
        for count in 2..=4 {
            requests.push(send(&cluster, &pd, count).await);
        }
        cluster.change(|it| {
            it.members[0].is_silent = false;
            it.members[0].ends_with = Some(end);
        });

        let mut values = Vec::new();
        for (request, count) in requests.into_iter().zip(2..) {
            let range = request.await.unwrap().unwrap();
            assert_eq!(range.count().get(), count);
            values.extend(range.into_iter().map(|value| value.get()));
        }
        values.sort_unstable();
        assert_eq!(values, Vec::from_iter(START + 2..=START + 10));
        assert_eq!(cluster.read(|it| it.members[0].streams), 2);
    }
}

#[tokio::test]
async fn silent_stream_is_closed_after_the_timeout() {
    let cluster = StandIn::start(2);
    let pd = client([&cluster.urls[1]]);
    one(&pd).await;
    cluster.change(|it| it.members[0].is_silent = true);
    let result = take(&pd.clone().timeout(Duration::from_millis(50)), 1).await;
    let leader = cluster.urls[0].trim_start_matches("http://");
    assert_fails(result, ErrorKind::Unavailable, &format!("leader {leader}: no reply in 50ms"));
    cluster.until("it is closed", |it| it.members[0].connections == 0).await;

    cluster.change(|it| it.members[0].is_silent = false);
    assert!(one(&pd).await > START + 1);
}

#[tokio::test]
async fn stream_closes_with_the_last_clone() {
    let cluster = StandIn::start(1);
    let pd = client(&cluster.urls);
    let clone = pd.clone();
    one(&pd).await;
    drop(pd);
    one(&clone).await;
    assert_eq!(cluster.read(|it| it.members[0].streams), 1);
    drop(clone);
    cluster.until("it is closed", |it| it.members[0].connections == 0).await;
}

#[test]
fn stream_is_replaced_when_its_runtime_ends_or_is_idle() {
    let server = Runtime::new().unwrap();
    let cluster = server.block_on(async { StandIn::start(1) });
    let pd = client(&cluster.urls);
    let [ending, resting, last] =
        [(); 3].map(|()| Builder::new_current_thread().enable_all().build().unwrap());

    assert_eq!(ending.block_on(one(&pd)), START + 1);
    drop(ending);
    assert_eq!(resting.block_on(one(&pd)), START + 2);
    let pd = pd.timeout(Duration::from_millis(500)).retry_for(Duration::MAX);
    assert!(last.block_on(one(&pd)) > START + 2);
}
