//! The store that a URL names.

use std::time::Duration;

use anyhow::Result;
use tower::ServiceExt;
use tower::util::BoxService;
use tower_coalesce::store::{Any, Error};
use tower_coalesce::{Count, Range, Timestamp};

/// Opens the store, and checks it without retries.
///
/// Requests verify the server too. This check makes a wrong URL, an unsafe server or a rewound
/// counter stop the service before it takes traffic.
pub async fn open(
    url: &str,
    counter: &str,
    attempt: Duration,
    highest_in_use: Option<Timestamp>,
) -> Result<Any> {
    let store = Any::new(url, counter)?.timeout(attempt).retry_for(Duration::ZERO);
    match highest_in_use {
        // The store also remembers this value, and refuses a later reply that is not above it.
        Some(highest) => store.check_above(highest).await?,
        None => store.check().await?,
    }
    Ok(store.retry_for(attempt))
}

/// The service beneath a coalescer. It logs each failure once, however many callers share it.
pub fn logged(store: Any) -> BoxService<Count, Range, Error> {
    store.map_result(|reply| reply.inspect_err(|error| eprintln!("store: {error:#}"))).boxed()
}
