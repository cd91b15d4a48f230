//! Serves HTTP as `axum::serve` does, but closes connections that stall.
//!
//! Otherwise they would use up the process's file descriptors, and the oracle could neither accept
//! a client nor write its state.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use futures::FutureExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;
use tower::ServiceExt;

/// A connection is closed after a whole period in which none of its requests was answered.
///
/// Unlike hyper's timeout for headers, this also covers a body that never ends and a client that
/// never reads.
const PERIOD: Duration = Duration::from_secs(5);

pub async fn serve(mut listener: TcpListener, app: Router) -> ! {
    loop {
        // This `accept` waits out errors, such as having no descriptor left.
        let (stream, _) = Listener::accept(&mut listener).await;
        tokio::spawn(serve_connection(stream, app.clone()));
    }
}

async fn serve_connection(stream: TcpStream, app: Router) {
    let answered = AtomicBool::new(false);
    let service = service_fn(|request| {
        app.clone().oneshot(request).inspect(|_| answered.store(true, Ordering::Relaxed))
    });
    let stalled = async {
        sleep(PERIOD).await;
        while answered.swap(false, Ordering::Relaxed) {
            sleep(PERIOD).await;
        }
    };
    tokio::select! {
        // A request that has arrived is answered, however late this task runs.
        biased;
        _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service) => {}
        () = stalled => {}
    }
}
