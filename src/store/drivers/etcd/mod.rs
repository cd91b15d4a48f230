mod gateway;
mod url;

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::body::Bytes;
use serde_json::{Value, json};

use self::gateway::{Member, Session};
use self::url::{Login, parse};
use crate::store::backend::verify_raised;
use crate::store::error::{Error, ErrorKind};
use crate::store::failure::{Failure, Fault};
use crate::store::remote::failover::Cluster;
use crate::store::remote::http::Base;
use crate::store::remote::{Counter, Remote};
use crate::store::service::store;
use crate::store::values::{Block, Values};
use crate::{Count, Timestamp};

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
///
/// # What `check` refuses
///
/// A user who may not write the key; and among the listed members that answer, one of another
/// cluster or of an older version.
pub struct Etcd<T = Timestamp> {
    pub(crate) backend: Remote<Key>,
    pub(crate) values: Values<T>,
}

store!(Etcd, timeout = "1.5 s", retry_for = "10 s");

impl Etcd {
    /// Takes the client URL of each member, and the key to overwrite. One string may hold several
    /// URLs, with commas between them.
    ///
    /// `http://USER:PASSWORD@HOST:PORT` has the same effect as [`login`](Self::login). The login
    /// applies to all members, so it is enough to write it in one URL.
    ///
    /// Fails on a bad URL or an empty key.
    pub fn new(urls: impl IntoIterator<Item = impl AsRef<str>>, key: &str) -> Result<Self, Error> {
        let (members, login) = parse(urls).map_err(|failure| failure.at(Key::STORE))?;
        let backend = Remote::new(Ok(members), Key::new(key))?;
        let store = Self { backend, values: Values::new() }.timeout(TIMEOUT);
        Ok(match login {
            Some(Login { user, password }) => store.login(&user, &password),
            None => store,
        })
    }
}

impl<T> Etcd<T> {
    /// Logs in as a user who may write the key, and again whenever the token has expired. While the
    /// cluster has authentication off, requests go without.
    #[must_use]
    pub fn login(mut self, user: &str, password: &str) -> Self {
        let login = json!({ "name": user, "password": password });
        self.backend.counter.login = Some(login.to_string().into());
        self.backend.cluster.change_credentials(|_| {});
        self
    }
}

#[derive(Clone)]
pub(crate) struct Key {
    name: Arc<str>,
    /// The bodies of the two usual requests.
    put: Bytes,
    login: Option<Bytes>,
    /// From the first reply.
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
    async fn call(&self, member: &Member, path: &str, body: &Bytes) -> Result<i128, Failure> {
        let header = &member.call(path, body, self.login.as_ref()).await?["header"];
        // The gateway writes 64-bit integers as strings.
        let revision = header["revision"].as_str().and_then(|text| text.parse::<i64>().ok());
        let revision =
            revision.ok_or_else(|| Failure::bad_reply("the reply holds no usable revision"))?;
        let (id, first) = (&header["cluster_id"], &self.cluster_id);
        let first = first.get_or_init(|| id.clone());
        if id != first {
            let what = format!(
                "belongs to another cluster: its cluster_id is {id}, not {first}; list the members \
                 of one"
            );
            return Err(Failure::new(Fault::Permanent(ErrorKind::Unsafe), what));
        }
        Ok(i128::from(revision) * i128::from(BLOCK.get()))
    }

    async fn check_member(self, member: Member) -> Result<(), Failure> {
        self.current(&member).await?;
        let version = member.version().await?;
        let numbers: Vec<u32> = version.split(['.', '-']).map_while(|n| n.parse().ok()).collect();
        let (fault, why) = match numbers[..] {
            [..3, _, _] | [3, ..4, _] | [3, 4, ..32] | [3, 5, ..14] => (
                Fault::Permanent(ErrorKind::Unsafe),
                "in which a crash can lower the revision; run 3.4.32, 3.5.14 or later",
            ),
            [_, _, _] => return Ok(()),
            _ => (Fault::Permanent(ErrorKind::Other), "which cannot be read"),
        };
        Err(Failure::new(fault, format!("it has the version {version:?}, {why}")))
    }
}

impl Counter for Key {
    const STORE: &'static str = "etcd";
    type Config = Base;
    type State = Session;

    fn debug(&self, f: &mut fmt::DebugStruct<'_, '_>) {
        f.field("name", &self.name);
    }

    async fn advance(&self, member: &Member, count: Count) -> Result<Block, Failure> {
        let first = self.call(member, "/v3/kv/put", &self.put).await?;
        Ok(Block::starting_at(first, count.min(BLOCK)))
    }

    /// A transaction whose put is in the branch
    /// that is not taken needs a quorum and the permission, as a request does, but writes nothing.
    async fn current(&self, member: &Member) -> Result<i128, Failure> {
        let put = json!({ "key": BASE64_STANDARD.encode(&*self.name) });
        let body = json!({ "failure": [{ "requestPut": put }] }).to_string().into();
        Ok(self.call(member, "/v3/kv/txn", &body).await? + i128::from(BLOCK.get() - 1))
    }

    async fn check_nodes(&self, cluster: &Cluster<Base, Session>) -> Result<(), Error> {
        cluster.survey(|member| self.clone().check_member(member)).await
    }

    async fn raise_to(&self, member: &Member, value: i64) -> Result<(), Failure> {
        let last = self.current(member).await?;
        let bump = (i128::from(value) - last) / i128::from(BLOCK.get()) + 1;
        let steps = format!(
            "stop the cluster, and restore a new snapshot of it with `etcdutl snapshot restore \
             --bump-revision {bump} --mark-compacted`"
        );
        verify_raised(last, value, &steps)
    }
}
