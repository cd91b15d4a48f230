//! A web service that gives each request a timestamp, with the production stack and metrics.
//!
//! ```text
//! cargo run --example axum
//! cargo run --example axum -- --store redis://127.0.0.1:6379 --above 0 --no-create
//! curl -i -X POST http://127.0.0.1:3000/
//! curl -X POST http://127.0.0.1:3000/tenants/acme
//! curl -i http://127.0.0.1:3000/ready
//! curl http://127.0.0.1:3000/metrics
//! ```
//!
//! [`stack`] builds the layers, and [`routes`] uses them. Ctrl-C or SIGTERM stops the service once
//! it has answered the requests in progress. A second signal stops it immediately.
//!
//! [`tenants`] gives each tenant its own counter, named `COUNTER-tenant-NAME`.
//!
//! # When the values are safe
//!
//! The service follows `docs/production.md` when it runs with `--store`, `--above` and
//! `--no-create`. The defaults suit a first trial instead:
//!
//! - Without `--store`, the values are unique only within one run of one process.
//! - Without `--above`, an unsafe server causes only a warning, and a restart hides a regression.
//! - Without `--no-create`, a tenant's counter is created on first use, so a counter that the store
//!   has lost starts again from zero.

mod routes;
#[path = "../common/server.rs"]
mod server;
mod signals;
mod stack;
mod store;
mod tenants;

use std::net::SocketAddr;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use tower_coalesce::Timestamp;

use store::Store;

/// Stamps each request with a fresh timestamp
#[derive(Parser)]
struct Args {
    /// Address to listen on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
    /// redis://…, postgres://…, etcd+http://… or timelock+http://…, with commas between nodes; TLS
    /// needs --features tls, and pd+http://… needs --features pd [default: a counter in memory]
    #[arg(long, value_name = "URL")]
    store: Option<String>,
    /// The store's key, row or namespace; a row must exist, as in examples/postgres/schema.sql
    #[arg(long, value_name = "NAME", default_value = "timestamps", requires = "store")]
    counter: String,
    /// The highest value in your data; refuse to start unless the store is safe and above it
    #[arg(long, value_name = "N", requires = "store")]
    above: Option<Timestamp>,
    /// Answer 404 for a tenant whose counter does not exist, instead of creating it
    #[arg(long, requires = "store")]
    no_create: bool,
    #[command(flatten)]
    limits: stack::Limits,
}

async fn run(Args { listen, store, counter, above, no_create, limits }: Args) -> Result<()> {
    let store = match store {
        Some(url) => Store::connect(&url, &counter, limits.attempt, above).await?,
        None => Store::in_memory(),
    };
    // Before the layer, which registers its metrics when it is built.
    let prometheus = routes::prometheus()?;
    let tenants = tenants::sequences(store.clone(), counter, limits.max_tenants, !no_create);
    let tenants = stack::tenant_clock(tenants, &limits);
    let coalescer = stack::coalescer(store, &limits);
    if let Some(highest) = above {
        coalescer.observe(highest);
    }
    let app = routes::app(stack::clock(coalescer.clone(), &limits), coalescer, tenants, prometheus);

    let signals = signals::stop()?;
    let grace = limits.deadline * 2;
    let lease = server::Lease { period: grace, renews: false, grace };
    server::serve(server::listen(listen).await?, app, lease, signals).await
}

#[tokio::main]
async fn main() -> ExitCode {
    let result = run(Args::parse()).await.inspect_err(|error| eprintln!("error: {error:#}"));
    result.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
