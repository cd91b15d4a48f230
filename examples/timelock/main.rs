//! A timestamp oracle that speaks TimeLock's HTTP protocol, and keeps its state in a directory.
//!
//! ```text
//! cargo run --release --example timelock -- serve --state ./oracle
//! cargo run --example store -- timelock+http://127.0.0.1:8421 commits
//! tower-coalesce bench scratch --url timelock+http://127.0.0.1:8421
//! ```
//!
//! [`oracle`] and [`server`] do not depend on each other; copy the one you need.

mod oracle;
#[path = "../common/server.rs"]
mod server;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use futures::stream;

use server::Lease;

/// Keeps busy connections, and closes stalled connections. Otherwise the oracle could run out of
/// file descriptors, and fail to write its state.
const LEASE: Lease = Lease { period: Duration::from_secs(5), renews: true, grace: Duration::ZERO };

/// A timestamp oracle over HTTP. To put it under load, run `tower-coalesce bench`
#[derive(Parser)]
#[command(name = "timelock")]
enum Command {
    /// Run the oracle
    Serve {
        /// Address to listen on
        #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8421")]
        listen: SocketAddr,
        /// Directory for the oracle's state; created if missing
        #[arg(long, value_name = "DIR")]
        state: PathBuf,
    },
}

/// Runs the oracle. It needs no graceful shutdown, because it stores an upper bound on disk before
/// it grants any value below that bound.
async fn serve(listen: SocketAddr, state: &Path) -> Result<()> {
    let app = oracle::app(state)?;
    server::serve(server::listen(listen).await?, app, LEASE, stream::pending()).await
}

#[tokio::main]
async fn main() -> ExitCode {
    let Command::Serve { listen, state } = Command::parse();
    let result = serve(listen, &state).await.inspect_err(|error| eprintln!("error: {error:#}"));
    result.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
