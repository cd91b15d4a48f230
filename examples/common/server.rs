//! An HTTP server with time limits on connections, and graceful shutdown.
//!
//! `axum::serve` keeps a stalled connection open indefinitely, so stalled clients can use up the
//! process's file descriptors.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum::Router;
use axum::serve::Listener;
use futures::{FutureExt, Stream, StreamExt};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tower::ServiceExt;

/// Limits how long a connection stays open.
///
/// Unlike hyper's timeout for headers, this also covers a body that never ends and a client that
/// never reads.
#[derive(Clone, Copy)]
pub struct Lease {
    /// How long the connection accepts requests.
    pub period: Duration,
    /// Whether the connection gets another period if it answered a request in the last period.
    pub renews: bool,
    /// How long the connection may take to finish its last request, after expiry or at shutdown.
    pub grace: Duration,
}

/// Listens, and prints the URL.
pub async fn listen(address: SocketAddr) -> Result<TcpListener> {
    let listener =
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(listener)
}

/// Serves until the first signal, and then waits for open requests. A second signal ends the wait.
pub async fn serve(
    mut listener: TcpListener,
    app: Router,
    lease: Lease,
    mut signals: impl Stream<Item = ()> + Unpin,
) -> Result<()> {
    let stop = watch::Sender::new(());
    loop {
        tokio::select! {
            // axum's `accept` retries after errors, such as running out of file descriptors.
            (stream, _) = Listener::accept(&mut listener) => {
                tokio::spawn(serve_connection(stream, app.clone(), lease, stop.subscribe()));
            }
            _ = signals.next() => break,
        }
    }
    drop(listener);
    stop.send_replace(());
    tokio::select! {
        // Check the deadline first, so that connections closed after `grace` count as a failure.
        biased;
        () = sleep(lease.grace) => bail!("requests were still open after {:?}", lease.grace),
        () = stop.closed() => Ok(()),
        _ = signals.next() => bail!("stopped with requests still open"),
    }
}

async fn serve_connection(
    stream: TcpStream,
    app: Router,
    lease: Lease,
    mut stop: watch::Receiver<()>,
) {
    let answered = AtomicBool::new(false);
    let service = service_fn(|request| {
        app.clone().oneshot(request).inspect(|_| answered.store(true, Ordering::Relaxed))
    });
    let mut connection =
        pin!(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    let expired = async {
        sleep(lease.period).await;
        while lease.renews && answered.swap(false, Ordering::Relaxed) {
            sleep(lease.period).await;
        }
    };
    tokio::select! {
        // Poll the connection first, so that a request that has already arrived is answered.
        biased;
        _ = &mut connection => return,
        () = expired => {}
        _ = stop.changed() => {}
    }
    connection.as_mut().graceful_shutdown();
    _ = timeout(lease.grace, connection).await;
}
