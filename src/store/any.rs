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
/// | `postgres://`, `postgresql://`, or pairs such as `host=… user=…` | `Postgres` | `postgres` |
/// | `etcd+http://`, `etcd+https://` | `Etcd` | `etcd` |
/// | `timelock+http://`, `timelock+https://` | `TimeLock` | `timelock` |
/// | `pd+http://`, `pd+https://` | `Pd` | `pd` |
/// | `sqlite:` or `sqlite://`, and then a path | `Sqlite` | `sqlite` |
/// | `memory:`, with nothing after it | A new [`Memory`](super::Memory) | `store` |
///
/// Separate several servers with commas. To use a setting that only one store has, such as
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
        let (scheme, rest) = url.trim().split_once(':').unwrap_or_default();
        let has_pairs = url::starts_with_pair(url.trim());
        let why = match &*scheme.to_ascii_lowercase() {
            _ if has_pairs => with_feature!("postgres", super::Postgres::new(url, name)),
            "memory" if rest.chars().all(|c| c == '/') => {
                return super::Memory::new().sequence(name).map(Self::from);
            }
            "redis" | "rediss" | "valkey" | "valkeys" | "unix" | "redis+unix" | "valkey+unix"
            | "redis+sentinel" | "rediss+sentinel" | "redis+cluster" | "rediss+cluster" => {
                with_feature!("redis", super::Redis::new(url, name))
            }
            "postgres" | "postgresql" => with_feature!("postgres", super::Postgres::new(url, name)),
            "etcd+http" | "etcd+https" => {
                with_feature!("etcd", super::Etcd::new(servers(url, "etcd+"), name))
            }
            "timelock+http" | "timelock+https" => {
                with_feature!("timelock", super::TimeLock::new(servers(url, "timelock+"), name))
            }
            "pd+http" | "pd+https" => with_feature!("pd", super::Pd::new(servers(url, "pd+"))),
            "sqlite" => with_feature!("sqlite", super::Sqlite::from_url(rest, name)),
            // The error does not quote the scheme, which in a malformed URL could be a password.
            _ => SCHEMES,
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

/// Splits a list of URLs, and removes `prefix` from each.
fn servers<'a>(urls: &'a str, prefix: &str) -> impl Iterator<Item = &'a str> {
    url::list(urls).into_iter().map(str::trim).map(|url| match url.split_at_checked(prefix.len()) {
        Some((start, rest)) if start.eq_ignore_ascii_case(prefix) => rest,
        _ => url,
    })
}
