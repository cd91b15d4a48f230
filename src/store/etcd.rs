//! etcd through its JSON gateway, which needs no `protoc`, unlike the gRPC clients.

use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::body::Bytes;
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use hyper::{Response, StatusCode};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::cluster::{Cluster, Node};
use super::error::{Error, Failure, Kind};
use super::http::{self, Base, Client};
use super::service::{Block, store};
use crate::{Count, Timestamp};

const STORE: &str = "etcd";
/// Must be the same for all clients of a cluster, for ever.
const BLOCK: Count = Count::new(10_000).unwrap();
/// A write that was forwarded to a dead leader hangs for far longer than the election.
const TIMEOUT: Duration = Duration::from_millis(1500);

/// The revision of an etcd cluster.
///
/// ```
/// use tower::Layer;
/// use tower_coalesce::{CoalesceLayer, store::Etcd};
///
/// let members = ["http://a.example:2379", "http://b.example:2379", "http://c.example:2379"];
/// let etcd = Etcd::new(members, "timestamps")?.login("clock", "secret");
/// let clock = CoalesceLayer::new().close_on_regression(true).layer(etcd);
/// # Ok::<_, tower_coalesce::store::Error>(())
/// ```
///
/// Each request overwrites the key, which gives it a revision of its own, and with that up to
/// 10,000 values from `revision * 10_000`. So clients never contend, values are sparse, and all
/// keys of a cluster share one sequence. Turn on auto-compaction, or the cluster fills up.
///
/// # When the values are safe
///
/// As long as the revision never falls: run etcd 3.4.32, 3.5.14 or later, and restore a snapshot
/// only with `--bump-revision` and `--mark-compacted`. All URLs must belong to one cluster; a reply
/// from another than the first to answer is refused.
pub struct Etcd<T = Timestamp> {
    cluster: Cluster<Base, Session>,
    counter: Key,
    values: PhantomData<fn() -> T>,
}

store!(Etcd, timeout = "1.5 s");

impl Etcd {
    /// Takes the client URL of each member, and the key to overwrite. One string may hold several
    /// URLs, with commas between them.
    ///
    /// Fails on a bad URL or an empty key.
    pub fn new(urls: impl IntoIterator<Item = impl AsRef<str>>, key: &str) -> Result<Self, Error> {
        let cluster = http::nodes(urls, "login").and_then(|members| {
            if members.iter().any(|(_, base)| !base.path.is_empty()) {
                return Err(Failure::bad_url("it must be http://HOST:PORT, without a path"));
            }
            if key.is_empty() {
                return Err(Failure::permanent("the key is empty"));
            }
            Cluster::new(STORE, members)
        });
        let cluster = cluster.map_err(|failure| failure.at(STORE))?;
        let put = json!({ "key": BASE64_STANDARD.encode(key) }).to_string().into();
        let counter = Key { name: key.into(), put, login: None, cluster_id: Arc::default() };
        Ok(Self { cluster, counter, values: PhantomData }.timeout(TIMEOUT))
    }
}

impl<T> Etcd<T> {
    /// Logs in as a user who may write the key, and again whenever the token has expired.
    #[must_use]
    pub fn login(mut self, user: &str, password: &str) -> Self {
        self.counter.login = Some(json!({ "name": user, "password": password }).to_string().into());
        self.cluster.detach(None);
        self
    }
}

type Member = Node<Base, Session>;

#[derive(Default)]
struct Session {
    client: Client,
    /// Locked during a login, so that concurrent requests share one.
    token: Mutex<Option<HeaderValue>>,
}

#[derive(Clone)]
struct Key {
    name: Arc<str>,
    /// The bodies of the two requests.
    put: Bytes,
    login: Option<Bytes>,
    /// From the first reply.
    cluster_id: Arc<OnceLock<Value>>,
}

impl Key {
    async fn advance(&self, member: &Member, count: Count, _: Duration) -> Result<Block, Failure> {
        let header = &self.put(member).await?["header"];
        // The gateway writes 64-bit integers as strings.
        let revision = header["revision"].as_str().and_then(|text| text.parse::<i64>().ok());
        let revision =
            revision.ok_or_else(|| Failure::permanent("the reply holds no usable revision"))?;
        let (id, first) = (&header["cluster_id"], &self.cluster_id);
        let first = first.get_or_init(|| id.clone());
        if id != first {
            let what = format!("belongs to another cluster: its cluster_id is {id}, not {first}");
            return Err(Failure::permanent(what));
        }
        Ok(Block::starting_at(i128::from(revision) * i128::from(BLOCK.get()), count.min(BLOCK)))
    }

    async fn put(&self, member: &Member) -> Result<Value, Failure> {
        let put = |token| post(member, "/v3/kv/put", token, &self.put);
        let Some(login) = &self.login else { return read(&put(None).await?) };
        let token = member.token(login, None).await?;
        let reply = put(Some(token.clone())).await?;
        if !is_token_refused(&reply) {
            return read(&reply);
        }
        read(&put(Some(member.token(login, Some(&token)).await?)).await?)
    }
}

impl Member {
    /// The current token, or a new one if there is none but the `refused` one.
    async fn token(
        &self,
        login: &Bytes,
        refused: Option<&HeaderValue>,
    ) -> Result<HeaderValue, Failure> {
        let mut current = self.state.token.lock().await;
        current.take_if(|token| Some(&*token) == refused);
        if let Some(token) = &*current {
            return Ok(token.clone());
        }
        let reply = read(&post(self, "/v3/auth/authenticate", None, login).await?)?;
        let token = reply["token"].as_str().and_then(http::secret);
        let token = token.ok_or_else(|| Failure::permanent("the reply holds no usable token"))?;
        Ok(current.insert(token).clone())
    }
}

async fn post(
    member: &Member,
    path: &str,
    token: Option<HeaderValue>,
    body: &Bytes,
) -> Result<Response<Bytes>, Failure> {
    let mut headers = HeaderMap::from_iter(token.map(|token| (AUTHORIZATION, token)));
    // A member that knows of no leader then refuses at once.
    headers.insert("grpc-metadata-hasleader", HeaderValue::from_static("true"));
    member.state.client.post(member, path, headers, body.clone()).await
}

/// An expired token gets 401. One from before a change to users or roles gets 400 or 500,
/// depending on the version.
fn is_token_refused(reply: &Response<Bytes>) -> bool {
    let is_outdated = || {
        let body = String::from_utf8_lossy(reply.body());
        body.contains("revision") && body.contains("is old")
    };
    reply.status() == StatusCode::UNAUTHORIZED || reply.status() != StatusCode::OK && is_outdated()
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
    let is_full = detail.contains("database space exceeded");
    let mut failure = http::refusal(reply.status(), Some(detail));
    if failure.kind == Kind::Busy {
        // Any member can take the write, but a full database waits for an operator.
        failure.kind = if is_full { Kind::Permanent } else { Kind::Unavailable };
    }
    Err(failure)
}
