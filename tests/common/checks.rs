//! Assertions and helpers that apply to every store.

use std::fmt::Debug;
use std::iter;
use std::time::Duration;

use tokio::time::timeout;
use tower::timeout::error::Elapsed;
use tower::{Layer, Service, ServiceExt};
use tower_coalesce::{Coalesce, CoalesceLayer, Count, Range, store};

use super::{PATIENCE, Proxy, Traffic, until};

/// The password of every server here. It needs no escaping, so a leak of it is easy to find.
pub const PASSWORD: &str = "hunter2";

/// Names that would change a query, a command or a JSON body, if they were not escaped.
pub const ODD_NAMES: [&str; 5] =
    ["' OR ''='", "a b\r\nFLUSHALL", r#"\'; DROP TABLE counters; -- ""#, "заказы/注文", "$1 {%s}"];

pub trait Store:
    Service<Count, Response = Range, Error = store::Error, Future: Send>
    + Clone
    + Debug
    + Send
    + Sync
    + 'static
{
}

impl<S> Store for S where
    S: Service<Count, Response = Range, Error = store::Error, Future: Send>
        + Clone
        + Debug
        + Send
        + Sync
        + 'static
{
}

pub async fn one(store: &impl Store) -> Result<u64, store::Error> {
    Ok(store.clone().oneshot(Count::ONE).await?.first().get())
}

/// Returns two coalescers. The first allows one request in flight, and the second allows four.
pub fn clients<S: Store>([first, second]: [S; 2]) -> [Coalesce; 2] {
    [(first, 1), (second, 4)].map(|(store, in_flight)| {
        CoalesceLayer::new().max_in_flight(in_flight.try_into().unwrap()).layer(store)
    })
}

pub fn traffic<S: Store>(stores: [S; 2]) -> Traffic {
    Traffic::start(&clients(stores))
}

/// Asserts that `result` is an error of this kind, which names `cause` and shows no password.
#[track_caller]
pub fn assert_fails(result: Result<impl Debug, store::Error>, kind: store::ErrorKind, cause: &str) {
    let error = result.expect_err(cause);
    assert_eq!(error.kind(), kind, "{error:#}");
    assert_cause(&error, cause);
}

#[track_caller]
fn assert_cause(error: &store::Error, cause: &str) {
    let shown = format!("{error:#} {error:?}");
    assert!(format!("{error:#}").contains(cause), "{cause:?} is not in: {shown}");
    assert!(!shown.contains(PASSWORD), "{shown}");
}

/// Asserts that a request fails for `cause` in its first attempt, and shows no password.
pub async fn fails_at_once(store: &impl Store, cause: &str) -> store::Error {
    let error = one(store).await.unwrap_err();
    assert_cause(&error, cause);
    let shown = format!("{error:#} {error:?} {store:?}");
    assert!(!shown.contains(", attempt ") && !shown.contains(PASSWORD), "{shown}");
    error
}

/// Asserts that `store` closes and replaces a silent connection, both when a request on it is
/// dropped and when one times out. `store` must connect through `proxy`, and must not retry.
pub async fn assert_reconnects(proxy: &Proxy, store: impl Store) {
    let one = || one(&store);
    let closed = || until("the connection is closed", async || proxy.silent_connections() == 0);
    let first = one().await.unwrap();

    proxy.silence();
    let before = proxy.request_bytes();
    tokio::select! {
        result = one() => panic!("a silent connection gave {result:?}"),
        () = until("the request is sent", async || proxy.request_bytes() > before) => {}
    }
    closed().await;
    assert_eq!(one().await.unwrap(), first + 1);

    proxy.silence();
    let error = timeout(PATIENCE, one()).await.expect("it has no timeout").unwrap_err();
    assert!(find::<Elapsed>(&error).is_some(), "{error}");
    assert_eq!(one().await.unwrap(), first + 2);
    closed().await;
}

/// Asserts that the store fails over from a hung first server, even though every caller's deadline
/// is shorter than the store's timeout.
pub async fn serves_impatient_callers(store: impl Store) {
    let clock = CoalesceLayer::new().layer(store);
    let call = || timeout(Duration::from_millis(500), clock.fresh());
    assert!(call().await.is_err(), "the first node does not hang");
    until("a call is answered", async || call().await.is_ok_and(|result| result.is_ok())).await;
}

pub fn find<E: std::error::Error + 'static>(error: &store::Error) -> Option<&E> {
    iter::successors(std::error::Error::source(error), |error| error.source())
        .find_map(|error| error.downcast_ref())
}
