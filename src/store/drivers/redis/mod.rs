//! The Redis store.

// Each module imports only from those below it.
mod operations;

mod script;

mod session;

mod routes;
mod verify;

mod fence;

mod cluster;
mod sentinel;

mod link;

mod connection;

mod batch;

mod reply;

mod role;

mod url;

use std::marker::PhantomData;

use self::session::Listed;
use crate::Timestamp;
use crate::store::error::Error;
use crate::store::handle::Store;
use crate::store::service::store;

const STORE: &str = "Redis";

/// A counter in one key of Redis or Valkey.
///
/// ```
/// use tower::Layer;
/// use tower_coalesce::{CoalesceLayer, store::Redis};
///
/// let redis = Redis::new("redis://:secret@cache.example/3", "timestamps")?;
/// let clock = CoalesceLayer::new().layer(redis);
/// # Ok::<_, tower_coalesce::store::Error>(())
/// ```
///
/// On a server that can lose writes, such as a stock or managed Redis, Sentinel or Cluster, a missing
/// key starts as a [hybrid counter](crate::store#hybrid-counters). On a server that logs every write
/// and has no replica, call [`create`](Self::create) once, and the counter is plain.
///
/// All sequences share one connection to each server. `docs/redis.md` is the full manual, and lists
/// the permissions that each set-up needs.
pub struct Redis<T = Timestamp> {
    store: Store,
    values: PhantomData<fn() -> T>,
}

store!(Redis, timeout = "2 s", retry_for = "10 s", sequence = "key");

impl Redis {
    /// Creates a store for the counter in `key`. Fails if the URL has none of these forms:
    ///
    /// ```text
    /// redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]
    /// redis+sentinel://[[USER]:PASSWORD@]HOST[:26379][,HOST…]/SERVICE[/DATABASE]
    /// redis+cluster://[[USER]:PASSWORD@]HOST[:PORT][,HOST…]
    /// unix:///PATH[?db=DATABASE&user=USER&pass=PASSWORD]
    /// ```
    ///
    /// For TLS, write `rediss` in place of `redis`. Every form takes the parameter
    /// [`wait_for_replicas`](Self::wait_for_replicas). In a Sentinel URL, the login is for the data
    /// servers, and the parameters `sentinel_username` and `sentinel_password` are for the Sentinels.
    pub fn new(url: &str, key: &str) -> Result<Self, Error> {
        let hosts = url::parse(url).map_err(|failure| failure.at(STORE))?;
        Store::remote(STORE, hosts, |it| it.options, Listed::new)?.select(key).map(Self::wrap)
    }
}

impl<T> Redis<T> {
    /// Chooses between a [hybrid counter](crate::store#hybrid-counters) and a plain one. The default
    /// is the URL's parameter `hybrid`, or else the kind that the counter has.
    #[must_use]
    pub fn hybrid(mut self, hybrid: bool) -> Self {
        self.store.settings_mut().hybrid = Some(hybrid);
        self
    }

    /// Sets the least number of replicas that must receive a write before its values are used. The
    /// default is the URL's parameter `wait_for_replicas`.
    ///
    /// After a failover, the old primary can keep accepting writes for some seconds. Waiting for
    /// replicas is a *fence* that stops two primaries from both granting values.
    ///
    /// Under Sentinel and Cluster, the fence is on by default and waits for all live replicas, so you
    /// need not set this. Zero turns the fence off, and a failover can then repeat values.
    ///
    /// With a `redis://` URL, the fence is off by default. To turn it on, choose the number that makes
    /// a majority with the primary: 1 for one or two replicas, and 2 for three or four.
    ///
    /// While too few replicas answer, requests fail with
    /// [`Unavailable`](crate::store::ErrorKind::Unavailable).
    #[must_use]
    pub fn wait_for_replicas(mut self, replicas: u32) -> Self {
        self.store.reconnect_with().wait_for_replicas = Some(replicas);
        self
    }

    /// Asks `password` for the password of each new connection, so that it can rotate. To name a
    /// user, write `redis://USER:@HOST`.
    ///
    /// The wait counts against the timeout for connecting, and an error is retried.
    #[must_use]
    pub fn password_with<F, E>(mut self, password: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.store.reconnect_with().set_password(password);
        self
    }
}
