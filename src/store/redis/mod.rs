mod connection;
mod url;

use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use self::connection::{Server, Slot};
use self::url::Config;
use super::cluster::Cluster;
use super::error::{Error, Failure, Kind};
use super::service::{Block, store};
use crate::{Count, Timestamp};

const STORE: &str = "Redis";

/// A counter in Redis or Valkey, advanced with `INCRBY`.
///
/// ```no_run
/// # async fn example() -> Result<(), tower_coalesce::store::Error> {
/// use tower::Layer;
/// use tower_coalesce::{CoalesceLayer, store::Redis};
///
/// let redis = Redis::new("redis://:secret@cache.example/3", "timestamps")?;
/// redis.check().await?;
/// let clock = CoalesceLayer::new().close_on_regression(true).layer(redis);
/// # Ok(())
/// # }
/// ```
///
/// All requests share one connection. A missing key counts from zero.
///
/// # When the values are safe
///
/// Only on a single primary that passes [`check`](Self::check), is never replaced by a replica, and
/// never loses the key. Otherwise a crash or a failover rewinds the counter, and values repeat.
/// Sentinel and Cluster fail over to replicas that may lag, so they are not supported.
pub struct Redis<T = Timestamp> {
    cluster: Cluster<Config, Slot>,
    counter: Key,
    values: PhantomData<fn() -> T>,
}

store!(Redis, timeout = "2 s");

impl Redis {
    /// Takes `redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]`, the same with `rediss://` for TLS,
    /// or `unix:///PATH[?db=DATABASE&user=USER&pass=PASSWORD]`. Fails on a bad URL.
    pub fn new(url: &str, key: &str) -> Result<Self, Error> {
        let cluster = url::parse(url).and_then(|server| Cluster::new(STORE, vec![server]));
        let cluster = cluster.map_err(|failure| failure.at(STORE))?;
        Ok(Self { cluster, counter: Key { name: key.into() }, values: PhantomData })
    }
}

impl<T> Redis<T> {
    /// Another key, with the same settings and on the same connection.
    pub fn sequence(&self, key: &str) -> Result<Self, Error> {
        Ok(Self { counter: Key { name: key.into() }, ..self.clone() })
    }

    /// Fails, naming the setting, unless the server keeps the counter through a crash.
    ///
    /// That takes `appendonly yes`, `appendfsync always`, `no-appendfsync-on-rewrite no`, and no
    /// `maxmemory` with an `allkeys` policy. This reads them with `CONFIG GET`, and fails too if the
    /// server forbids that. It cannot tell whether a replica may be promoted.
    ///
    /// On a server that holds data, turn on `appendonly` with `CONFIG SET`. One that is merely
    /// restarted with it ignores its snapshot, and counts from zero again.
    pub async fn check(&self) -> Result<(), Error> {
        self.cluster.run(|server| async move { check(&server).await }).await
    }
}

#[derive(Clone)]
struct Key {
    name: Arc<str>,
}

impl Key {
    async fn advance(&self, server: &Server, count: Count, _: Duration) -> Result<Block, Failure> {
        let mut command = redis::cmd("INCRBY");
        command.arg(&*self.name).arg(count.get());
        // Read as signed: the client would wrap a negative reply into a `u64`.
        let last: i64 =
            server.query(&command, || format!("cannot advance {:?}", self.name)).await?;
        Ok(Block::ending_at(last, count))
    }
}

async fn check(server: &Server) -> Result<(), Failure> {
    let unsafe_setting = |what| Err(Failure::new(Kind::BadCounter, what));
    for (name, safe, advice) in [
        ("appendonly", "yes", "; change it with CONFIG SET, since a restart would lose the data"),
        ("appendfsync", "always", ""),
        ("no-appendfsync-on-rewrite", "no", ""),
    ] {
        let value = setting(server, name).await?;
        if value != safe {
            return unsafe_setting(format!("{name} is {value:?}, and must be {safe:?}{advice}"));
        }
    }
    let policy = setting(server, "maxmemory-policy").await?;
    if policy.starts_with("allkeys") && setting(server, "maxmemory").await? != "0" {
        return unsafe_setting(format!("maxmemory-policy is {policy:?}, which can evict the key"));
    }
    Ok(())
}

async fn setting(server: &Server, name: &str) -> Result<String, Failure> {
    let what = || format!("cannot read the setting {name}");
    let mut command = redis::cmd("CONFIG");
    let mut found: HashMap<String, String> =
        server.query(command.arg("GET").arg(name), what).await?;
    found.remove(name).ok_or_else(|| Failure::new(Kind::BadCounter, what()))
}
