//! The routes, the middleware that adds a timestamp, and the status for each error.

use std::time::Duration;

use anyhow::Result;
use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use tower::load_shed::error::Overloaded;
use tower::timeout::error::Elapsed;
use tower::{BoxError, ServiceExt};
use tower_coalesce::{Coalesce, Error, ErrorKind, Timestamp};

use crate::stack::{Clock, TenantClock};
use crate::tenants::UnknownTenant;

pub fn app(
    clock: Clock,
    coalescer: Coalesce,
    tenants: TenantClock,
    prometheus: PrometheusHandle,
) -> Router {
    let metrics =
        async move || ([("content-type", "text/plain; version=0.0.4")], prometheus.render());
    Router::new()
        .route("/", post(handler).route_layer(from_fn_with_state(clock, stamp)))
        .route("/tenants/{name}", post(tenant).with_state(tenants))
        .route("/ready", get(ready).with_state(coalescer))
        .route("/metrics", get(metrics))
}

/// Installs a recorder with buckets that suit the layer's histograms.
pub fn prometheus() -> Result<PrometheusHandle> {
    let seconds = [1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5];
    let sizes = [1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1e3, 3e3, 9_999.0];
    let prometheus = PrometheusBuilder::new()
        .set_buckets_for_metric(Matcher::Suffix("_seconds".into()), &seconds)?
        .set_buckets_for_metric(Matcher::Suffix("_batch_size".into()), &sizes)?
        .install_recorder()?;
    // Without upkeep, samples pile up for as long as nobody scrapes.
    let samples = prometheus.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            samples.run_upkeep();
        }
    });
    Ok(prometheus)
}

/// For a readiness probe. It takes no value, so probes cannot raise a counter that went backwards.
async fn ready(State(coalescer): State<Coalesce>) -> StatusCode {
    if coalescer.is_closed() { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK }
}

async fn handler(Extension(timestamp): Extension<Timestamp>) -> String {
    format!("{timestamp}\n")
}

/// Gives the handler a fresh timestamp, and repeats it in a header of the response.
async fn stamp(State(clock): State<Clock>, mut request: Request, next: Next) -> Response {
    match clock.oneshot(()).await {
        Ok(timestamp) => {
            request.extensions_mut().insert(timestamp);
            ([("x-timestamp", timestamp.get())], next.run(request).await).into_response()
        }
        Err(error) => failure(&error),
    }
}

async fn tenant(State(clock): State<TenantClock>, Path(name): Path<String>) -> Response {
    match clock.oneshot(name).await {
        Ok(timestamp) => format!("{timestamp}\n").into_response(),
        Err(error) => failure(&error),
    }
}

fn failure(error: &BoxError) -> Response {
    // A shed call never reaches the coalescer, so its metrics miss it.
    metrics::counter!("shed_calls_total").increment(error.is::<Overloaded>().into());
    if let Some(unknown) = error.downcast_ref().and_then(Error::find::<UnknownTenant>) {
        return (StatusCode::NOT_FOUND, format!("{unknown}\n")).into_response();
    }
    // Only the outermost message: its sources may name hosts.
    (status(error), format!("{error}\n")).into_response()
}

fn status(error: &BoxError) -> StatusCode {
    match error.downcast_ref::<Error>() {
        None if error.is::<Overloaded>() => StatusCode::SERVICE_UNAVAILABLE,
        None => StatusCode::GATEWAY_TIMEOUT,
        // Proxies commonly retry 502, 503 and 504.
        Some(error) if error.is_regression() || error.kind() != ErrorKind::Upstream => {
            StatusCode::INTERNAL_SERVER_ERROR
        }
        Some(error) if error.find::<Elapsed>().is_some() => StatusCode::GATEWAY_TIMEOUT,
        Some(_) => StatusCode::BAD_GATEWAY,
    }
}
