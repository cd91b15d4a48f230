//! Timestamps from a Redis counter. `docs/redis.md` says when they are safe.
//!
//! ```text
//! redis-server --bind 127.0.0.1 --appendonly yes --appendfsync always
//! cargo run --example redis -- redis://127.0.0.1:6379
//! ```
//!
//! The first command is for a new server. If your server holds data, run `CONFIG SET appendonly yes`
//! instead. A restart with that flag would ignore the snapshot, and count from zero again.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use futures::future::try_join_all;
use tower::Layer;
use tower_coalesce::{CoalesceLayer, store};

/// Takes 100 timestamps from Redis at once
#[derive(Parser)]
struct Args {
    /// Such as redis://127.0.0.1:6379; rediss:// needs --features tls
    url: String,
    /// The counter; a missing one starts from zero
    #[arg(long, default_value = "timestamps")]
    key: String,
}

async fn run(args: Args) -> Result<()> {
    // A service would keep the default, so that its calls survive a restart of Redis.
    let redis = store::Redis::new(&args.url, &args.key)?.retry_for(Duration::ZERO);
    let clock = CoalesceLayer::new().close_on_regression(true).layer(redis);

    let stamps = try_join_all((0..100).map(|_| clock.fresh())).await?;
    println!("timestamps {} to {}; requests: {}", stamps[0], stamps[99], clock.stats().requests);
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let result = run(Args::parse()).await.inspect_err(|error| eprintln!("error: {error:#}"));
    result.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
