//! The HTTP/1.1 client of etcd and TimeLock.

mod pool;

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;

use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Bytes;
use hyper::client::conn::http1;
use hyper::header::{ACCEPT, CONTENT_TYPE, HOST, HeaderMap, HeaderValue, USER_AGENT};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;

use self::pool::Pool;
use crate::store::error::ErrorKind;
use crate::store::failover::Attempt;
use crate::store::failure::{Failure, Fault};
pub(crate) use crate::store::remote::base::{Base, nodes};
use crate::store::remote::net::tls::Tls;
use crate::store::remote::net::{Address, Stream};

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

/// One server's connections: one for each request in flight, up to a limit.
#[derive(Default)]
pub(crate) struct Client(Pool<Connection>);

impl Client {
    /// Posts JSON to `path`, which is relative to the server's base path. Sends a `GET` if there is
    /// no body.
    pub(crate) async fn send<S>(
        &self,
        node: &Attempt<Base, S>,
        path: &str,
        mut headers: HeaderMap,
        body: Option<Bytes>,
    ) -> Result<Response<Bytes>, Failure> {
        let host = node.config.host.clone();
        headers.extend([(HOST, host), (CONTENT_TYPE, JSON), (ACCEPT, JSON), (USER_AGENT, AGENT)]);
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let request = Request::builder().method(method).uri(format!("{}{path}", node.config.path));
        let request = request.body(Full::new(body.unwrap_or_default()));
        let mut request = request.map_err(|e| Failure::config("bad request").because(e))?;
        *request.headers_mut() = headers;

        let tls = node.config.is_tls.then_some(&node.credentials.tls);
        let exchange = |idle| async move {
            let mut connection = match idle {
                Some(connection) => connection,
                // Boxed, or every request's future would be as large as a handshake.
                None => Box::pin(Connection::open(&node.address, tls)).await?,
            };
            let reply = connection.exchange(request).await?;
            Ok((connection, reply))
        };
        let reply = self.0.run(node, exchange).await?;
        if reply.status() == StatusCode::OK {
            node.note_reply();
        }
        Ok(reply)
    }
}

struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    /// The request that holds the connection polls this, so dropping the request closes the socket.
    driver: Option<Box<http1::Connection<TokioIo<Stream>, Full<Bytes>>>>,
}

impl Connection {
    async fn open(address: &Address, tls: Option<&Tls>) -> Result<Self, Failure> {
        let stream = TokioIo::new(address.connect(tls).await?);
        let (sender, driver) = http1::handshake(stream).await.map_err(broken)?;
        Ok(Self { sender, driver: Some(Box::new(driver)) })
    }

    async fn exchange(
        &mut self,
        request: Request<Full<Bytes>>,
    ) -> Result<Response<Bytes>, Failure> {
        let Self { sender, driver } = self;
        let mut reply = pin!(send(sender, request));
        let mut ended = Ok(());
        let result = poll_fn(|cx| {
            // The first poll hands the request to the driver.
            if let ready @ Poll::Ready(_) = reply.as_mut().poll(cx) {
                return ready;
            }
            if let Some(Poll::Ready(end)) = driver.as_mut().map(|driver| Pin::new(driver).poll(cx))
            {
                (*driver, ended) = (None, end);
            }
            reply.as_mut().poll(cx)
        })
        .await;
        // Prefer the driver's error, which has the cause. The sender knows only that the connection
        // closed.
        result.map_err(|failure| ended.map_or_else(broken, |()| failure))
    }
}

async fn send(
    sender: &mut http1::SendRequest<Full<Bytes>>,
    request: Request<Full<Bytes>>,
) -> Result<Response<Bytes>, Failure> {
    sender.ready().await.map_err(broken)?;
    let (head, body) = sender.send_request(request).await.map_err(broken)?.into_parts();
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

fn broken(error: hyper::Error) -> Failure {
    if error.is_parse() {
        Failure::config("did not answer in HTTP; check the scheme and the port").because(error)
    } else {
        Failure::connection("connection failed", error)
    }
}
