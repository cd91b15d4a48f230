//! The store that a URL names, or one in memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Result, bail};
use tower::util::BoxService;
use tower::{BoxError, ServiceExt, service_fn};
use tower_coalesce::store::{Etcd, Postgres, Redis, TimeLock};
use tower_coalesce::{Count, Range, Timestamp};

pub type Store = BoxService<Count, Range, BoxError>;

/// Takes one value without retries, so that a wrong URL or password shows at the start.
pub async fn connect(url: &str, counter: &str, attempt: Duration) -> Result<Store> {
    // The stores have the same methods, but no trait for them.
    macro_rules! checked {
        ($store:expr) => {{
            let store = $store.timeout(attempt);
            store.clone().retry_for(Duration::ZERO).oneshot(Count::ONE).await?;
            store.retry_for(attempt).map_err(BoxError::from).boxed()
        }};
    }
    let (scheme, _) = url.trim().split_once("://").unwrap_or_default();
    let nodes = |prefix: &str| [url.replace(&scheme[..prefix.len()], "")];
    Ok(match scheme.to_ascii_lowercase().as_str() {
        "redis" | "rediss" | "unix" => checked!(Redis::new(url, counter)?),
        "postgres" | "postgresql" => checked!(Postgres::new(url, counter)?),
        "etcd+http" | "etcd+https" => checked!(Etcd::new(nodes("etcd+"), counter)?),
        "timelock+http" | "timelock+https" => checked!(TimeLock::new(nodes("timelock+"), counter)?),
        // The URL may hold a password, so it is not repeated.
        _ => bail!("--store must be redis://…, postgres://…, etcd+http://… or timelock+http://…"),
    })
}

/// A counter in memory, a millisecond away.
pub fn in_memory() -> Store {
    let next = Arc::new(AtomicU64::new(1));
    Store::new(service_fn(move |count: Count| {
        let first = Timestamp::new(next.fetch_add(count.into(), Ordering::Relaxed));
        async move {
            tokio::time::sleep(Duration::from_millis(1)).await;
            Ok(Range::starting_at(first, count)?)
        }
    }))
}
