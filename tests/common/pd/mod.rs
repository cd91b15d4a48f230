//! Requests to PD, its gRPC messages, and a cluster of real members.

#[cfg(feature = "tls")]
pub mod cluster;
pub mod messages;

use std::time::Duration;

use tokio::time::timeout;
use tower::ServiceExt;
use tower_coalesce::store::{Error, Pd};
use tower_coalesce::{Count, Range};

use super::PATIENCE;

/// A store that tries each server once and never times out, so that no test can pass by waiting.
pub fn client(urls: impl IntoIterator<Item = impl AsRef<str>>) -> Pd {
    Pd::new(urls).unwrap().retry_for(Duration::ZERO).timeout(PATIENCE * 100)
}

/// Requests `count` values. The request is sent when the future is first polled.
pub fn take(pd: &Pd, count: u32) -> impl Future<Output = Result<Range, Error>> + use<> {
    let reply = pd.clone().oneshot(Count::new(count).unwrap());
    async { timeout(PATIENCE, reply).await.expect("the request hangs") }
}

pub async fn one(pd: &Pd) -> u64 {
    take(pd, 1).await.unwrap().last().get()
}
