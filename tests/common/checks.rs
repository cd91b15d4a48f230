//! What is asked of every store.

use std::fmt::Debug;
use std::iter;
use std::time::Duration;

use tokio::time::timeout;
use tower::{Layer, Service, ServiceExt};
use tower_coalesce::{Coalesce, CoalesceLayer, Count, Range, store};

use super::{Traffic, until};

/// The password of every server here. It needs no escaping, so a leak of it is easy to find.
pub const PASSWORD: &str = "hunter2";

/// Names that would change a query, a command or a JSON body, were they not kept as text.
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

impl Store for store::Any {}
impl Store for store::Etcd {}
impl Store for store::Memory {}
impl Store for store::Postgres {}
impl Store for store::Redis {}
impl Store for store::TimeLock {}

pub async fn one(store: &impl Store) -> Result<u64, store::Error> {
    Ok(store.clone().oneshot(Count::ONE).await?.first().get())
}

/// Two clients, with one request in flight and with four.
pub fn clients<S: Store>([first, second]: [S; 2]) -> [Coalesce; 2] {
    [(first, 1), (second, 4)].map(|(store, in_flight)| {
        let layer = CoalesceLayer::new().close_on_regression(true);
        layer.max_in_flight(in_flight.try_into().unwrap()).layer(store)
    })
}

pub fn traffic<S: Store>(stores: [S; 2]) -> Traffic {
    Traffic::start(&clients(stores))
}

/// Asserts that a request fails for `cause` in its first attempt, and shows no password.
pub async fn fails_at_once(store: &impl Store, cause: &str) -> store::Error {
    let error = one(store).await.unwrap_err();
    let shown = format!("{error:#} {error:?} {store:?}");
    assert!(format!("{error:#}").contains(cause), "{shown}");
    assert!(!shown.contains(", attempt ") && !shown.contains(PASSWORD), "{shown}");
    error
}

/// Asserts that callers get past a first node that hangs, though none waits out an attempt.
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
