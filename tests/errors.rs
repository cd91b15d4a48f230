//! How an error reports its causes.

use std::io;
use std::sync::Arc;

use tower::{BoxError, Service, ServiceExt};
use tower_coalesce::{CoalesceLayer, Count, Error, ErrorKind, Range, Timestamp};
use tower_test::mock;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("wrong password")]
struct WrongPassword;

#[derive(Debug, thiserror::Error)]
#[error("cannot log in")]
struct Login(#[source] BoxError);

/// The error of the second call to a coalescer over `upstream`.
async fn second_error<S>(upstream: S) -> Error
where
    S: Service<Count, Response = Range, Error = BoxError, Future: Send> + Send + 'static,
{
    let (clock, worker) = CoalesceLayer::new().pair(upstream);
    tokio::spawn(worker);
    let _ = clock.fresh().await;
    clock.fresh().await.unwrap_err()
}

/// A request fails with `cause`.
async fn failed(cause: impl Into<BoxError>) -> Error {
    let mut causes = vec![cause.into(), "the first call's".into()];
    second_error(tower::service_fn(move |_| std::future::ready(Err(causes.pop().unwrap())))).await
}

/// The upstream's readiness fails with `cause`.
async fn closed(cause: Error) -> Error {
    let (upstream, mut handle) = mock::pair();
    handle.send_error(cause);
    second_error(upstream).await
}

async fn regressed() -> Error {
    let stuck = tower::service_fn(async |count| Range::starting_at(Timestamp::new(7), count));
    second_error(stuck.map_err(BoxError::from)).await
}

#[tokio::test]
async fn the_alternate_form_adds_each_cause_once() {
    let error = failed(Login(io::Error::other(WrongPassword).into())).await;
    assert_eq!(format!("{error}"), "upstream request failed");
    assert_eq!(format!("{error:#}"), "upstream request failed: cannot log in: wrong password");
    assert_eq!(
        format!("{:#}", closed(error).await),
        "coalescer is closed: upstream request failed: cannot log in: wrong password"
    );
    let error = regressed().await;
    assert_eq!(format!("{error:#}"), format!("{error}"));
}

#[tokio::test]
async fn find_sees_through_wrappers_and_other_coalescers() {
    let inner = failed(io::Error::other(Login(io::Error::other(WrongPassword).into()))).await;
    let shared: Arc<dyn std::error::Error + Send + Sync> = Arc::new(io::Error::other(inner));
    let error = failed(shared).await;
    assert!(error.find::<io::Error>().is_some());
    assert!(error.find::<Error>().is_some());
    assert!(error.find::<Login>().is_some());
    assert_eq!(error.find(), Some(&WrongPassword));
    assert_eq!(error.find::<std::fmt::Error>(), None);
}

#[tokio::test]
async fn a_regression_is_seen_at_any_depth() {
    let regressed = regressed().await;
    let beneath = failed(regressed.clone()).await;
    let deep = closed(failed(io::Error::other(regressed.clone())).await).await;
    assert_eq!(
        [regressed, beneath, deep].map(|error| (error.kind(), error.is_regression())),
        [(ErrorKind::Regressed, true), (ErrorKind::Upstream, true), (ErrorKind::Closed, true)]
    );
    assert!(!closed(failed(WrongPassword).await).await.is_regression());
}

#[tokio::test]
async fn anyhow_and_transparent_hide_a_regression_until_it_is_unwrapped() {
    #[derive(Debug, thiserror::Error)]
    #[error(transparent)]
    struct Transparent(Error);

    let regressed = regressed().await;
    let wrapped = || anyhow::Error::new(regressed.clone());
    assert!(!failed(wrapped()).await.is_regression());
    assert!(!failed(Transparent(regressed.clone())).await.is_regression());

    let unwrapped = wrapped().downcast::<Error>().map_or_else(BoxError::from, BoxError::from);
    assert!(failed(unwrapped).await.is_regression());
    assert!(failed(Login(regressed.into())).await.is_regression());
}

#[tokio::test]
async fn long_form_does_not_repeat_a_cause_that_its_wrapper_quotes() {
    #[derive(Debug, thiserror::Error)]
    #[error("refused: {0}")]
    struct Quoting(#[source] WrongPassword);

    let error = failed(Quoting(WrongPassword)).await;
    assert_eq!(format!("{error:#}"), "upstream request failed: refused: wrong password");
}
