//! A counter in MySQL or MariaDB, as an example of a store that is written outside the crate.
//!
//! ```text
//! cargo run --example mysql -- mysql://USER:PASSWORD@127.0.0.1/DATABASE --create
//! cargo run --example mysql -- mysql://USER:PASSWORD@127.0.0.1/DATABASE
//! ```
//!
//! [`driver`] implements `store::Driver` with the public API alone. `Any::from_driver` adds the
//! timeout and the retries. The example does not use TLS.
//!
//! # When the values are safe
//!
//! The values are safe on a single server. The store refuses one whose settings could lose a commit.
//!
//! **A failover is unsafe.** Replication is asynchronous, and semi-synchronous replication becomes
//! asynchronous after its timeout without a warning. A promoted replica can therefore repeat values.
//! After a failover or a restore, raise the counter before any client starts.
//!
//! Do not connect as an administrator. `read_only` does not apply to such an account, so an open
//! connection could keep writing to a primary that has been demoted.

mod driver;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use futures::future::try_join_all;
use tower::Layer;
use tower_coalesce::{CoalesceLayer, Timestamp, store};

use driver::MySql;

/// Takes 100 timestamps from MySQL or MariaDB at once
#[derive(Parser)]
struct Args {
    /// Such as mysql://USER:PASSWORD@127.0.0.1/DATABASE
    url: String,
    /// The name of a row in the table `counters`
    #[arg(long, default_value = "timestamps")]
    counter: String,
    /// First create the table, and the row at the value of --above; use this only once
    #[arg(long)]
    create: bool,
    /// The highest value that is already in use
    #[arg(long, value_name = "N", default_value = "0")]
    above: Timestamp,
}

async fn run(args: Args) -> Result<()> {
    let store = store::Any::from_driver(MySql::new(&args.url, &args.counter)?);
    if args.create {
        store.create_above(args.above).await?;
    }
    store.check_above(args.above).await?;
    let clock = CoalesceLayer::new().layer(store);

    let values = try_join_all((0..100).map(|_| clock.fresh())).await?;
    println!("{} to {}; requests: {}", values[0], values[99], clock.stats().requests);
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let result = run(Args::parse()).await.inspect_err(|error| eprintln!("error: {error:#}"));
    result.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
