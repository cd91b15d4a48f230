use std::fmt;

use super::backend::{Backend, Setting};
use super::drivers::memory::{Local, Memory};
use super::error::{Error, ErrorKind};
use super::failure::Failure;
use super::remote::Remote;
use super::remote::url;
use super::service::store;
use super::values::Values;
use crate::{Count, Ordinal, Range, Timestamp};

const SCHEMES: &str = "it must start with redis://, rediss://, unix://, postgres://, \
    etcd+http(s)://, timelock+http(s):// or pd+http(s)://, or be memory:";

/// The store that a URL names.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower::BoxError> {
/// use tower::Layer;
/// use tower_coalesce::{CoalesceLayer, store};
///
/// # let url = "memory:";
/// let store = store::Any::new(url, "commits")?;
/// store.check().await?;
/// let clock = CoalesceLayer::new().close_on_regression(true).layer(store);
/// # assert_eq!(clock.fresh().await?.get(), 1);
/// # Ok(())
/// # }
/// ```
///
/// | The URL starts with | Store | Feature |
/// |---|---|---|
/// | `redis://`, `rediss://`, `valkey://`, `valkeys://`, `unix://` | `Redis` | `redis` |
/// | `postgres://`, `postgresql://` | `Postgres` | `postgres` |
/// | `etcd+http://`, `etcd+https://` | `Etcd` | `etcd` |
/// | `timelock+http://`, `timelock+https://` | `TimeLock` | `timelock` |
/// | `pd+http://`, `pd+https://` | `Pd` | `pd` |
/// | `memory:`, with nothing after it | A new [`Memory`] | `store` |
///
/// Put commas between the URLs of several nodes. For a setting that only one store has, such as
/// etcd's `login`, build that store and convert it with `From`.
pub struct Any<T = Timestamp> {
    backend: Choice,
    values: Values<T>,
}

store!(Any, timeout = "the store's", retry_for = "the store's");

impl Any {
    /// Takes the store's URL, and the name of its key, row or namespace, which PD ignores.
    ///
    /// Fails where the store's own `new` does, on an unknown scheme, and on one whose feature is off.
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
        let why = match &*scheme.to_ascii_lowercase() {
            "memory" if rest.chars().all(|c| c == '/') => {
                return Memory::new().sequence(name).map(Self::from);
            }
            "redis" | "rediss" | "valkey" | "valkeys" | "unix" | "redis+unix" | "valkey+unix" => {
                with_feature!("redis", super::Redis::new(url, name))
            }
            "postgres" | "postgresql" => with_feature!("postgres", super::Postgres::new(url, name)),
            "etcd+http" | "etcd+https" => {
                with_feature!("etcd", super::Etcd::new(nodes(url, "etcd+"), name))
            }
            "timelock+http" | "timelock+https" => {
                with_feature!("timelock", super::TimeLock::new(nodes(url, "timelock+"), name))
            }
            "pd+http" | "pd+https" => with_feature!("pd", super::Pd::new(nodes(url, "pd+"))),
            // It is not repeated: in a malformed URL, it could be a password.
            _ => SCHEMES,
        };
        Err(Failure::bad_url(why).at("store"))
    }
}

impl<T> Any<T> {
    /// Another counter, with the same settings and on the same connections.
    ///
    /// Fails on a name that the store cannot hold, and with
    /// [`Unsupported`](ErrorKind::Unsupported) on etcd and PD, which have one sequence.
    pub fn sequence(&self, name: &str) -> Result<Self, Error> {
        Ok(Self { backend: self.backend.sequence(name)?, values: self.values })
    }

    /// Makes it a [hybrid counter](crate::store#hybrid-counters), or a plain one.
    ///
    /// PD is hybrid either way. etcd and TimeLock cannot be, and fail with
    /// [`Unsupported`](ErrorKind::Unsupported).
    pub fn hybrid(mut self, hybrid: bool) -> Result<Self, Error> {
        #[allow(unreachable_patterns, reason = "with some features there is no other store")]
        match &mut self.backend {
            Choice::Memory(local) => local.is_hybrid = hybrid,
            #[cfg(feature = "postgres")]
            Choice::Postgres(remote) => remote.counter.is_hybrid = hybrid,
            #[cfg(feature = "redis")]
            Choice::Redis(remote) => remote.counter.is_hybrid = hybrid,
            other if hybrid && !other.is_hybrid() => {
                let what = "its counter cannot be hybrid; it is replicated, and loses no writes";
                return Err(Failure::counter(ErrorKind::Unsupported, what).at(other.store()));
            }
            _ => {}
        }
        Ok(self)
    }
}

/// The URLs in a list, without `prefix`.
fn nodes<'a>(urls: &'a str, prefix: &str) -> impl Iterator<Item = &'a str> {
    url::list(urls).into_iter().map(str::trim).map(|url| match url.split_at_checked(prefix.len()) {
        Some((start, rest)) if start.eq_ignore_ascii_case(prefix) => rest,
        _ => url,
    })
}

/// Makes `Choice` of the listed stores, and passes each operation on to the one that it holds.
macro_rules! choice {
    ($($feature:literal => $Store:ident($Backend:ty),)*) => {
        #[derive(Clone)]
        enum Choice {
            $(#[cfg(feature = $feature)] $Store($Backend),)*
        }

        $(
            #[cfg(feature = $feature)]
            impl<T> From<super::$Store<T>> for Any<T> {
                fn from(store: super::$Store<T>) -> Self {
                    Self { backend: Choice::$Store(store.backend), values: store.values }
                }
            }
        )*

        macro_rules! each {
            ($choice:expr, $it:ident => $operation:expr) => {
                match $choice {
                    $(#[cfg(feature = $feature)] Choice::$Store($it) => $operation,)*
                }
            };
        }

        impl Backend for Choice {
            fn store(&self) -> &'static str {
                each!(self, it => it.store())
            }

            fn set(&mut self, setting: Setting) {
                each!(self, it => it.set(setting))
            }

            fn debug(&self, f: &mut fmt::DebugStruct<'_, '_>) {
                each!(self, it => it.debug(f.field("store", &it.store())))
            }

            fn sequence(&self, name: &str) -> Result<Self, Error> {
                match self {
                    $(#[cfg(feature = $feature)] Self::$Store(it) => it.sequence(name).map(Self::$Store),)*
                }
            }

            fn is_hybrid(&self) -> bool {
                each!(self, it => it.is_hybrid())
            }

            async fn advance<T>(&self, count: Count) -> Result<Range<T>, Error>
            where
                T: Ordinal + TryFrom<i64> + Send + 'static,
            {
                each!(self, it => it.advance(count).await)
            }

            async fn check(&self) -> Result<(), Error> {
                each!(self, it => it.check().await)
            }

            async fn create(&self) -> Result<(), Error> {
                each!(self, it => it.create().await)
            }

            async fn raise_to(&self, value: i64) -> Result<(), Error> {
                each!(self, it => it.raise_to(value).await)
            }
        }
    };
}

choice! {
    "store" => Memory(Local),
    "etcd" => Etcd(Remote<super::drivers::etcd::Key>),
    "pd" => Pd(Remote<super::drivers::pd::Oracle>),
    "postgres" => Postgres(Remote<super::drivers::postgres::Row>),
    "redis" => Redis(Remote<super::drivers::redis::Key>),
    "timelock" => TimeLock(Remote<super::drivers::timelock::Namespace>),
}
