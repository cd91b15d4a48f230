//! Takes timestamps from an etcd cluster, which survives the loss of any one machine.
//! `docs/stores.md` says when the timestamps are safe.
//!
//! ```text
//! peers=m1=http://127.0.0.1:12380,m2=http://127.0.0.1:22380,m3=http://127.0.0.1:32380
//! for i in 1 2 3; do
//!   etcd --name m$i --initial-cluster $peers --auto-compaction-retention 5m \
//!     --listen-peer-urls http://127.0.0.1:${i}2380 \
//!     --initial-advertise-peer-urls http://127.0.0.1:${i}2380 \
//!     --listen-client-urls http://127.0.0.1:${i}2379 \
//!     --advertise-client-urls http://127.0.0.1:${i}2379 &
//! done
//! cargo run --example etcd -- http://127.0.0.1:{1,2,3}2379
//! ```

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use futures::future::try_join_all;
use tower::Layer;
use tower_coalesce::{CoalesceLayer, store};

/// Takes 100 timestamps from etcd at once
#[derive(Parser)]
struct Args {
    /// The client URL of each server, such as http://127.0.0.1:2379; https:// needs --features tls
    #[arg(required = true)]
    members: Vec<String>,
    /// The key to overwrite; all keys of a cluster share one sequence
    #[arg(long, default_value = "timestamps")]
    key: String,
}

async fn run(args: Args) -> Result<()> {
    // Fail quickly here. A service should keep the default, which retries through an election.
    let etcd = store::Etcd::new(&args.members, &args.key)?.retry_for(Duration::ZERO);
    let clock = CoalesceLayer::new().close_on_regression(true).layer(etcd);

    let stamps = try_join_all((0..100).map(|_| clock.fresh())).await?;
    println!("timestamps {} to {}; requests: {}", stamps[0], stamps[99], clock.stats().requests);
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let result = run(Args::parse()).await.inspect_err(|error| eprintln!("error: {error:#}"));
    result.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
