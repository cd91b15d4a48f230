//! Takes timestamps from PD, the replicated oracle of TiKV and TiDB. `docs/stores.md` says when the
//! timestamps are safe.
//!
//! ```text
//! pd-server --data-dir pd-data --client-urls http://127.0.0.1:2379 --peer-urls http://127.0.0.1:2380 &
//! cargo run --features pd --example pd -- http://127.0.0.1:2379
//! ```

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use futures::future::try_join_all;
use tower::Layer;
use tower_coalesce::{CoalesceLayer, store};

/// Takes 100 timestamps from PD at once
#[derive(Parser)]
struct Args {
    /// The client URL of one or more servers, such as http://127.0.0.1:2379; https:// needs
    /// --features tls
    #[arg(required = true)]
    members: Vec<String>,
}

async fn run(args: Args) -> Result<()> {
    // Fail quickly here. A service should keep the default, which retries through an election.
    let pd = store::Pd::new(&args.members)?.retry_for(Duration::ZERO);
    pd.check().await?;
    let clock = CoalesceLayer::new().close_on_regression(true).layer(pd);

    let stamps = try_join_all((0..100).map(|_| clock.fresh())).await?;
    println!("timestamps {} to {}; requests: {}", stamps[0], stamps[99], clock.stats().requests);
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let result = run(Args::parse()).await.inspect_err(|error| eprintln!("error: {error:#}"));
    result.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
