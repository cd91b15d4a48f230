mod gateway;
mod url;

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::body::Bytes;
use serde_json::{Value, json};

use self::gateway::{Gateway, Session};
use self::url::{Login, parse};
use crate::store::backend::verify_raised;
use crate::store::error::{Error, ErrorKind};
use crate::store::failover::ServerList;
use crate::store::failure::{Failure, Fault};
use crate::store::remote::http::Base;
use crate::store::remote::{Counter, Remote};
use crate::store::service::store;
use crate::store::values::{Block, Values};
use crate::{Count, Timestamp};

/// The number of values for each revision. Never change it: all clients of a cluster must agree.
const BLOCK: Count = Count::new(10_000).unwrap();
/// Shorter than for other stores. A write that was forwarded to a dead leader hangs for much longer
/// than the election takes, so it is better to retry early.
const TIMEOUT: Duration = Duration::from_millis(1500);

/// A store that derives its values from the revision of an etcd cluster.
///
/// ```
/// use tower::Layer;
/// use tower_coalesce::{CoalesceLayer, store::Etcd};
///
/// let servers = ["http://a.example:2379", "http://b.example:2379", "http://c.example:2379"];
/// let etcd = Etcd::new(servers, "timestamps")?.login("clock", "secret");
/// let clock = CoalesceLayer::new().close_on_regression(true).layer(etcd);
/// # Ok::<_, tower_coalesce::store::Error>(())
/// ```
///
/// Each request overwrites the key, and so gets a new revision. The request then takes up to 10,000
/// values, starting at `revision * 10_000`. Clients therefore never contend, but values are sparse.
/// All keys of a cluster share one sequence.
///
/// Turn on auto-compaction. Otherwise the old revisions fill up the cluster's storage.
///
/// # When the values are safe
///
/// The values are safe as long as the revision never decreases:
///
/// - Run etcd 3.4.32, 3.5.14 or later.
/// - Restore a snapshot only with `--bump-revision` and `--mark-compacted`.
/// - List the servers of one cluster only. The store remembers which cluster replied first, and
///   refuses replies from any other cluster.
///
/// # What `check` refuses
///
/// - A user who may not write the key.
/// - A listed server that belongs to a different cluster.
/// - A listed server that runs an older version of etcd than those above.
///
/// `check` skips a server that does not answer, as long as another server does.
pub struct Etcd<T = Timestamp> {
    pub(crate) backend: Remote<Key>,
    pub(crate) values: Values<T>,
}

store!(Etcd, timeout = "1.5 s", retry_for = "10 s");

impl Etcd {
    /// Creates a store from the client URL of each server, and the key to overwrite. It does not
    /// connect yet. One string may hold several URLs, separated by commas.
    ///
    /// `http://USER:PASSWORD@HOST:PORT` has the same effect as [`login`](Self::login). The login
    /// applies to all servers, so it is enough to write it in one URL.
    ///
    /// Fails on a bad URL or an empty key.
    pub fn new(urls: impl IntoIterator<Item = impl AsRef<str>>, key: &str) -> Result<Self, Error> {
        let (servers, login) = parse(urls).map_err(|failure| failure.at(Key::STORE))?;
        let backend = Remote::new(Ok(servers), Key::new(key))?;
        let store = Self { backend, values: Values::new() }.timeout(TIMEOUT);
        Ok(match login {
            Some(Login { user, password }) => store.login(&user, &password),
            None => store,
        })
    }
}

impl<T> Etcd<T> {
    /// Sets the user and the password. The user needs permission to write the key.
    ///
    /// The store logs in on first use, and again whenever its token expires. While authentication
    /// is disabled in the cluster, requests are sent without a token.
    #[must_use]
    pub fn login(mut self, user: &str, password: &str) -> Self {
        let login = json!({ "name": user, "password": password });
        self.backend.counter.login = Some(login.to_string().into());
        self.backend.servers.change_credentials(|_| {});
        self
    }
}

