//! Benchmarks a timestamp oracle over HTTP, first directly and then through the layer.
//!
//! ```text
//! cargo run --release --example timelock
//! cargo run --release --example timelock -- serve --listen 127.0.0.1:8421 --state ./oracle
//! cargo run --release --example timelock -- --url http://127.0.0.1:8421
//! ```
//!
//! The client is [`TimeLock`]. For `https` URLs, run with `--features tls`.
//!
//! [`oracle`], [`server`] and [`load`] do not depend on each other; copy the one you need.

#[path = "../common/command.rs"]
mod command;
#[path = "../../src/bin/tower-coalesce/load.rs"]
mod load;
mod oracle;
#[path = "../common/server.rs"]
mod server;

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::{Args, Parser, Subcommand, value_parser};
use futures::stream;
use tokio::net::TcpListener;
use tower::ServiceExt;
use tower_coalesce::Count;
use tower_coalesce::store::TimeLock;

use server::Lease;

/// Keeps busy connections, and closes stalled connections. Otherwise the oracle could run out of
/// file descriptors, and fail to write its state.
const LEASE: Lease = Lease { period: Duration::from_secs(5), renews: true, grace: Duration::ZERO };

/// Benchmarks a timestamp oracle over HTTP, first directly and then through tower-coalesce
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    load: LoadArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Run the oracle alone
    Serve {
        /// Address to listen on
        #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8421")]
        listen: SocketAddr,
        /// Directory for the oracle's state; created if missing
        #[arg(long, value_name = "DIR")]
        state: PathBuf,
    },
}

#[derive(Args)]
struct LoadArgs {
    /// Concurrent callers
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u32).range(1..=100_000))]
    callers: u32,
    /// Length of each of the two runs
    #[arg(long, default_value = "3", value_parser = load::parse_seconds)]
    seconds: Duration,
    /// Base URL of an external oracle; repeat for each server [default: an embedded oracle]
    #[arg(long)]
    url: Vec<String>,
    /// Namespace to take timestamps from
    #[arg(long, default_value = "example")]
    namespace: String,
    /// Bearer token
    #[arg(long, default_value = "omitted")]
    token: String,
}

#[tokio::main]
async fn main() -> ExitCode {
    let cli: Cli = command::parse();
    command::report(match cli.command {
        Some(Command::Serve { listen, state }) => serve(listen, &state).await,
        // Handle Ctrl-C, so that the temporary directory is removed.
        None => tokio::select! {
            result = compare(cli.load) => result,
            _ = tokio::signal::ctrl_c() => Err(anyhow!("interrupted")),
        },
    })
}

/// Runs the oracle. It needs no graceful shutdown, because it stores an upper bound on disk before
/// it grants any value below that bound.
async fn serve(listen: SocketAddr, state: &Path) -> Result<()> {
    let app = oracle::app(state)?;
    server::serve(server::listen(listen).await?, app, LEASE, stream::pending()).await
}

async fn compare(args: LoadArgs) -> Result<()> {
    let mut urls = args.url;
    let mut _state = None;
    if urls.is_empty() {
        let app = oracle::app(_state.insert(tempfile::tempdir()?).path())?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        urls.push(format!("http://{}", listener.local_addr()?));
        tokio::spawn(server::serve(listener, app, LEASE, stream::pending()));
    }
    let timelock = TimeLock::new(&urls, &args.namespace)?.token(&args.token);

    // Report a wrong URL quickly. The default retries are long enough to outlast an election.
    timelock.clone().retry_for(Duration::from_millis(100)).oneshot(Count::ONE).await?;

    // `TimeLock::new` has refused any URL that holds a password.
    eprintln!("{} callers against {}", args.callers, urls.join(", "));
    let plan = load::Plan {
        callers: args.callers,
        length: args.seconds,
        in_flight: NonZeroUsize::MIN,
        direct_takes_turns: false,
    };
    print!("{}", load::compare(timelock, plan).await?);
    Ok(())
}
