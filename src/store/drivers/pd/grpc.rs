//! Makes gRPC calls to one member, and classifies their failures. Each call has its own connection.

use std::error::Error;
use std::{fmt, io, iter};

use futures_util::future::select_ok;
use futures_util::{Stream, TryStreamExt};
use hyper::client::conn::http2;
use hyper::header::CONTENT_TYPE;
use hyper::http::uri::PathAndQuery;
use hyper::{Response, StatusCode, Uri};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tonic::client::Grpc;
use tonic::{Code, Request, Status};
use tonic_prost::ProstCodec;
use tower::service_fn;

use super::messages::{self, other_cluster, quoted};
use crate::store::error::ErrorKind;
use crate::store::failure::{Failure, Fault, io_cause};
use crate::store::remote::base::{self, Base};
use crate::store::remote::net::tls::Tls;
use crate::store::remote::net::{self, Address};

const MAX_REPLY_BYTES: usize = 64 * 1024;
/// Limits the URLs of one member, because the store connects to all of them at once.
const MAX_URLS: usize = 8;

/// How to reach a member of the cluster.
#[derive(Clone)]
pub(super) struct Member {
    /// Never empty.
    urls: Vec<(Address, Base)>,
    /// Whether the user listed this member. A listed server is already resolved to one IP address.
    /// For an advertised URL, the store tries every address.
    is_listed: bool,
    tls: Option<Tls>,
}

impl Member {
    pub(super) fn listed(address: &Address, base: &Base, tls: &Tls) -> Self {
        let tls = base.is_tls.then(|| tls.clone());
        Self { urls: vec![(address.clone(), base.clone())], is_listed: true, tls }
    }

    /// Returns how to reach a member that `self` has reported, with the TLS settings of `self`.
    ///
    /// Returns `None` if the member has no usable URL, for example if it has not started yet.
    pub(super) fn peer(&self, named: &messages::Member) -> Option<Self> {
        let scheme = self.scheme();
        let mut urls: Vec<_> =
            named.client_urls.iter().filter_map(|url| url.split_once("://")).collect();
        if urls.iter().any(|(its, _)| *its == scheme) {
            urls.retain(|(its, _)| *its == scheme);
        }
        let parse = |(_, rest)| base::node(&format!("{scheme}://{rest}"), "tls").ok();
        let urls: Vec<_> = urls.into_iter().filter_map(parse).take(MAX_URLS).collect();
        (!urls.is_empty()).then(|| Self { urls, is_listed: false, tls: self.tls.clone() })
    }

    /// Calls the method at `path`. The connection closes once both streams are dropped.
    ///
    /// PD sends no headers before it has received a request, so this future stays pending until
    /// `requests` yields one.
    pub(super) async fn call<S, R>(
        &self,
        path: &'static str,
        requests: S,
    ) -> Result<impl Stream<Item = Result<R, Failure>> + use<S, R>, Failure>
    where
        S: Stream<Item: Message + Sync + 'static> + Send + 'static,
        R: Message + Default + 'static,
    {
        let (socket, origin) = self.connect().await?;
        let handshake = http2::handshake(TokioExecutor::new(), TokioIo::new(socket));
        let (mut sender, connection) =
            handshake.await.map_err(|error| transport_failure(&error))?;
        let connection = tokio::spawn(connection);

        let service = service_fn(move |request| {
            let response = sender.send_request(request);
            async { expect_grpc(response.await.map_err(|error| Status::from_error(error.into()))?) }
        });
        let mut grpc =
            Grpc::with_origin(service, origin).max_decoding_message_size(MAX_REPLY_BYTES);
        let path = PathAndQuery::from_static(path);
        let response = grpc.streaming(Request::new(requests), path, ProstCodec::new()).await;
        drop(grpc);
        match response {
            Ok(response) => Ok(response.into_inner().map_err(|status| status_failure(&status))),
            Err(status) if status.source().is_some() => {
                // Prefer the connection task's error. The call's error does not give the cause.
                let cause = connection.await.ok().and_then(Result::err);
                let failure = cause
                    .map_or_else(|| transport_failure(&status), |cause| transport_failure(&cause));
                // A server that expects TLS just closes a plain-text connection.
                Err(if failure.fault == Fault::Disconnected && self.tls.is_none() {
                    failure.saying("disconnected before replying; check the scheme and the port")
                } else {
                    failure
                })
            }
            Err(status) => Err(status_failure(&status)),
        }
    }