#[derive(Clone)]
pub(crate) struct Key {
    name: Arc<str>,
    /// The JSON body of a put.
    put: Bytes,
    /// The JSON body of a login.
    login: Option<Bytes>,
    /// The cluster ID in the first reply. Every later reply must have the same ID.
    cluster_id: Arc<OnceLock<Value>>,
}

impl Key {
    fn new(name: &str) -> Result<Self, Failure> {
        if name.is_empty() {
            return Err(Failure::config("the key is empty"));
        }
        let put = json!({ "key": BASE64_STANDARD.encode(name) }).to_string().into();
        Ok(Self { name: name.into(), put, login: None, cluster_id: Arc::default() })
    }

    /// Makes a request, and returns the first value of the revision in its reply.
    async fn call(&self, server: &Gateway, path: &str, body: &Bytes) -> Result<i128, Failure> {
        let header = &server.call(path, body, self.login.as_ref()).await?["header"];
        // The gateway writes 64-bit integers as strings.
        let revision = header["revision"].as_str().and_then(|text| text.parse::<i64>().ok());
        let revision =
            revision.ok_or_else(|| Failure::bad_reply("the reply holds no usable revision"))?;
        let (id, first) = (&header["cluster_id"], &self.cluster_id);
        let first = first.get_or_init(|| id.clone());
        if id != first {
            let what = format!(
                "belongs to another cluster: its cluster_id is {id}, not {first}; list the servers \
                 of one cluster only"
            );
            return Err(Failure::new(Fault::Permanent(ErrorKind::Unsafe), what));
        }
        Ok(i128::from(revision) * i128::from(BLOCK.get()))
    }

    async fn check_server(self, server: Gateway) -> Result<(), Failure> {
        self.current(&server).await?;
        let version = server.version().await?;
        let numbers: Vec<u32> = version.split(['.', '-']).map_while(|n| n.parse().ok()).collect();
        let (fault, why) = match numbers[..] {
            [..3, _, _] | [3, ..4, _] | [3, 4, ..32] | [3, 5, ..14] => (
                Fault::Permanent(ErrorKind::Unsafe),
                "in which a crash can lower the revision; run 3.4.32, 3.5.14 or later",
            ),
            [_, _, _] => return Ok(()),
            _ => (Fault::Permanent(ErrorKind::Other), "which cannot be read as a version number"),
        };
        Err(Failure::new(fault, format!("it runs version {version:?}, {why}")))
    }
}

impl Counter for Key {
    const STORE: &'static str = "etcd";
    type Config = Base;
    type State = Session;

    fn debug(&self, f: &mut fmt::DebugStruct<'_, '_>) {
        f.field("name", &self.name);
    }

    async fn advance(&self, server: &Gateway, count: Count) -> Result<Block, Failure> {
        let first = self.call(server, "/v3/kv/put", &self.put).await?;
        Ok(Block::starting_at(first, count.min(BLOCK)))
    }

    /// Reads the revision with a transaction whose put is in the branch that is never taken. Like a
    /// real put, the transaction needs a quorum and write permission, but it writes nothing.
    async fn current(&self, server: &Gateway) -> Result<i128, Failure> {
        let put = json!({ "key": BASE64_STANDARD.encode(&*self.name) });
        let body = json!({ "failure": [{ "requestPut": put }] }).to_string().into();
        Ok(self.call(server, "/v3/kv/txn", &body).await? + i128::from(BLOCK.get() - 1))
    }

    async fn check_each_server(&self, servers: &ServerList<Base, Session>) -> Result<(), Error> {
        servers.run_on_each(|server| self.clone().check_server(server)).await
    }

    async fn raise_to(&self, server: &Gateway, value: i64) -> Result<(), Failure> {
        let last = self.current(server).await?;
        let bump = (i128::from(value) - last) / i128::from(BLOCK.get()) + 1;
        let steps = format!(
            "stop the cluster, and restore a new snapshot of it with `etcdutl snapshot restore \
             --bump-revision {bump} --mark-compacted`"
        );
        verify_raised(last, value, &steps)
    }
}
