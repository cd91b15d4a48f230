//! The Redis fence, on real servers under Sentinel and as a Cluster.
//!
//! ```text
//! cargo test --all-features --test fence -- --ignored --nocapture --test-threads 4
//! ```
//!
//! The stores have default settings unless a test is about a setting. In most tests the old
//! primary's clock is ahead, so the clock cannot hide a lost write: the new primary would grant the
//! same values again. With `--nocapture`, the tests print how long values paused. They
//! mostly wait, so two threads for each core are fine.

#![cfg(target_os = "linux")]

#[path = "../common/mod.rs"]
mod common;

/// Defines one test for each `name: future`, so that the cases of a scenario run in parallel.
macro_rules! cases {
    ($($name:ident: $case:expr;)*) => {$(
        #[tokio::test]
        #[ignore = "needs Debian's redis-server"]
        async fn $name() {
            $case.await;
        }
    )*};
}

mod check;
mod cluster;
mod layouts;
mod load;
mod permissions;
mod sentinel;
mod settings;

use std::time::Duration;

use tower_coalesce::store::Any;

const KEY: &str = "clock";

fn open(url: &str) -> Any {
    Any::new(url, KEY).unwrap()
}

/// Returns a store that reports the failure of its first attempt.
fn once(url: &str) -> Any {
    open(url).retry_for(Duration::ZERO)
}

/// Adds `parameters` to the URL's query.
fn with(url: &str, parameters: &str) -> String {
    format!("{url}{}{parameters}", if url.contains('?') { '&' } else { '?' })
}
