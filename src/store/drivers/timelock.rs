use std::fmt;
use std::num::NonZeroU32;
use std::sync::Arc;

use hyper::StatusCode;
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use serde::Deserialize;

use crate::store::backend::verify_raised;
use crate::store::error::{Error, ErrorKind};
use crate::store::failure::{Failure, Fault};
use crate::store::remote::http::{self, Base, Client};
use crate::store::remote::{At, Counter, Remote};
use crate::store::service::store;
use crate::store::values::{Block, Values};
use crate::{Count, Timestamp};

/// A store for one namespace of [TimeLock](https://github.com/palantir/atlasdb), AtlasDB's
/// timestamp service.
///
/// ```
/// use tower::Layer;
/// use tower_coalesce::{CoalesceLayer, store::TimeLock};
///
/// let servers = ["http://a.example:8421/timelock/api", "http://b.example:8421/timelock/api"];
/// let timelock = TimeLock::new(servers, "orders")?.token("secret");
/// let clock = CoalesceLayer::new().close_on_regression(true).layer(timelock);
/// # Ok::<_, tower_coalesce::store::Error>(())
/// ```
///
/// The store tries the servers in turn until it finds the leader, and then keeps using that server.
/// TimeLock grants at most 10,000 values for each request.
///
/// This client was written from TimeLock's source code. It has not been tested on a real cluster.
///
/// # When the values are safe
///
/// The values are safe as long as all URLs belong to one cluster, and no older backup is restored.
///
/// TimeLock creates a namespace on first use. A mistyped namespace therefore succeeds, and gives
/// values from an unrelated sequence.
///
/// `check` cannot detect any of these mistakes. It only verifies that it can take a value.
pub struct TimeLock<T = Timestamp> {
    pub(crate) backend: Remote<Namespace>,
    pub(crate) values: Values<T>,
}

store!(TimeLock, timeout = "2 s", retry_for = "10 s", sequence = "namespace");

impl TimeLock {
    /// Creates a store from the base URL of each server, and a namespace. It does not connect yet.
    ///
    /// A URL may have a path. One string may hold several URLs, separated by commas.
    ///
    /// Fails on a bad URL, and on a namespace that TimeLock would refuse. A namespace must match
    /// `[a-zA-Z0-9_-]+`, and must not be `tl`, `lw` or `leader`.
    pub fn new(
        urls: impl IntoIterator<Item = impl AsRef<str>>,
        namespace: &str,
    ) -> Result<Self, Error> {
        // TimeLock requires a token. The official client sends this one when it has no other.
        let token = Arc::new(|| "omitted".to_owned());
        let counter = validate_namespace(namespace).map(|name| Namespace { name, token });
        let backend = Remote::new(http::nodes(urls, "token"), counter)?;
        Ok(Self { backend, values: Values::new() })
    }
}

impl<T> TimeLock<T> {
    /// Sets the bearer token. Requests fail unless the token is printable ASCII without spaces.
    #[must_use]
    pub fn token(self, token: &str) -> Self {
        let token = token.to_owned();
        self.token_with(move || token.clone())
    }

    /// Sets a function that returns the bearer token, for tokens that rotate.
    ///
    /// The function is called before every attempt, and must not block.
    #[must_use]
    pub fn token_with(mut self, token: impl Fn() -> String + Send + Sync + 'static) -> Self {
        self.backend.counter.token = Arc::new(token);
        self
    }
}

#[derive(Clone)]
pub(crate) struct Namespace {
    name: Arc<str>,
    token: Arc<dyn Fn() -> String + Send + Sync>,
}

impl Counter for Namespace {
    const STORE: &'static str = "TimeLock";
    type Config = Base;
    type State = Client;

    fn debug(&self, f: &mut fmt::DebugStruct<'_, '_>) {
        f.field("name", &self.name);
    }

    fn sequence(&self, name: &str) -> Result<Self, Failure> {
        Ok(Self { name: validate_namespace(name)?, token: self.token.clone() })
    }

    async fn advance(&self, server: &At<Self>, count: Count) -> Result<Block, Failure> {
        #[derive(Deserialize)]
        struct Grant {
            start: i64,
            count: NonZeroU32,
        }

        let headers = HeaderMap::from_iter([(AUTHORIZATION, self.authorization()?)]);
        // TimeLock's counts are `i32`. Capping is safe, because a reply may have fewer values.
        let body = i32::try_from(count.get()).unwrap_or(i32::MAX).to_string();
        let path = format!("/tl/t2/{}", self.name);
        let reply = server.state.send(server, &path, headers, Some(body.into())).await?;
        if reply.status() != StatusCode::OK {
            // Ignore the `Location` of a 308, which is a random server when no leader is known.
            let mut failure = http::refusal(reply.status(), error_detail(reply.body()));
            if reply.headers().get("qos-retry-hint").is_some_and(|hint| hint == "do-not-retry") {
                failure.fault = Fault::Permanent(ErrorKind::Other);
            }
            return Err(failure);
        }
        let grant: Grant = serde_json::from_slice(reply.body()).map_err(http::malformed)?;
        Ok(Block::starting_at(grant.start, grant.count.into()))
    }

    async fn raise_to(&self, server: &At<Self>, value: i64) -> Result<(), Failure> {
        let path = format!("{}/{}/timestamp-management", server.config.path, self.name);
        let steps = format!("as an operator, POST {path}/fast-forward?currentTimestamp={value}");
        verify_raised(self.current(server).await?, value, &steps)
    }
}

impl Namespace {
    fn authorization(&self) -> Result<HeaderValue, Failure> {
        let token = (self.token)();
        // A token that was read from a file often ends in a line break.
        Some(token.trim())
            .filter(|token| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()))
            .and_then(|token| http::secret(&format!("Bearer {token}")))
            .ok_or_else(|| Failure::config("bad token: it must be printable ASCII without spaces"))
    }
}

fn validate_namespace(namespace: &str) -> Result<Arc<str>, Failure> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    if namespace.chars().all(is_allowed) && !["", "tl", "lw", "leader"].contains(&namespace) {
        return Ok(namespace.into());
    }
    let rule = "it must match [a-zA-Z0-9_-]+ and not be tl, lw or leader";
    Err(Failure::config(format!("bad namespace {namespace:?}: {rule}")))
}

/// Returns the error's name and parameters, if `body` has TimeLock's error format.
fn error_detail(body: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Body {
        error_name: String,
        parameters: serde_json::Value,
    }
    let body: Body = serde_json::from_slice(body).ok()?;
    Some(format!("{} {}", body.error_name.escape_debug(), body.parameters))
}
