use std::marker::PhantomData;
use std::num::NonZeroU32;
use std::sync::Arc;

use hyper::StatusCode;
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use serde::Deserialize;

use crate::store::error::{Error, ErrorKind};
use crate::store::failover::Attempt;
use crate::store::failure::{Failure, Fault};
use crate::store::handle::Store;
use crate::store::hybrid::Kind;
use crate::store::remote::base;
use crate::store::remote::http::{self, Client};
use crate::store::server::{Change, Reply, Server, verify_raised};
use crate::store::service::store;
use crate::store::values::Block;
use crate::store::verdict::{Grant, Permit};
use crate::{Count, Timestamp};

const STORE: &str = "TimeLock";

/// A store for one namespace of [TimeLock](https://github.com/palantir/atlasdb), AtlasDB's
/// timestamp service.
///
/// ```
/// use tower::Layer;
/// use tower_coalesce::{CoalesceLayer, store::TimeLock};
///
/// let servers = ["http://a.example:8421/timelock/api", "http://b.example:8421/timelock/api"];
/// let timelock = TimeLock::new(servers, "orders")?.token("secret");
/// let clock = CoalesceLayer::new().layer(timelock);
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
    store: Store,
    values: PhantomData<fn() -> T>,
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
        let hosts = base::nodes(urls, "timelock+", "token").map_err(|failure| failure.at(STORE))?;
        let open = |address, base: &_, _: &Arc<()>| Member(Client::new(address, base));
        Store::remote(STORE, hosts, |it| it.options, open)?
            .only(Kind::Plain)
            .select(namespace)
            .map(Self::wrap)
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
        self.store.reconnect_with().token = Some(Arc::new(token));
        self
    }
}

/// One server of the cluster.
struct Member(Client);

impl Server for Member {
    fn advance<'a>(&'a self, at: &'a Attempt, count: Count) -> Reply<'a, Grant> {
        // TimeLock has no setting that a client could test.
        Box::pin(async move { Permit::untested().grant(Kind::Plain, self.take(at, count).await?) })
    }

    fn change<'a>(&'a self, at: &'a Attempt, change: Change) -> Reply<'a, ()> {
        Box::pin(async move {
            let Some(value) = change.value() else { return Ok(()) };
            let path = format!("{}/{}/timestamp-management", self.0.base_path(), at.name);
            let steps =
                format!("as an operator, POST {path}/fast-forward?currentTimestamp={value}");
            verify_raised(self.current(at).await?, value, &steps)
        })
    }

    fn select(&self, namespace: &str) -> Result<Option<Arc<dyn Server>>, Failure> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        if namespace.chars().all(is_allowed) && !["", "tl", "lw", "leader"].contains(&namespace) {
            return Ok(None);
        }
        let rule = "it must match [a-zA-Z0-9_-]+ and not be tl, lw or leader";
        Err(Failure::config(format!("bad namespace {namespace:?}: {rule}")))
    }
}

impl Member {
    async fn take(&self, at: &Attempt, count: Count) -> Result<Block, Failure> {
        #[derive(Deserialize)]
        struct Granted {
            start: i64,
            count: NonZeroU32,
        }

        let headers = HeaderMap::from_iter([(AUTHORIZATION, authorization(at)?)]);
        // TimeLock's counts are `i32`. Capping is safe, because a reply may have fewer values.
        let body = i32::try_from(count.get()).unwrap_or(i32::MAX).to_string();
        let path = format!("/tl/t2/{}", at.name);
        let reply = self.0.send(at, &path, headers, Some(body.into())).await?;
        if reply.status() != StatusCode::OK {
            // Ignore the `Location` of a 308, which is a random server when no leader is known.
            let mut failure = http::refusal(reply.status(), error_detail(reply.body()));
            if reply.headers().get("qos-retry-hint").is_some_and(|hint| hint == "do-not-retry") {
                failure.fault = Fault::Permanent(ErrorKind::Other);
            }
            return Err(failure);
        }
        let grant: Granted = serde_json::from_slice(reply.body()).map_err(http::malformed)?;
        Ok(Block::starting_at(grant.start, grant.count.into()))
    }
}

fn authorization(at: &Attempt) -> Result<HeaderValue, Failure> {
    // TimeLock requires a token. The official client sends this one when it has no other.
    let token = at.connections.token.as_ref().map_or_else(|| "omitted".to_owned(), |get| get());
    // A token that was read from a file often ends in a line break.
    Some(token.trim())
        .filter(|token| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()))
        .and_then(|token| http::secret(&format!("Bearer {token}")))
        .ok_or_else(|| Failure::config("bad token: it must be printable ASCII without spaces"))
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
