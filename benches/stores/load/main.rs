//! Loads one PostgreSQL counter, and prints its calls a second.
//!
//! The benchmark builds this against two versions of the library, so it uses only what 0.1.1 had.

#[path = "../looping.rs"]
mod looping;

use std::time::Duration;

use tower::{BoxError, Layer};
use tower_coalesce::{CoalesceLayer, store::Postgres};

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<(), BoxError> {
    let [_, url, callers] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("it takes a URL and a number of callers".into());
    };
    let clock = CoalesceLayer::new().close_on_regression(true).layer(Postgres::new(url, "orders")?);
    clock.fresh().await?;
    let callers = vec![clock; callers.parse()?];
    println!("{}", looping::rate(callers, Duration::from_millis(600)).await?);
    Ok(())
}
