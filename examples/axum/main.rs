//! A web service that stamps each request, with the stack for production and Prometheus metrics.
//!
//! ```text
//! cargo run --example axum
//! cargo run --example axum -- --store redis://127.0.0.1:6379
//! curl -i -X POST http://127.0.0.1:3000/
//! curl -X POST http://127.0.0.1:3000/tenants/acme
//! curl http://127.0.0.1:3000/metrics
//! ```
//!
//! [`stack`] orders the layers, and [`routes`] puts them to use. Ctrl-C or SIGTERM stops it once
//! the requests under way are answered, and a second one stops it at once.
//!
//! [`tenants`] gives each tenant a counter of its own, named `COUNTER-tenant-NAME` and made on first
//! use. So one that the store has lost starts again, unnoticed if this process has restarted too.
//!
//! # When the values are safe
//!
//! Without `--store`, only within one run of one process. `docs/stores.md` has the rest.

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
    #[command(flatten)]
    limits: stack::Limits,
}

async fn run(Args { listen, store, counter, limits }: Args) -> Result<()> {
    let store = match store {
        Some(url) => Store::connect(&url, &counter, limits.attempt).await?,
        None => Store::in_memory(),
    };
    // Before the layer, which registers its metrics when it is built.
    let prometheus = routes::prometheus()?;
    let tenants = tenants::sequences(store.clone(), counter, limits.max_tenants);
    let tenants = stack::tenant_clock(tenants, &limits);
    let app = routes::app(stack::clock(store, &limits), tenants, prometheus);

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
