//! Order IDs from a counter row in PostgreSQL. The parts to copy are [`transport`] and
//! [`order_id`].
//!
//! ```text
//! psql postgres://USER:PASSWORD@127.0.0.1/DATABASE -f examples/postgres/schema.sql
//! cargo run --example postgres -- postgres://USER:PASSWORD@127.0.0.1/DATABASE
//! ```
//!
//! # When the values are safe
//!
//! As long as no commit is lost: the server runs with `fsync` on, only a synchronous standby is
//! ever promoted, and nobody lowers the row or restores an older copy of it. The transport turns
//! `synchronous_commit` on for its own session, so a pooler in between must be in session mode.
//! IDs have gaps.

mod order_id;
mod transport;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use futures::future::try_join_all;
use tower::Layer;
use tower_coalesce::{Coalesce, CoalesceLayer};

use order_id::OrderId;

/// Takes 100 order IDs from PostgreSQL at once
#[derive(Parser)]
struct Args {
    /// Such as postgres://USER:PASSWORD@127.0.0.1/DATABASE
    url: String,
    /// The name of a row in the table `counters`
    #[arg(long, default_value = "orders")]
    counter: String,
}

async fn run(args: Args) -> Result<()> {
    let postgres = transport::counter(&args.url, &args.counter)?;
    let orders: Coalesce<OrderId> = CoalesceLayer::new().layer(postgres);

    let ids = try_join_all((0..100).map(|_| orders.fresh())).await?;
    println!("{:?} to {:?}; requests: {}", ids[0], ids[99], orders.stats().requests);
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let result = run(Args::parse()).await.inspect_err(|error| eprintln!("error: {error:#}"));
    result.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
