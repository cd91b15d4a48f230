//! The shortest safe program, on any store. It gets unique, fresh values, or an error that says
//! what to change.
//!
//! ```text
//! cargo run --example store -- memory: commits
//! cargo run --example store -- redis://127.0.0.1:6379 commits
//! cargo run --example store -- postgres://USER:PASSWORD@127.0.0.1/DATABASE orders
//! cargo run --example store -- etcd+http://127.0.0.1:2379 commits
//! cargo run --example store -- timelock+http://127.0.0.1:8421 commits
//! cargo run --features pd --example store -- pd+http://127.0.0.1:2379 commits
//! ```
//!
//! A request never restarts a lost counter from zero, so most stores need the counter to be created
//! once, with `tower-coalesce create`. On PostgreSQL, `examples/postgres/schema.sql` does the same.
//! TLS needs `--features tls`.

use std::process::ExitCode;

use anyhow::{Result, bail};
use futures::future::try_join_all;
use tower::Layer;
use tower_coalesce::{CoalesceLayer, store};

async fn run() -> Result<()> {
    let [_, url, name] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("expected a store's URL and a counter's name, such as `memory: commits`");
    };
    let clock = CoalesceLayer::new().layer(store::Any::new(url, name)?);

    let stamps = try_join_all((0..100).map(|_| clock.fresh())).await?;
    println!("timestamps {} to {}; requests: {}", stamps[0], stamps[99], clock.stats().requests);
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let result = run().await.inspect_err(|error| eprintln!("error: {error:#}"));
    result.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
