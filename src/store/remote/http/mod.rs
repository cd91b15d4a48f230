//! The HTTP/1.1 client of etcd and TimeLock.

mod connector;

use std::error::Error as _;
use std::sync::Arc;

use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Bytes;
use hyper::header::{ACCEPT, CONTENT_TYPE, HOST, HeaderMap, HeaderValue, USER_AGENT};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::client::legacy;
use hyper_util::rt::TokioExecutor;
use tokio::sync::{Semaphore, oneshot};

use self::connector::{Connector, NotConnected};
use crate::store::error::ErrorKind;
use crate::store::failover::Attempt;
use crate::store::failure::{Failure, Fault};
use crate::store::remote::base::Base;
use crate::store::remote::net::Address;
use crate::store::single_flight::SingleFlight;

/// Limits the connections to one server, each of which serves one request at a time.
const MAX_IN_FLIGHT: usize = 64;
const MAX_REPLY_BYTES: usize = 64 * 1024;
const JSON: HeaderValue = HeaderValue::from_static("application/json");
const AGENT: HeaderValue =
    HeaderValue::from_static(concat!("tower-coalesce/", env!("CARGO_PKG_VERSION")));

/// Returns a header value that `Debug` hides, or `None` if `text` is not valid in a header.
pub(crate) fn secret(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// Classifies a reply whose status is not 200. `detail` is the message in its body.
pub(crate) fn refusal(status: StatusCode, detail: Option<String>) -> Failure {
    let fault = match status.as_u16() {
        429 => Fault::Busy,
        // A gateway sends 499 when its backend cancelled the request.
        308 | 408 | 499 | 500.. => Fault::Unavailable,
        401 | 403 => Fault::Permanent(ErrorKind::Denied),
        300..=399 | 404 | 405 => Fault::Permanent(ErrorKind::Config),
        _ => Fault::Permanent(ErrorKind::Other),
    };
    let detail = detail.map(|detail| format!(": {detail}")).unwrap_or_default();
    Failure::new(fault, format!("answered {status}{detail}"))
}

pub(crate) fn malformed(error: serde_json::Error) -> Failure {
    Failure::bad_reply("sent a malformed reply").because(error)
}

type Pool = legacy::Client<Connector, Full<Bytes>>;

/// The connections to one server.
///
/// A failure discards the whole pool, because a firewall that dropped one connection has dropped the
/// idle ones too. One request then tries a new pool, while the others wait for its result.
pub(crate) struct Client {
    address: Address,
    base: Base,
    pool: SingleFlight<Arc<Pool>>,
    permits: Semaphore,
}

impl Client {
    pub(crate) fn new(address: Address, base: &Base) -> Self {
        let permits = Semaphore::new(MAX_IN_FLIGHT);
        Self { address, base: base.clone(), pool: SingleFlight::default(), permits }
    }

    pub(crate) fn base_path(&self) -> &str {
        &self.base.path
    }

    /// Posts JSON to `path`, which is relative to the server's base path. Sends a `GET` if there is
    /// no body.
    pub(crate) async fn send(
        &self,
        at: &Attempt,
        path: &str,
        mut headers: HeaderMap,
        body: Option<Bytes>,
    ) -> Result<Response<Bytes>, Failure> {
        let host = self.base.host.clone();
        headers.extend([(HOST, host), (CONTENT_TYPE, JSON), (ACCEPT, JSON), (USER_AGENT, AGENT)]);
        let method = if body.is_some() { Method::POST } else { Method::GET };
        // The connector chooses the address and the scheme.
        let url = format!("http://server{}{path}", self.base.path);
        let request = Request::builder().method(method).uri(url);
        let request = request.body(Full::new(body.unwrap_or_default()));
        let mut request = request.map_err(|e| Failure::config("bad request").because(e))?;
        *request.headers_mut() = headers;

        loop {
            let permit = self.permits.acquire().await;
            if let Some(pool) = self.pool.get() {
                let mut guard = DiscardOnDrop { client: self, pool: &pool, at, has_failed: None };
                let reply = exchange(&pool, request).await;
                guard.has_failed = Some(reply.is_err());
                return reply.map_err(|failure| failure.on_connection(true));
            }
            drop(permit);
            if let Some(reply) = Box::pin(self.open(at, &request)).await? {
                return Ok(reply);
            }
        }
    }

    /// Waits until a new pool has served a request. Returns the reply if that was `request`.
    async fn open(
        &self,
        at: &Attempt,
        request: &Request<Full<Bytes>>,
    ) -> Result<Option<Response<Bytes>>, Failure> {
        let (sender, mut reply) = oneshot::channel();
        let try_new_pool = |_| {
            let tls = self.base.is_tls.then(|| at.connections.tls.clone());
            let connector = Connector {
                address: self.address.clone(),
                tls,
                timeout: at.timeout,
                sockets: Arc::new(Semaphore::new(MAX_IN_FLIGHT)),
            };
            let pool = legacy::Client::builder(TokioExecutor::new()).build(connector);
            let request = request.clone();
            async move {
                _ = sender.send(exchange(&pool, request).await?);
                Ok(Arc::new(pool))
            }
        };
        self.pool.get_or_create(at, |_| true, try_new_pool).await?;
        Ok(reply.try_recv().ok())
    }
}

/// Discards the pool after an exchange that failed or timed out.
struct DiscardOnDrop<'a> {
    client: &'a Client,
    pool: &'a Arc<Pool>,
    at: &'a Attempt,
    /// `None` until the exchange ends.
    has_failed: Option<bool>,
}

impl Drop for DiscardOnDrop<'_> {
    fn drop(&mut self) {
        if self.has_failed.unwrap_or_else(|| self.at.time_left().is_zero()) {
            self.client.pool.discard_if(|current| Arc::ptr_eq(current, self.pool));
        }
    }
}

async fn exchange(pool: &Pool, request: Request<Full<Bytes>>) -> Result<Response<Bytes>, Failure> {
    let (head, body) = pool.request(request).await.map_err(broken)?.into_parts();
    match Limited::new(body, MAX_REPLY_BYTES).collect().await {
        Ok(body) => Ok(Response::from_parts(head, body.to_bytes())),
        Err(_) if head.status != StatusCode::OK => Err(refusal(head.status, None)),
        Err(error) if error.is::<LengthLimitError>() => {
            let what = format!("sent a reply of more than {MAX_REPLY_BYTES} bytes");
            Err(Failure::bad_reply(what).because(error))
        }
        Err(error) => Err(Failure::connection("connection failed", error)),
    }
}

fn broken(error: legacy::Error) -> Failure {
    if let Some(NotConnected(failure)) = error.source().and_then(|it| it.downcast_ref()) {
        failure.clone()
    } else if error.source().and_then(|it| it.downcast_ref()).is_some_and(hyper::Error::is_parse) {
        Failure::config("did not answer in HTTP; check the scheme and the port").because(error)
    } else {
        Failure::connection("connection failed", error)
    }
}
