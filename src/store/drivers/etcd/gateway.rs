//! A client for etcd's JSON gateway. Unlike etcd's gRPC clients, it builds without `protoc`.

use std::sync::Arc;

use hyper::body::Bytes;
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use hyper::{Response, StatusCode};
use serde_json::Value;

use crate::store::error::ErrorKind;
use crate::store::failover::Attempt;
use crate::store::failure::{Failure, Fault};
use crate::store::remote::http::{self, Client};
use crate::store::single_flight::SingleFlight;

pub(super) struct Gateway {
    client: Arc<Client>,
    token: SingleFlight<Token>,
}

/// `None` while authentication is disabled in the cluster.
type Token = Option<HeaderValue>;

impl Gateway {
    pub(super) fn new(client: Client) -> Self {
        Self { client: Arc::new(client), token: SingleFlight::default() }
    }

    /// Posts `body`, and returns the reply's JSON.
    ///
    /// With a login, it first gets a token. If the server refuses the token, it logs in again and
    /// repeats the request once.
    pub(super) async fn call(
        &self,
        at: &Attempt,
        path: &str,
        body: Bytes,
    ) -> Result<Value, Failure> {
        let post = |token| post(&self.client, at, path, token, body.clone());
        let Some(login) = &at.connections.login else { return parse_reply(&post(None).await?) };
        let token = self.token(at, login, None).await?;
        let reply = post(token.clone()).await?;
        if !is_token_refused(&reply) {
            return parse_reply(&reply);
        }
        parse_reply(&post(self.token(at, login, Some(&token)).await?).await?)
    }

    pub(super) async fn version(&self, at: &Attempt) -> Result<String, Failure> {
        let reply = self.client.send(at, "/version", HeaderMap::new(), None).await?;
        Ok(parse_reply(&reply)?["etcdserver"].as_str().unwrap_or_default().to_owned())
    }

    /// Returns the cached token. Logs in first if there is no token, or if it equals `refused`.
    async fn token(
        &self,
        at: &Attempt,
        login: &str,
        refused: Option<&Token>,
    ) -> Result<Token, Failure> {
        let log_in = |at| log_in(self.client.clone(), at, login.to_owned().into());
        self.token.get_or_create(at, |token| Some(token) != refused, log_in).await
    }
}

async fn log_in(client: Arc<Client>, at: Arc<Attempt>, login: Bytes) -> Result<Token, Failure> {
    let reply = post(&client, &at, "/v3/auth/authenticate", None, login).await?;
    if is_error_with(&reply, &["authentication is not enabled"]) {
        return Ok(None);
    }
    let token = parse_reply(&reply)?["token"].as_str().and_then(http::secret);
    token.map(Some).ok_or_else(|| Failure::bad_reply("the reply holds no usable token"))
}

async fn post(
    client: &Client,
    at: &Attempt,
    path: &str,
    token: Token,
    body: Bytes,
) -> Result<Response<Bytes>, Failure> {
    let mut headers = HeaderMap::from_iter(token.map(|token| (AUTHORIZATION, token)));
    // With this header, a server that has no leader fails immediately instead of waiting.
    headers.insert("grpc-metadata-hasleader", HeaderValue::from_static("true"));
    client.send(at, path, headers, Some(body)).await
}

/// Whether `reply` is an error that contains one of `texts`. We match the text because the status
/// code differs between versions of etcd.
fn is_error_with(reply: &Response<Bytes>, texts: &[&str]) -> bool {
    reply.status() != StatusCode::OK
        && texts.iter().any(|text| String::from_utf8_lossy(reply.body()).contains(text))
}

/// Whether the token has expired, predates a change to users or roles, or is missing although
/// authentication has been enabled.
fn is_token_refused(reply: &Response<Bytes>) -> bool {
    reply.status() == StatusCode::UNAUTHORIZED
        || is_error_with(reply, &["is old", "user name is empty"])
}

fn parse_reply(reply: &Response<Bytes>) -> Result<Value, Failure> {
    let body = serde_json::from_slice::<Value>(reply.body());
    if reply.status() == StatusCode::OK {
        return body.map_err(http::malformed);
    }
    let detail = match body {
        Ok(body) => format!("{} (code {})", body["message"], body["code"]),
        // The gateway refuses some client certificates in plain text.
        Err(_) => format!("{:?}", format!("{:.200}", String::from_utf8_lossy(reply.body()).trim())),
    };
    let mut failure = http::refusal(reply.status(), Some(detail));
    if is_error_with(reply, &["database space exceeded"]) {
        // Only an operator can fix this, so retrying is pointless.
        failure.fault = Fault::Permanent(ErrorKind::Other);
    } else if is_error_with(reply, &["authentication failed", "user name is empty", "CommonName"]) {
        failure.fault = Fault::Permanent(ErrorKind::Denied);
    } else if failure.fault == Fault::Busy || is_error_with(reply, &["for learner"]) {
        // Try the next server, because any voting member can accept the write.
        failure.fault = Fault::Unavailable;
    }
    Err(failure)
}
