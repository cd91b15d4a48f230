//! A member's JSON gateway, which needs no `protoc`, unlike the gRPC clients.

use hyper::body::Bytes;
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use hyper::{Response, StatusCode};
use serde_json::Value;
use tokio::sync::Mutex;

use crate::store::error::ErrorKind;
use crate::store::failure::{Failure, Fault};
use crate::store::remote::failover::Attempt;
use crate::store::remote::http::{self, Base, Client};

pub(super) type Member = Attempt<Base, Session>;

#[derive(Default)]
pub(crate) struct Session {
    client: Client,
    /// `None` before the first login. Locked during one, so that concurrent requests share it.
    token: Mutex<Option<Token>>,
}

/// `None` while the cluster has authentication off.
type Token = Option<HeaderValue>;

impl Member {
    /// Posts `body`. With a `login`, it logs in first, and again if the token is refused.
    pub(super) async fn call(
        &self,
        path: &str,
        body: &Bytes,
        login: Option<&Bytes>,
    ) -> Result<Value, Failure> {
        let post = |token| self.post(path, token, body);
        let Some(login) = login else { return read(&post(None).await?) };
        let token = self.token(login, None).await?;
        let reply = post(token.clone()).await?;
        if !is_token_refused(&reply) {
            return read(&reply);
        }
        read(&post(self.token(login, Some(&token)).await?).await?)
    }

    pub(super) async fn version(&self) -> Result<String, Failure> {
        let reply = self.state.client.send(self, "/version", HeaderMap::new(), None).await?;
        Ok(read(&reply)?["etcdserver"].as_str().unwrap_or_default().to_owned())
    }

    /// The current token, or a new one if there is none but the `refused` one.
    async fn token(&self, login: &Bytes, refused: Option<&Token>) -> Result<Token, Failure> {
        let mut current = self.state.token.lock().await;
        current.take_if(|token| Some(&*token) == refused);
        if let Some(token) = &*current {
            return Ok(token.clone());
        }
        let reply = self.post("/v3/auth/authenticate", None, login).await?;
        let token = if says(&reply, &["authentication is not enabled"]) {
            None
        } else {
            let token = read(&reply)?["token"].as_str().and_then(http::secret);
            Some(token.ok_or_else(|| Failure::bad_reply("the reply holds no usable token"))?)
        };
        Ok(current.insert(token).clone())
    }

    async fn post(
        &self,
        path: &str,
        token: Token,
        body: &Bytes,
    ) -> Result<Response<Bytes>, Failure> {
        let mut headers = HeaderMap::from_iter(token.map(|token| (AUTHORIZATION, token)));
        // A member that knows of no leader then refuses at once.
        headers.insert("grpc-metadata-hasleader", HeaderValue::from_static("true"));
        self.state.client.send(self, path, headers, Some(body.clone())).await
    }
}

/// Whether `reply` is a refusal with one of these texts. Its status depends on the version.
fn says(reply: &Response<Bytes>, texts: &[&str]) -> bool {
    reply.status() != StatusCode::OK
        && texts.iter().any(|text| String::from_utf8_lossy(reply.body()).contains(text))
}

/// The token has expired, is from before a change to users or roles, or is needed now.
fn is_token_refused(reply: &Response<Bytes>) -> bool {
    reply.status() == StatusCode::UNAUTHORIZED || says(reply, &["is old", "user name is empty"])
}

fn read(reply: &Response<Bytes>) -> Result<Value, Failure> {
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
    if says(reply, &["database space exceeded"]) {
        // That waits for an operator.
        failure.fault = Fault::Permanent(ErrorKind::Other);
    } else if says(reply, &["authentication failed", "user name is empty", "CommonName"]) {
        failure.fault = Fault::Permanent(ErrorKind::Denied);
    } else if failure.fault == Fault::Busy || says(reply, &["for learner"]) {
        // Any voting member can take the write.
        failure.fault = Fault::Unavailable;
    }
    Err(failure)
}
