mod check;
mod connection;
mod reply;
mod server;
mod url;

use std::fmt;
use std::sync::{Arc, LazyLock};

use redis::{Cmd, FromRedisValue};

use self::reply::Integer;
use self::server::{Server, SharedConnection};
use self::url::Config;
use crate::store::error::{Error, ErrorKind};
use crate::store::failure::{Failure, Fault};
use crate::store::hybrid;
use crate::store::remote::{At, Counter, Remote};
use crate::store::service::store;
use crate::store::values::{Block, Values};
use crate::{Count, Timestamp};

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
/// All requests share one connection. A missing key counts from zero. `raise_to` and hybrid
/// counters need Redis 6, and the permissions `EVAL`, `GET`, `SET`, `INCRBY` and `TIME`.
///
/// # When the values are safe
///
/// A plain counter is safe only on a single primary that passes [`check`](Self::check), is never
/// replaced by a replica, and never loses the key. Where a crash or a failover can lose writes, as
/// on any managed service, use a [`hybrid`](Self::hybrid) one. Cluster is not supported, and no
/// Sentinel is asked for the primary.
///
/// # What `check` refuses
///
/// A replica, a node of a Cluster, and a key that holds no integer.
///
/// A plain counter also needs `appendonly yes` with its log written, `appendfsync always`,
/// `no-appendfsync-on-rewrite no`, no `maxmemory` with an `allkeys` policy, and no expiry. The
/// settings are read with `CONFIG GET`, which the server must allow; the rest is looked at if it
/// does. On a server that holds data, turn on `appendonly` with `CONFIG SET`. One that is merely
/// restarted with it ignores its snapshot, and counts from zero again.
pub struct Redis<T = Timestamp> {
    pub(crate) backend: Remote<Key>,
    pub(crate) values: Values<T>,
}

store!(Redis, timeout = "2 s", retry_for = "10 s", sequence = "key");

impl Redis {
    /// Takes `redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]`, the same with `rediss://` for TLS,
    /// or `unix:///PATH[?db=DATABASE&user=USER&pass=PASSWORD]`. Fails on a bad URL.
    pub fn new(url: &str, key: &str) -> Result<Self, Error> {
        let key = Key { name: key.into(), is_hybrid: false };
        let backend = Remote::new(url::parse(url).map(|server| vec![server]), Ok(key))?;
        Ok(Self { backend, values: Values::new() })
    }
}

impl<T> Redis<T> {
    /// Makes it a [hybrid counter](crate::store#hybrid-counters), which stays unique when the
    /// server loses writes. The default is a plain one.
    #[must_use]
    pub fn hybrid(mut self, hybrid: bool) -> Self {
        self.backend.counter.is_hybrid = hybrid;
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
        self.backend.cluster.change_credentials(|it| it.set_password(password));
        self
    }
}

#[derive(Clone)]
pub(crate) struct Key {
    name: Arc<str>,
    is_hybrid: bool,
}

impl Key {
    /// Sends the script's text each time. By its hash, it would take a second round trip whenever
    /// the server has forgotten it.
    async fn script<R: FromRedisValue>(
        &self,
        server: &Server<'_>,
        verb: &str,
        script: &str,
        argument: i64,
    ) -> Result<R, Failure> {
        let mut command = Cmd::new();
        command.arg("EVAL").arg(script).arg(1).arg(&*self.name).arg(argument);
        let what = || format!("cannot {verb} {:?}", self.name);
        server.query(&command, what).await.map_err(|failure| match failure.fault.kind() {
            ErrorKind::Denied if failure.spares_connection() => {
                let needs = "a script needs the permissions EVAL, GET, SET, INCRBY and TIME";
                failure.saying(format!("{}: {needs}", what()))
            }
            _ => failure,
        })
    }
}

/// Without its comments, as the server reads and hashes it for every request.
static ADVANCE: LazyLock<String> = LazyLock::new(|| {
    let lines = include_str!("advance.lua").lines().map(str::trim);
    lines.filter(|line| !line.starts_with("--")).collect::<Vec<_>>().join("\n")
});
const RAISE: &str = include_str!("raise.lua");

impl Counter for Key {
    const STORE: &'static str = "Redis";
    type Config = Config;
    type State = SharedConnection;

    fn debug(&self, f: &mut fmt::DebugStruct<'_, '_>) {
        f.field("name", &self.name).field("hybrid", &self.is_hybrid);
    }

    fn sequence(&self, name: &str) -> Result<Self, Failure> {
        Ok(Self { name: name.into(), ..*self })
    }

    fn is_hybrid(&self) -> bool {
        self.is_hybrid
    }

    fn set_hybrid(&mut self, is_hybrid: bool) {
        self.is_hybrid = is_hybrid;
    }

    async fn advance(&self, attempt: &At<Self>, count: Count) -> Result<Block, Failure> {
        let server = &Server { attempt };
        if self.is_hybrid {
            let (Integer(last), Integer(granted)) =
                self.script(server, "advance", &ADVANCE, count.get().into()).await?;
            let granted = u32::try_from(granted).ok().and_then(Count::new);
            let granted = granted.ok_or_else(|| Failure::bad_reply("granted nothing"))?;
            return Ok(Block::ending_at(last, granted));
        }
        let mut command = redis::cmd("INCRBY");
        command.arg(&*self.name).arg(count.get());
        let Integer(last) =
            server.query(&command, || format!("cannot advance {:?}", self.name)).await?;
        Ok(Block::ending_at(last, count))
    }

    async fn current(&self, attempt: &At<Self>) -> Result<i128, Failure> {
        let server = &Server { attempt };
        let missing = || format!("the key {:?} does not exist", self.name);
        let value = check::value(server, &self.name).await?;
        Ok(value.ok_or_else(|| Failure::counter(ErrorKind::NoCounter, missing()))?.into())
    }

    async fn check(&self, attempt: &At<Self>) -> Result<Option<i128>, Failure> {
        let server = &Server { attempt };
        check::role(server).await?;
        let last = match check::value(server, &self.name).await {
            Err(failure) if failure.fault == Fault::Counter(ErrorKind::Denied) => None,
            value => Some(value?.unwrap_or(0)),
        };
        if !self.is_hybrid {
            check::durability(server, &self.name).await?;
            return Ok(last.map(i128::from));
        }
        let (Integer(lead), Integer(clock)) = self.script(server, "read", &ADVANCE, 0).await?;
        if !hybrid::protects(lead) {
            let as_plain = async {
                check::durability(server, &self.name).await?;
                check::no_replicas(server).await
            };
            as_plain.await.map_err(|failure| hybrid::unprotected(lead, failure))?;
        }
        Ok(last.map(|last| last.max(clock).into()))
    }

    async fn raise_to(&self, attempt: &At<Self>, value: i64) -> Result<(), Failure> {
        let server = &Server { attempt };
        self.script(server, "raise", RAISE, value).await
    }
}
