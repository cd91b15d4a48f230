//! A web service that gives each request a timestamp, with the production stack and metrics.
//!
//! ```text
//! cargo run --example axum -- --tenants acme
//! cargo run --example axum -- --tenants acme --store redis://127.0.0.1:6379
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
//! The service refuses an unsafe server. It never calls `create`, which would restart a lost
//! counter from zero, so create each counter once with `tower-coalesce create` if the store needs
//! that. The default store, `memory:`, needs no server, and its values are unique only within one
//! run of one process.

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

/// Stamps each request with a fresh timestamp
#[derive(Parser)]
struct Args {
    /// Address to listen on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
    /// redis://…, postgres://…, etcd+http://… or timelock+http://…, with commas between servers;
    /// TLS needs --features tls, and pd+http://… needs --features pd
    #[arg(long, value_name = "URL", default_value = "memory:")]
    store: String,
    /// The store's key, row or namespace
    #[arg(long, value_name = "NAME", default_value = "timestamps")]
    counter: String,
    /// The highest value in your data; refuse to start unless every new value is above it
    #[arg(long, value_name = "N")]
    above: Option<Timestamp>,
    /// The tenants to serve, with commas between them
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    tenants: Vec<String>,
    #[command(flatten)]
    limits: stack::Limits,
}

async fn run(Args { listen, store, counter, above, tenants, limits }: Args) -> Result<()> {
    let store = store::open(&store, &counter, limits.attempt, above).await?;
    // Before the layer, which registers its metrics when it is built.
    let prometheus = routes::prometheus()?;
    let tenants = stack::tenant_clock(tenants::sequences(&store, &counter, &tenants)?, &limits);
    let coalescer = stack::coalescer(store, &limits);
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
