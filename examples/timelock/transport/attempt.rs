//! One request to one node.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Bytes;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderValue, USER_AGENT};
use hyper::{Request, StatusCode, Uri};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde::Deserialize;
use tower::BoxError;
use tower_coalesce::{Count, Range, Timestamp};

use super::Config;

const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);
const MAX_REPLY_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy)]
pub struct Attempt {
    pub count: Count,
    /// An index into [`Config::nodes`].
    pub node: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("cannot reach {0}")]
    Connection(Uri, #[source] BoxError),
    #[error("{0} answered {1}{2}")]
    Status(Uri, StatusCode, String),
    #[error("{0} sent a reply of more than {MAX_REPLY_BYTES} bytes")]
    Oversized(Uri),
    #[error("{0} sent a malformed reply")]
    Malformed(Uri, #[source] BoxError),
}

pub struct Cluster {
    /// Closes a connection whose request was dropped, so no reply can answer another request.
    client: Client<HttpConnector, Full<Bytes>>,
    endpoints: Vec<Uri>,
    authorization: HeaderValue,
}

impl Cluster {
    pub fn new(Config { nodes, namespace, token, .. }: &Config) -> Result<Arc<Self>> {
        ensure!(!nodes.is_empty(), "no node was given");
        ensure!(
            is_valid(namespace),
            "bad namespace {namespace:?}: it must match [a-zA-Z0-9_-]+ and not be tl, lw or leader"
        );
        let endpoints = nodes
            .iter()
            .map(|node| endpoint(node, namespace).with_context(|| format!("bad URL {node:?}")))
            .collect::<Result<_>>()?;
        ensure!(
            !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()),
            "bad token: it must be printable ASCII without spaces"
        );
        let mut authorization = HeaderValue::try_from(format!("Bearer {token}"))?;
        authorization.set_sensitive(true);

        let mut connector = HttpConnector::new();
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        connector.set_nodelay(true);
        let client = Client::builder(TokioExecutor::new()).build(connector);
        Ok(Arc::new(Self { client, endpoints, authorization }))
    }

    pub async fn send(self: Arc<Self>, attempt: Attempt) -> Result<Range, BoxError> {
        let url = || self.endpoints[attempt.node].clone();
        // Counts are signed on the wire. A short reply is fine.
        let count = i32::try_from(attempt.count.get()).unwrap_or(i32::MAX);
        let request = Request::post(url())
            .header(AUTHORIZATION, &self.authorization)
            .header(CONTENT_TYPE, "application/json")
            .header(ACCEPT, "application/json")
            .header(USER_AGENT, concat!("tower-coalesce/", env!("CARGO_PKG_VERSION")))
            .body(Full::from(count.to_string()))?;

        let response =
            self.client.request(request).await.map_err(|e| Failure::Connection(url(), e.into()))?;
        let status = response.status();
        let body = Limited::new(response.into_body(), MAX_REPLY_BYTES).collect().await;
        Ok(match body.map(|body| body.to_bytes()) {
            body if status != StatusCode::OK => {
                Err(Failure::Status(url(), status, explain(&body.unwrap_or_default())))
            }
            Ok(body) => parse(&body).map_err(|error| Failure::Malformed(url(), error)),
            Err(error) if error.is::<LengthLimitError>() => Err(Failure::Oversized(url())),
            Err(error) => Err(Failure::Connection(url(), error)),
        }?)
    }
}

fn is_valid(namespace: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    namespace.chars().all(is_allowed) && !["", "tl", "lw", "leader"].contains(&namespace)
}

fn endpoint(node: &str, namespace: &str) -> Result<Uri> {
    ensure!(node.starts_with("http://"), "it must start with http://");
    ensure!(!node.contains(['?', '#']), "it must have no query or fragment");
    let base: Uri = node.parse()?;
    // `Uri` takes a bad port for none, which would mean port 80.
    let has_only_host = base.authority().map(|authority| authority.as_str()) == base.host();
    ensure!(has_only_host || base.port().is_some(), "its port is not valid");
    Ok(format!("{}/tl/t2/{namespace}", node.trim_end_matches('/')).parse()?)
}

fn parse(body: &[u8]) -> Result<Range, BoxError> {
    #[derive(Deserialize)]
    struct Reply {
        start: u64,
        count: std::num::NonZeroU32,
    }
    let Reply { start, count } = serde_json::from_slice(body)?;
    Ok(Range::starting_at(Timestamp::new(start), count.into())?)
}

/// What an error body says, if it is one of TimeLock's.
fn explain(body: &[u8]) -> String {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Body {
        error_name: String,
        parameters: serde_json::Value,
    }
    serde_json::from_slice(body)
        .map(|body: Body| format!(": {} {}", body.error_name.escape_debug(), body.parameters))
        .unwrap_or_default()
}
