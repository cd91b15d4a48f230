//! etcd's revision, through its JSON gateway, as a `Service<Count, Response = Range>`.
//!
//! Every put gets a revision of its own, and with it the block of values that starts at
//! `revision * BLOCK`. Clients never contend, as they would with compare-and-swap.
//!
//! It speaks plain HTTP, without authentication; for TLS, wrap the connector.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper::{Request, Uri};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};
use tokio::time::timeout;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, service_fn};
use tower_coalesce::{Count, Range, Timestamp};

/// Must be the same for all clients of a cluster, forever.
const BLOCK: Count = Count::new(10_000).unwrap();
/// For one member. A write forwarded to a dead leader hangs for far longer than the election.
const TIMEOUT: Duration = Duration::from_millis(1500);
const MAX_REPLY_BYTES: usize = 64 * 1024;

pub type Etcd = BoxCloneSyncService<Count, Range, BoxError>;

/// Checks the members' URLs, and connects on first use. A request tries each member once at most.
pub fn revisions(members: &[String], key: &str) -> Result<Etcd> {
    ensure!(!members.is_empty(), "no member was given");
    let endpoints = members
        .iter()
        .map(|member| endpoint(member).with_context(|| format!("bad URL {member:?}")))
        .collect::<Result<_>>()?;
    let cluster = Arc::new(Cluster {
        client: Client::builder(TokioExecutor::new()).build_http(),
        endpoints,
        put: json!({ "key": BASE64_STANDARD.encode(key) }).to_string().into(),
        preferred: AtomicUsize::new(0),
    });
    Ok(BoxCloneSyncService::new(service_fn(move |count| cluster.clone().allocate(count))))
}

struct Cluster {
    /// Closes a connection whose request was dropped, so no reply can answer another request.
    client: Client<HttpConnector, Full<Bytes>>,
    endpoints: Vec<Uri>,
    put: Bytes,
    preferred: AtomicUsize,
}

impl Cluster {
    async fn allocate(self: Arc<Self>, count: Count) -> Result<Range, BoxError> {
        let members = self.endpoints.iter().enumerate().cycle();
        let mut failures = Vec::new();
        for (index, url) in members.skip(self.preferred.load(Relaxed)).take(self.endpoints.len()) {
            // Moving on beforehand leaves a hung member behind even if this future is dropped.
            self.preferred.store(index + 1, Relaxed);
            match timeout(TIMEOUT, self.put(url)).await {
                Ok(Ok(first)) => {
                    self.preferred.store(index, Relaxed);
                    return Ok(Range::starting_at(first, count.min(BLOCK))?);
                }
                Ok(Err(error)) => failures.push(format!("{url}: {error:#}")),
                Err(_) => failures.push(format!("{url}: timed out")),
            }
        }
        Err(format!("no etcd member took the write: {}", failures.join("; ")).into())
    }

    /// The first value of a new block.
    async fn put(&self, url: &Uri) -> Result<Timestamp> {
        let request = Request::post(url)
            // A member that knows of no leader then refuses at once.
            .header("grpc-metadata-hasleader", "true")
            .body(Full::new(self.put.clone()))?;
        let (head, body) = self.client.request(request).await?.into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await.map_err(|e| anyhow!(e))?;
        let reply: Value = serde_json::from_slice(&body.to_bytes())
            .with_context(|| format!("answered {} without JSON", head.status))?;
        ensure!(head.status.is_success(), "{} (code {})", reply["message"], reply["code"]);

        // The gateway writes 64-bit integers as strings.
        let revision = reply["header"]["revision"].as_str().and_then(|text| text.parse().ok());
        let first = revision.and_then(|revision: u64| revision.checked_mul(BLOCK.into()));
        first.map(Timestamp::new).context("the reply holds no usable revision")
    }
}

fn endpoint(member: &str) -> Result<Uri> {
    let url: Uri = member.parse()?;
    let is_bare = url.path_and_query().is_some_and(|rest| rest == "/");
    ensure!(
        url.scheme_str() == Some("http") && url.port().is_some() && is_bare,
        "it must be http://HOST:PORT"
    );
    Ok(hyper::http::uri::Builder::from(url).path_and_query("/v3/kv/put").build()?)
}
