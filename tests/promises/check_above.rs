//! A store's reply that is not above the value given to `check_above` is a regression.

use std::future::{Ready, ready};
use std::time::Duration;

use tower::{BoxError, Layer, ServiceBuilder, ServiceExt, retry};
use tower_coalesce::store::{self, Memory};
use tower_coalesce::{Coalesce, CoalesceLayer, Count, ErrorKind, Range, Timestamp};

/// A store that was rewound after it had passed `check_above`, and before its first request.
async fn rewound() -> Memory {
    let memory = Memory::new();
    memory.set(Timestamp::new(100));
    memory.check_above(Timestamp::new(100)).await.unwrap();
    memory.set(Timestamp::new(99));
    memory
}

/// The counter has passed 100 after the first call, so only closing stops the second.
async fn assert_closes(clock: Coalesce) {
    let error = clock.fresh().await.unwrap_err();
    assert_eq!((error.kind(), error.is_regression()), (ErrorKind::Regressed, true));
    assert!(format!("{error:#}").contains("100 is already in use"), "{error:#}");
    let error = clock.fresh().await.unwrap_err();
    assert_eq!((error.kind(), error.is_regression()), (ErrorKind::Closed, true));
    assert_eq!((clock.is_closed(), clock.stats().regressions), (true, 1));
}

#[derive(Clone)]
struct RetryIfUnavailable;

impl retry::Policy<Count, Range, BoxError> for RetryIfUnavailable {
    type Future = Ready<()>;

    fn retry(&mut self, _: &mut Count, reply: &mut Result<Range, BoxError>) -> Option<Ready<()>> {
        let error = reply.as_ref().err()?.downcast_ref::<store::Error>()?;
        (error.kind() == store::ErrorKind::Unavailable).then(|| ready(()))
    }

    fn clone_request(&mut self, count: &Count) -> Option<Count> {
        Some(*count)
    }
}

#[tokio::test]
async fn it_closes_the_coalescer_by_default() {
    assert_closes(CoalesceLayer::new().layer(rewound().await)).await;
}

#[tokio::test(start_paused = true)]
async fn it_is_seen_through_retry_timeout_and_buffer() {
    let layers = ServiceBuilder::new().layer(CoalesceLayer::new()).buffer(1);
    let layers = layers.retry(RetryIfUnavailable).timeout(Duration::from_secs(1));
    assert_closes(layers.service(rewound().await)).await;
}

#[tokio::test]
async fn it_is_seen_through_anyhow_and_a_transparent_error() {
    #[derive(Debug, thiserror::Error)]
    #[error(transparent)]
    struct Transparent(store::Error);

    assert_closes(CoalesceLayer::new().layer(rewound().await.map_err(anyhow::Error::new))).await;
    assert_closes(CoalesceLayer::new().layer(rewound().await.map_err(Transparent))).await;
}

#[tokio::test]
async fn it_fails_only_its_batch_if_the_coalescer_is_to_stay_open() {
    let clock = CoalesceLayer::new().close_on_regression(false).layer(rewound().await);
    let error = clock.fresh().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Regressed);
    assert_eq!(error.find().map(store::Error::kind), Some(store::ErrorKind::Unsafe));
    assert_eq!((clock.fresh().await.unwrap().get(), clock.stats().regressions), (101, 1));
}

#[tokio::test]
async fn refusal_of_an_unsafe_server_is_no_regression() {
    let refusal = |_| ready(Err::<Range, _>(store::Error::new(store::ErrorKind::Unsafe, "fsync")));
    let clock = CoalesceLayer::new().layer(tower::service_fn(refusal));
    let error = clock.fresh().await.unwrap_err();
    assert_eq!((error.kind(), error.is_regression()), (ErrorKind::Upstream, false));
    assert_eq!((clock.is_closed(), clock.stats().regressions), (false, 0));
}
