use std::marker::PhantomData;

use super::driver::Driver;
use super::drivers::adapter::Adapter;
use super::error::Error;
use super::failure::Failure;
use super::handle::Store;
use super::hybrid::Kind;
use super::remote::url;
use super::service::store;
use super::values;
use crate::Timestamp;

const SCHEMES: &str = "it must start with redis://, rediss://, redis+sentinel://, \
    redis+cluster://, unix://, postgres://, etcd+http(s)://, timelock+http(s)://, \
    pd+http(s):// or sqlite:, or be memory:";

/// A store that is chosen at run time by its URL, or built from a [`Driver`] of your own.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower::BoxError> {
/// use tower::Layer;
/// use tower_coalesce::{CoalesceLayer, store};
///
/// # let url = "memory:";
/// let store = store::Any::new(url, "commits")?;
/// let clock = CoalesceLayer::new().layer(store);
/// # assert_eq!(clock.fresh().await?.get(), 1);
/// # Ok(())
/// # }
/// ```
///
/// | The URL starts with | Store | Feature |
/// |---|---|---|
/// | `redis://`, `rediss://`, `valkey://`, `valkeys://`, `unix://` | `Redis` | `redis` |
/// | `redis+sentinel://`, `redis+cluster://`, and the same with `rediss` | `Redis` | `redis` |
/// | `postgres://`, `postgresql://`, `postgresql+DRIVER://`, `jdbc:postgresql://`, or pairs such as `host=… user=…` | `Postgres` | `postgres` |
/// | `etcd+http://`, `etcd+https://` | `Etcd` | `etcd` |
/// | `timelock+http://`, `timelock+https://` | `TimeLock` | `timelock` |
/// | `pd+http://`, `pd+https://` | `Pd` | `pd` |
/// | `sqlite:`, `sqlite://` or `sqlite3:`, and then a path | `Sqlite` | `sqlite` |
/// | `memory:`, with nothing after it | A new [`Memory`](super::Memory) | `store` |
///
/// # Parameters
///
/// | Parameter | Stores | The same as |
/// |---|---|---|
/// | `?hybrid=true` or `false` | Redis, PostgreSQL, SQLite | [`hybrid`](Self::hybrid) |
/// | `?assume_safe=true` | Every store with a server | [`assume_safe`](Self::assume_safe) |
///
/// A setter overrides the URL. Each store's `new` lists its other parameters. A parameter that only
/// tunes another client, such as `pool=5`, is ignored. Any other unknown parameter is refused,
/// because it may be a mistyped safety setting.
///
/// Quotes and spaces around a URL are ignored. Separate several servers with commas. To use a setting that only one store has, such as
/// TimeLock's `token`, build that store and convert it with `From`.
pub struct Any<T = Timestamp> {
    store: Store,
    values: PhantomData<fn() -> T>,
}

store!(@methods Any, timeout = "the store's", retry_for = "the store's", sequence = "counter");

impl Any {
    /// Creates a store from its URL and the counter's name. It does not connect yet.
    ///
    /// The name is that of a key, a row or a namespace. PD ignores it.
    ///
    /// Fails if the scheme is unknown, if the scheme's feature is not enabled, or if the store's own
    /// `new` fails.
    pub fn new(url: &str, name: &str) -> Result<Self, Error> {
        macro_rules! with_feature {
            ($feature:literal, $store:expr) => {{
                #[cfg(feature = $feature)]
                return $store.map(Self::from);
                #[cfg(not(feature = $feature))]
                concat!("its scheme needs the feature `", $feature, "` of tower-coalesce")
            }};
        }
        let url = url::unquote(url).map_err(|failure| failure.at("store"))?;
        let (scheme, rest) = url::strip_prefix(url, "jdbc:").split_once(':').unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        let why: &str = match scheme.split_once(['+', '-']).unwrap_or((&scheme, "")) {
            _ if url::starts_with_pair(url) => {
                with_feature!("postgres", super::Postgres::new(url, name))
            }
            ("memory", "") if rest.chars().all(|c| c == '/') => {
                return super::Memory::new().sequence(name).map(Self::from);
            }
            ("memory", "") => &format!("`memory:` takes no path or parameter; {SCHEMES}"),
            ("redis" | "rediss" | "valkey" | "valkeys" | "unix" | "sentinel", _) => {
                with_feature!("redis", super::Redis::new(url, name))
            }
            ("postgres" | "postgresql" | "postgis", _) => {
                with_feature!("postgres", super::Postgres::new(url, name))
            }
            ("etcd", "http" | "https") => with_feature!("etcd", super::Etcd::new([url], name)),
            ("timelock", "http" | "https") => {
                with_feature!("timelock", super::TimeLock::new([url], name))
            }
            ("pd", "http" | "https") => with_feature!("pd", super::Pd::new([url])),
            ("sqlite" | "sqlite3", "") => {
                with_feature!("sqlite", super::Sqlite::from_url(rest, name))
            }
            // SQLAlchemy and Prisma resolve these paths by rules of their own.
            ("sqlite" | "file", _) => "for an SQLite file, write sqlite:PATH",
            _ if url.is_empty() => &format!("it is empty; {SCHEMES}"),
            ("", "") => {
                &format!("it has no scheme; write an SQLite file as sqlite:PATH; {SCHEMES}")
            }
            ("http" | "https", "") => &format!("its scheme does not name the store; {SCHEMES}"),
            // The error does not quote the scheme, which in a malformed URL could be a password.
            _ => &format!("its scheme is missing or unknown; {SCHEMES}"),
        };
        Err(Failure::bad_url(why).at("store"))
    }

    /// Builds a store from your own [`Driver`].
    ///
    /// By default, each attempt has a [`timeout`](Self::timeout) of 2 s. Timeouts and
    /// [`Unavailable`](super::ErrorKind::Unavailable) errors are retried until
    /// [`retry_for`](Self::retry_for) has passed, which is 10 s by default.
    ///
    /// If the driver returns more values than were requested, the extra values are discarded.
    /// `hybrid(true)` is unsupported, and `tls` has no effect.
    pub fn from_driver<D: Driver>(driver: D) -> Self {
        Self::wrap(Store::local(values::name::<D>(), Adapter::new(driver)).only(Kind::Plain))
    }
}

impl<T> Any<T> {
    /// Chooses between a [hybrid counter](crate::store#hybrid-counters) and a plain one. By
    /// default, the counter keeps the kind that it has.
    ///
    /// PD is always hybrid. With `true`, etcd, TimeLock and a [`Driver`] fail with
    /// [`Unsupported`](super::ErrorKind::Unsupported).
    pub fn hybrid(mut self, hybrid: bool) -> Result<Self, Error> {
        self.store.set_hybrid(hybrid)?;
        Ok(self)
    }
}
