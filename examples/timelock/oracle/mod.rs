//! A timestamp oracle on one server, which implements TimeLock's timestamp endpoints.
//!
//! It requires a bearer token, as TimeLock does, but accepts any token.

mod sequences;
mod state;

use std::path::Path as FilePath;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router, middleware};
use serde::Deserialize;
use serde_json::{Value, json};

use sequences::{Refusal, Sequences};

type Oracle = State<Arc<Mutex<Sequences>>>;

/// Returns the oracle's routes. The directory `state` stays locked until the router and its clones
/// are dropped.
pub fn app(state: &FilePath) -> anyhow::Result<Router> {
    Ok(Router::new()
        .route("/tl/t2/{namespace}", post(range))
        .route("/tl/ts1/{namespace}", post(single))
        .route("/tl/ts/{namespace}", post(older_range))
        .route_layer(middleware::map_request(require_token))
        .layer(DefaultBodyLimit::max(4096))
        .with_state(Arc::new(Mutex::new(Sequences::open(state)?))))
}

async fn range(oracle: Oracle, name: Path<String>, body: Bytes) -> Result<Json<Value>, Refusal> {
    let (first, last) = allocate(&oracle, &name, parse(&body)?)?;
    Ok(Json(json!({ "start": first, "count": last - first + 1 })))
}

async fn single(oracle: Oracle, name: Path<String>) -> Result<Json<i64>, Refusal> {
    Ok(Json(allocate(&oracle, &name, 1)?.0))
}

async fn older_range(
    oracle: Oracle,
    name: Path<String>,
    body: Bytes,
) -> Result<Json<Value>, Refusal> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Body {
        num_timestamps: i32,
    }
    let (first, last) = allocate(&oracle, &name, parse::<Body>(&body)?.num_timestamps)?;
    Ok(Json(json!({ "inclusiveLower": first, "inclusiveUpper": last })))
}

/// Blocks on a disk write once for every million values. A server that has other work should move
/// that write to `spawn_blocking`.
fn allocate(oracle: &Oracle, namespace: &str, count: i32) -> Result<(i64, i64), Refusal> {
    let range = oracle.lock().expect("allocation does not panic").allocate(namespace, count)?;
    Ok(range.into_inner())
}

fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Refusal> {
    serde_json::from_slice(body).map_err(|_| Refusal::BadCount)
}

async fn require_token(request: Request) -> Result<Request, Response> {
    match request.headers().get(header::AUTHORIZATION) {
        Some(value) if value.as_bytes().starts_with(b"Bearer ") => Ok(request),
        _ => {
            Err(error(StatusCode::UNAUTHORIZED, "UNAUTHORIZED", "Unauthorized", "no bearer token"))
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let message = self.to_string();
        match self {
            Self::BadCount | Self::BadNamespace | Self::LongNamespace | Self::TooManyNamespaces => {
                error(StatusCode::BAD_REQUEST, "INVALID_ARGUMENT", "InvalidArgument", &message)
            }
            Self::Exhausted | Self::Storage(_) => {
                error(StatusCode::INTERNAL_SERVER_ERROR, "INTERNAL", "Internal", &message)
            }
        }
    }
}

fn error(status: StatusCode, code: &str, name: &str, message: &str) -> Response {
    let body = json!({
        "errorCode": code,
        "errorName": format!("Default:{name}"),
        "errorInstanceId": uuid::Uuid::new_v4().to_string(),
        "parameters": { "message": message },
    });
    (status, Json(body)).into_response()
}
