//! A web service that stamps each request, with the stack for production and Prometheus metrics.
//!
//! ```text
//! cargo run --example axum
//! curl -i -X POST http://127.0.0.1:3000/
//! curl http://127.0.0.1:3000/metrics
//! ```
//!
//! [`stack`] orders the layers, [`retry`] and [`meters`] are two of them, and [`server`] is the
//! HTTP side. Ctrl-C or SIGTERM stops it, once the requests under way are answered.
//!
//! # When the values are safe
//!
//! Only within one run of one process, since [`store`] counts in memory. Put the transport of
//! another example in its place, and set [`stack::Limits`] to suit that transport's own timeout.

mod meters;
mod retry;
mod server;
mod stack;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use tokio::net::TcpListener;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, service_fn};
use tower_coalesce::{Count, Range, Timestamp};

/// Stamps each request with a fresh timestamp
#[derive(Parser)]
struct Args {
    /// Address to listen on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
}

/// A counter in memory, a millisecond away.
fn store() -> BoxCloneSyncService<Count, Range, BoxError> {
    let next = Arc::new(AtomicU64::new(1));
    BoxCloneSyncService::new(service_fn(move |count: Count| {
        let first = Timestamp::new(next.fetch_add(count.into(), Ordering::Relaxed));
        async move {
            tokio::time::sleep(Duration::from_millis(1)).await;
            Ok(Range::starting_at(first, count)?)
        }
    }))
}

async fn run(Args { listen }: Args) -> Result<()> {
    // First, because the layers look up their metrics when they are built.
    let prometheus = meters::prometheus()?.install_recorder()?;
    let clock = stack::clock(store(), stack::Limits::default());

    let stop = stop_signal()?;
    let listener =
        TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
    println!("listening on http://{}", listener.local_addr()?);
    server::serve(listener, clock, prometheus, stop).await
}

/// Catches the signals from now on, and not only once polled.
#[cfg(unix)]
fn stop_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(windows)]
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { _ = interrupt.recv().await })
}

#[tokio::main]
async fn main() -> ExitCode {
    let result = run(Args::parse()).await.inspect_err(|error| eprintln!("error: {error:#}"));
    result.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
