//! Order IDs from a counter row in PostgreSQL. `docs/postgres.md` says when they are safe.
//!
//! ```text
//! psql postgres://USER:PASSWORD@127.0.0.1/DATABASE -f examples/postgres/schema.sql
//! cargo run --example postgres -- postgres://USER:PASSWORD@127.0.0.1/DATABASE
//! ```

mod order_id;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use futures::future::try_join_all;
use tower::Layer;
use tower_coalesce::{CoalesceLayer, store};

use order_id::OrderId;

/// Takes 100 order IDs from PostgreSQL at once
#[derive(Parser)]
struct Args {
    /// Such as postgres://USER:PASSWORD@127.0.0.1/DATABASE; TLS needs --features tls
    url: String,
    /// The name of a row in the table `counters`
    #[arg(long, default_value = "orders")]
    counter: String,
}

async fn run(args: Args) -> Result<()> {
    // A service should keep the default, so that its calls survive a restart of the server.
    let postgres = store::Postgres::new(&args.url, &args.counter)?.retry_for(Duration::ZERO);
    let orders = CoalesceLayer::new().close_on_regression(true).layer(postgres.values::<OrderId>());

    let ids = try_join_all((0..100).map(|_| orders.fresh())).await?;
    println!("{:?} to {:?}; requests: {}", ids[0], ids[99], orders.stats().requests);
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let result = run(Args::parse()).await.inspect_err(|error| eprintln!("error: {error:#}"));
    result.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
