//! Timestamps from a Redis counter. The part to copy is [`transport`].
//!
//! ```text
//! redis-server --bind 127.0.0.1 --appendonly yes --appendfsync always
//! cargo run --example redis -- redis://127.0.0.1:6379
//! ```
//!
//! # When the values are safe
//!
//! Only on a single primary that runs with `appendonly yes` and `appendfsync always`, never evicts
//! the key, and is never replaced by a replica. Otherwise a crash or a failover rewinds the
//! counter, and values repeat. The layer reports `Regressed` only for a rewind below what this
//! process has seen.

mod transport;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use futures::future::try_join_all;
use tower::Layer;
use tower_coalesce::CoalesceLayer;

/// Takes 100 timestamps from Redis at once
#[derive(Parser)]
struct Args {
    /// Such as redis://127.0.0.1:6379
    url: String,
    /// The counter; a missing one starts from zero
    #[arg(long, default_value = "timestamps")]
    key: String,
}

async fn run(args: Args) -> Result<()> {
    let redis = transport::counter(&args.url, &args.key).context("bad URL")?;
    let clock = CoalesceLayer::new().layer(redis);

    let stamps = try_join_all((0..100).map(|_| clock.fresh())).await?;
    println!("timestamps {} to {}; requests: {}", stamps[0], stamps[99], clock.stats().requests);
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let result = run(Args::parse()).await.inspect_err(|error| eprintln!("error: {error:#}"));
    result.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
