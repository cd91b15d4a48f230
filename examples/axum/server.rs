//! The HTTP side: the stamping middleware, its statuses, `/metrics` and shutdown.

use std::time::Duration;

use anyhow::{Result, bail};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use futures::FutureExt;
use metrics_exporter_prometheus::PrometheusHandle;
use tokio::net::TcpListener;
use tokio::time::sleep;
use tower::load_shed::error::Overloaded;
use tower::timeout::error::Elapsed;
use tower::{BoxError, ServiceExt};
use tower_coalesce::{Error, ErrorKind, Timestamp};

use super::meters;
use super::retry::{chain, is_regression};
use super::stack::Clock;

/// Bounds the shutdown, which a client that never ends its request would hold up.
const GRACE: Duration = Duration::from_secs(20);
const UPKEEP: Duration = Duration::from_secs(5);

/// Serves until `stop`, and then until the requests under way are answered.
pub async fn serve(
    listener: TcpListener,
    clock: Clock,
    prometheus: PrometheusHandle,
    stop: impl Future<Output = ()> + Send + 'static,
) -> Result<()> {
    let (coalescer, exporter) = (clock.coalescer.clone(), prometheus.clone());
    let metrics = move || async move {
        meters::publish(coalescer.stats());
        ([("content-type", "text/plain; version=0.0.4")], exporter.render())
    };
    let app = Router::new()
        .route("/", post(handler).route_layer(from_fn_with_state(clock, stamp)))
        .route("/metrics", get(metrics));

    let stop = stop.shared();
    // Without upkeep, samples pile up for as long as nobody scrapes.
    let upkeep = async {
        loop {
            sleep(UPKEEP).await;
            prometheus.run_upkeep();
        }
    };
    tokio::select! {
        result = axum::serve(listener, app).with_graceful_shutdown(stop.clone()) => Ok(result?),
        () = stop.then(|()| sleep(GRACE)) => bail!("requests were still open after {GRACE:?}"),
        never = upkeep => never,
    }
}

async fn handler(Extension(timestamp): Extension<Timestamp>) -> String {
    format!("{timestamp}\n")
}

/// Gives the handler a fresh timestamp, and repeats it in a header of the response.
async fn stamp(State(clock): State<Clock>, mut request: Request, next: Next) -> Response {
    match clock.service.oneshot(()).await {
        Ok(timestamp) => {
            request.extensions_mut().insert(timestamp);
            ([("x-timestamp", timestamp.get())], next.run(request).await).into_response()
        }
        // Only the outermost message: its sources may name hosts.
        Err(error) => (status(&error), format!("{error}\n")).into_response(),
    }
}

fn status(error: &BoxError) -> StatusCode {
    if error.is::<Overloaded>() {
        StatusCode::SERVICE_UNAVAILABLE
    } else if is_regression(error) {
        // Proxies commonly retry 502, 503 and 504.
        StatusCode::INTERNAL_SERVER_ERROR
    } else if chain(error).any(|error| error.is::<Elapsed>()) {
        StatusCode::GATEWAY_TIMEOUT
    } else if error.downcast_ref().map(Error::kind) == Some(ErrorKind::Upstream) {
        StatusCode::BAD_GATEWAY
    } else {
        StatusCode::INTERNAL_SERVER_ERROR
    }
}
