mod gateway;
mod url;

use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use self::gateway::Gateway;
use self::url::{Login, parse};
use crate::store::error::{Error, ErrorKind};
use crate::store::failover::Attempt;
use crate::store::failure::{Failure, Fault};
use crate::store::handle::Store;
use crate::store::hybrid::Kind;
use crate::store::remote::http::Client;
use crate::store::server::{Change, Reply, Server, only_one_sequence, verify_raised};
use crate::store::service::store;
use crate::store::values::Block;
use crate::store::verdict::{Grant, Verdict};
use crate::{Count, Timestamp};

const STORE: &str = "etcd";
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
/// let clock = CoalesceLayer::new().layer(etcd);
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
/// The values are safe as long as the revision never decreases. The store
/// [refuses](crate::store#verification) a URL whose servers belong to different clusters, and a
/// server older than etcd 3.4.32 or 3.5.14, in which a crash can lower the revision.
///
/// A client cannot see that a snapshot was restored. Restore one only with `--bump-revision` and
/// `--mark-compacted`.
pub struct Etcd<T = Timestamp> {
    store: Store,
    values: PhantomData<fn() -> T>,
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
        let (hosts, login) = parse(urls).map_err(|failure| failure.at(STORE))?;
        if key.is_empty() {
            return Err(Failure::config("the key is empty").at(STORE));
        }
        let cluster_id = Arc::<OnceLock<_>>::default();
        let open = move |address, base: &_, _: &Arc<()>| Member {
            gateway: Gateway::new(Client::new(address, base)),
            cluster_id: cluster_id.clone(),
        };
        let mut store = Store::remote(STORE, hosts, |it| it.options, open)?.only(Kind::Plain);
        store.settings_mut().name = key.into();
        let store = Self::wrap(store).timeout(TIMEOUT);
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
        self.store.reconnect_with().login = Some(login.to_string().into());
        self
    }
}

/// One server of the cluster.
struct Member {
    gateway: Gateway,
    /// The cluster ID in the store's first reply. Every later reply must have the same ID.
    cluster_id: Arc<OnceLock<Value>>,
}

impl Member {
    /// Makes a request, and returns the first value of the revision in its reply.
    async fn call(&self, at: &Attempt, path: &str, body: Value) -> Result<i128, Failure> {
        let header = &self.gateway.call(at, path, body.to_string().into()).await?["header"];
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
}

impl Server for Member {
    fn advance<'a>(&'a self, at: &'a Attempt, count: Count) -> Reply<'a, Grant> {
        Box::pin(async move {
            let permit = at.permit().await?;
            let first = self.call(at, "/v3/kv/put", put(at)).await?;
            permit.grant(Kind::Plain, Block::starting_at(first, count.min(BLOCK)))
        })
    }

    /// Reads the revision with a transaction whose put is in the branch that is never taken. Like a
    /// real put, the transaction needs a quorum and write permission, but it writes nothing.
    fn current<'a>(&'a self, at: &'a Attempt) -> Reply<'a, i128> {
        let body = json!({ "failure": [{ "requestPut": put(at) }] });
        Box::pin(async {
            Ok(self.call(at, "/v3/kv/txn", body).await? + i128::from(BLOCK.get() - 1))
        })
    }

    fn check<'a>(&'a self, at: &'a Attempt) -> Reply<'a, i128> {
        Box::pin(async {
            let last = self.current(at).await?;
            at.permit().await.map(|_| last)
        })
    }

    fn change<'a>(&'a self, at: &'a Attempt, change: Change) -> Reply<'a, ()> {
        Box::pin(async move {
            let Some(value) = change.value() else { return Ok(()) };
            let last = self.current(at).await?;
            let bump = (i128::from(value) - last) / i128::from(BLOCK.get()) + 1;
            let steps = format!(
                "stop the cluster, and restore a new snapshot of it with `etcdutl snapshot restore \
                 --bump-revision {bump} --mark-compacted`"
            );
            verify_raised(last, value, &steps)
        })
    }

    fn verify<'a>(&'a self, at: &'a Attempt) -> Reply<'a, Verdict> {
        Box::pin(async {
            // This compares the cluster ID.
            self.current(at).await?;
            let version = match self.gateway.version(at).await {
                // A proxy may withhold it.
                Err(failure) if !failure.is_transient() => String::new(),
                version => version?,
            };
            verify_version(&version).map(|()| Verdict::default())
        })
    }

    fn select(&self, _: &str) -> Result<Option<Arc<dyn Server>>, Failure> {
        only_one_sequence()
    }
}

fn put(at: &Attempt) -> Value {
    json!({ "key": BASE64_STANDARD.encode(&*at.name) })
}

fn verify_version(version: &str) -> Result<(), Failure> {
    let numbers: Vec<u32> = version.split(['.', '-']).map_while(|n| n.parse().ok()).collect();
    let why = match numbers[..] {
        [..3, _, _] | [3, ..4, _] | [3, 4, ..32] | [3, 5, ..14] => {
            "in which a crash can lower the revision"
        }
        [_, _, _] => return Ok(()),
        _ => "which cannot be read as a version number",
    };
    let what = format!("it runs version {version:?}, {why}; run 3.4.32, 3.5.14 or later");
    Err(Failure::new(Fault::Permanent(ErrorKind::Unsafe), what))
}
