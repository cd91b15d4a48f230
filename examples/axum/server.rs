//! Connections and shutdown. `axum::serve` would keep a client that stalls for ever, and enough of
//! those use up the process's file descriptors.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, bail};
use axum::Router;
use axum::serve::Listener;
use futures::{Stream, StreamExt, stream};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tower::ServiceExt;

/// Serves until a signal, and then until the requests under way are answered, for at most `grace`.
pub async fn serve(
    mut listener: TcpListener,
    app: Router,
    grace: Duration,
    mut signals: impl Stream + Unpin,
) -> Result<()> {
    let stop = watch::Sender::new(());
    loop {
        tokio::select! {
            // This `accept` waits out errors, such as having no descriptor left.
            (stream, _) = Listener::accept(&mut listener) => {
                tokio::spawn(serve_connection(stream, app.clone(), grace, stop.subscribe()));
            }
            _ = signals.next() => break,
        }
    }
    drop(listener);
    stop.send_replace(());
    tokio::select! {
        // Connections that are cut off after `grace` have not ended well.
        biased;
        () = sleep(grace) => bail!("requests were still open after {grace:?}"),
        () = stop.closed() => Ok(()),
        _ = signals.next() => bail!("stopped with requests still open"),
    }
}

/// A connection takes requests for one `grace` period, and has another to finish the last.
async fn serve_connection(
    stream: TcpStream,
    app: Router,
    grace: Duration,
    mut stop: watch::Receiver<()>,
) {
    let service = service_fn(|request| app.clone().oneshot(request));
    let mut connection =
        pin!(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = &mut connection => return,
        _ = timeout(grace, stop.changed()) => connection.as_mut().graceful_shutdown(),
    }
    _ = timeout(grace, connection).await;
}

/// Catches the signals from now on, and not only once polled.
#[cfg(unix)]
pub fn stop_signals() -> Result<impl Stream + Unpin> {
    use tokio::signal::unix::{SignalKind, signal};
    let each = |kind| signal(kind).map(|mut it| stream::poll_fn(move |cx| it.poll_recv(cx)));
    Ok(stream::select(each(SignalKind::interrupt())?, each(SignalKind::terminate())?))
}

#[cfg(windows)]
pub fn stop_signals() -> Result<impl Stream + Unpin> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(stream::poll_fn(move |cx| interrupt.poll_recv(cx)))
}