    async fn connect(&self) -> Result<(net::Stream, Uri), Failure> {
        let attempts =
            self.urls.iter().map(|(address, base)| Box::pin(self.connect_to(address, base)));
        Ok(select_ok(attempts).await?.0)
    }

    async fn connect_to(
        &self,
        address: &Address,
        base: &Base,
    ) -> Result<(net::Stream, Uri), Failure> {
        let origin = Uri::builder().scheme(self.scheme()).authority(base.host.as_bytes());
        let origin = origin.path_and_query("/").build().map_err(Failure::bad_url)?;
        let addresses = if self.is_listed { vec![address.clone()] } else { address.all().await? };
        let mut attempts = Vec::new();
        for address in &addresses {
            attempts.push(Box::pin(address.connect_for(Some(b"h2"), self.tls.as_ref())));
        }
        Ok((select_ok(attempts).await?.0, origin))
    }

    fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    fn hosts(&self) -> impl Iterator<Item = &[u8]> {
        self.urls.iter().map(|(_, base)| base.host.as_bytes())
    }
}

impl PartialEq for Member {
    fn eq(&self, other: &Self) -> bool {
        self.hosts().eq(other.hosts())
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.urls[0].0.fmt(f)
    }
}

/// Refuses a response that is not gRPC, such as the error page of a web server or a proxy.
fn expect_grpc<B>(response: Response<B>) -> Result<Response<B>, Status> {
    let content_type = response.headers().get(CONTENT_TYPE);
    let is_grpc = content_type.is_some_and(|it| it.as_bytes().starts_with(b"application/grpc"));
    let code = match response.status() {
        StatusCode::OK if is_grpc => return Ok(response),
        StatusCode::TOO_MANY_REQUESTS => Code::ResourceExhausted,
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Code::PermissionDenied,
        status if status.is_server_error() => Code::Unavailable,
        _ => Code::Unimplemented,
    };
    Err(Status::new(code, format!("HTTP {}, without gRPC", response.status())))
}

fn status_failure(status: &Status) -> Failure {
    // A status has a source only if the transport failed.
    if status.source().is_some() {
        return transport_failure(status);
    }
    let what = format!("{} ({:?})", quoted(status.message()), status.code());
    let fault = match status.code() {
        Code::Unimplemented => return not_pd(&format!("it answered {what}")),
        Code::FailedPrecondition => return other_cluster(&what),
        // tonic reports these codes when it cannot decode a reply, or the reply is too large.
        Code::Internal | Code::OutOfRange => {
            return Failure::bad_reply(format!("sent a malformed reply: {what}"));
        }
        Code::Unauthenticated | Code::PermissionDenied => Fault::Refused(ErrorKind::Denied),
        Code::ResourceExhausted => Fault::Busy,
        // A follower answers `Unknown`, and a member that is starting or stopping `Unavailable`.
        _ => Fault::Unavailable,
    };
    Failure::new(fault, format!("answered {what}"))
}

/// Converts a transport error. It keeps only the root cause, because a `Status` prints its sources
/// with `Debug`.
fn transport_failure(error: &(dyn Error + 'static)) -> Failure {
    let cause = iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    if cause.downcast_ref().is_some_and(|it: &h2::Error| it.is_library() && it.is_go_away()) {
        return not_pd("it does not speak HTTP/2");
    }
    let kind = io_cause(error).map_or(io::ErrorKind::Other, io::Error::kind);
    Failure::connection("connection failed", io::Error::new(kind, cause.to_string()))
}

pub(super) fn not_pd(evidence: &str) -> Failure {
    Failure::config(format!("is not PD: {evidence}; check the scheme and the port"))
}
