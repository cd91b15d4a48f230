use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures::FutureExt;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tower_coalesce::store::{Error, Redis};

use super::super::checks::one;

/// Makes `redis` wait for `delay` to get `password`. Also returns how often it has asked.
pub fn with_password(
    redis: Redis,
    password: &'static str,
    delay: Duration,
) -> (Redis, Arc<AtomicUsize>) {
    let asked = Arc::new(AtomicUsize::new(0));
    let counter = asked.clone();
    let redis = redis.password_with(move || {
        counter.fetch_add(1, SeqCst);
        sleep(delay).map(move |()| Ok::<_, Infallible>(password.to_owned()))
    });
    (redis, asked)
}

/// Starts one call for each of the sequences `0`, `1` and so on.
pub fn call_tenants(redis: &Redis, tenants: usize) -> JoinSet<Result<u64, Error>> {
    let tenant = |number: usize| redis.sequence(&number.to_string()).unwrap();
    (0..tenants).map(tenant).map(|tenant| async move { one(&tenant).await }).collect()
}
