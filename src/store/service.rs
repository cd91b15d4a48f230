//! The public methods and traits that all stores have.

use std::fmt;
use std::pin::Pin;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll};

use super::error::{Error, ErrorKind};
use super::failure::Failure;
use super::handle::Store;
use super::server::Change;
use super::values;
use crate::error::Regression;
use crate::{Count, Ordinal, Range};

/// The future of a store's reply. The request is sent when the future is first polled.
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<T>(Pin<Box<dyn Future<Output = Result<Range<T>, Error>> + Send>>);

impl<T: Ordinal + TryFrom<i64> + 'static> ResponseFuture<T> {
    pub(super) fn new(store: Store, count: Count) -> Self {
        Self(Box::pin(async move {
            store.admit_value_type()?;
            // Read before the request, which may overlap with a `check_above` of a later value.
            let in_use = store.settings.in_use.load(SeqCst);
            let block = store.run(false, move |it, at| it.advance(at, count)).await?.block();
            if in_use > i64::MIN {
                let result = verify_above(block.first() - 1, in_use);
                store.in_store(result.map_err(|failure| failure.because(Regression)))?;
            }
            store.in_store(block.into_range())
        }))
    }
}

impl<T> Future for ResponseFuture<T> {
    type Output = Result<Range<T>, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(cx)
    }
}

impl<T> fmt::Debug for ResponseFuture<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

impl Store {
    /// Returns a number that every later value exceeds.
    pub(super) async fn check(&self) -> Result<i128, Error> {
        self.admit_value_type()?;
        self.run(true, |server, at| server.check(at)).await
    }

    pub(super) async fn check_above(&self, value: i64) -> Result<(), Error> {
        self.settings.in_use.fetch_max(value, SeqCst);
        self.in_store(verify_above(self.check().await?, value))
    }

    pub(super) async fn change(&self, change: Change) -> Result<(), Error> {
        self.run(true, move |server, at| server.change(at, change)).await
    }

    pub(super) fn number<T: Ordinal + TryFrom<i64>>(&self, value: T) -> Result<i64, Error> {
        self.in_store(values::number(value))
    }
}

/// Fails unless the values above `floor` are also above `in_use`.
fn verify_above(floor: i128, in_use: i64) -> Result<(), Failure> {
    if floor >= in_use.into() {
        return Ok(());
    }
    let what = format!(
        "the counter is at {floor}, but {in_use} is already in use, so values would repeat; check \
         the URL and the counter's name, or stop all clients and call `raise_to` with a value above \
         every value in use"
    );
    Err(Failure::counter(ErrorKind::Unsafe, what))
}

/// Gives a store the methods and traits that all stores have. Its fields must be `store`, a
/// [`Store`], and `values`, a `PhantomData`. The two texts document its defaults.
///
/// `sequence = "key"` adds the method `sequence`, and says what a name stands for.
macro_rules! store {
    ($Store:ident, timeout = $timeout:literal, retry_for = $retry_for:literal $(, sequence = $noun:literal)?) => {
        store!(@methods $Store, timeout = $timeout, retry_for = $retry_for $(, sequence = $noun)?);

        impl<T> From<$Store<T>> for $crate::store::Any<T> {
            fn from(store: $Store<T>) -> Self {
                Self::wrap(store.store)
            }
        }
    };
    (@methods $Store:ident, timeout = $timeout:literal, retry_for = $retry_for:literal $(, sequence = $noun:literal)?) => {
        const _: () = {
            use std::task::{Context, Poll};
            use std::time::Duration;

            use $crate::store::handle::Store;
            use $crate::store::server::Change;
            use $crate::store::{Error, ResponseFuture, values};
            use $crate::{Count, Ordinal, Range};

            impl<T> $Store<T> {
                pub(crate) fn wrap(store: Store) -> Self {
                    Self { store, values: std::marker::PhantomData }
                }

                #[doc = concat!("Sets the time limit for one attempt, including the time to connect. The default is ", $timeout, ".")]
                ///
                /// The limit restarts whenever the server answers an earlier request, so a request
                /// does not time out just because many others are ahead of it.
                #[must_use]
                pub fn timeout(mut self, timeout: Duration) -> Self {
                    self.store.settings_mut().timeout = timeout;
                    self
                }

                /// Sets how long an operation retries [transient failures](crate::store#failures).
                #[doc = concat!("The default is ", $retry_for, ".")]
                ///
                /// Each server is tried at least once. With zero, each is tried exactly once. An
                /// attempt that has begun runs until its own timeout.
                #[must_use]
                pub fn retry_for(mut self, retry_for: Duration) -> Self {
                    self.store.settings_mut().retry_for = retry_for;
                    self
                }

                /// Requires TLS, and sets the certificates to trust and to present. The default is
                /// [`Tls::new`](crate::store::Tls::new), if the URL asks for TLS.
                ///
                /// If the URL asks for plain text, as `redis://` and `http://` do, every operation
                /// fails with [`Config`](crate::store::ErrorKind::Config). This setting has no
                /// effect on a Unix socket, or on a store without a server.
                #[cfg(feature = "tls")]
                #[must_use]
                pub fn tls(mut self, tls: $crate::store::Tls) -> Self {
                    let connections = self.store.reconnect_with();
                    (connections.tls, connections.requires_tls) = (tls, true);
                    self
                }

                /// Skips the [server tests](crate::store#verification), in requests and in `check`.
                /// The default is the URL's parameter `assume_safe`, or else `false`.
                ///
                /// Use it for a server that is safe in a way that the store cannot see, such as one
                /// whose replica is never promoted. If that server does lose writes, a plain counter
                /// repeats values. It does not turn off Redis's fence, or allow a plain counter under
                /// Sentinel or Cluster.
                #[must_use]
                pub fn assume_safe(mut self, assume_safe: bool) -> Self {
                    self.store.settings_mut().assume_safe = assume_safe;
                    self
                }

                /// Changes the type of the values. A request fails if its values do not fit.
                #[must_use]
                pub fn values<U: Ordinal + TryFrom<i64>>(mut self) -> $Store<U> {
                    self.store.settings_mut().narrow_type = values::narrow_type::<U>();
                    $Store::wrap(self.store)
                }

                $(
                    #[doc = concat!("Returns a store for another ", $noun, ", with the same settings and connections.")]
                    ///
                    /// Fails if the store cannot hold that name. etcd and PD have only one sequence,
                    /// so they fail with [`Unsupported`](crate::store::ErrorKind::Unsupported).
                    pub fn sequence(&self, name: &str) -> Result<Self, Error> {
                        self.store.clone().select(name).map(Self::wrap)
                    }
                )?

                /// Fails if a request would fail. The error names the cause and the fix.
                ///
                /// Requests [verify the server](crate::store#verification) by themselves, so you need
                /// this only to find a problem before the first request. It does not change the
                /// counter, except on TimeLock and PD, where it takes one value.
                pub async fn check(&self) -> Result<(), Error> {
                    self.store.check().await.map(drop)
                }

                /// Runs [`check`](Self::check), and then fails with
                /// [`Unsafe`](crate::store::ErrorKind::Unsafe) unless the next value would be greater
                /// than `value`.
                ///
                /// Call it at start-up with the highest value in your data, to detect a restored
                /// backup or a wrong URL. Read that value first, because other processes may store
                /// higher values in the meantime.
                ///
                /// This store and its clones remember `value`, even if the check fails. A later reply
                /// at or below it is a [regression](crate::Error::is_regression).
                ///
                /// It takes no more values than `check`. A hybrid counter counts as at least its
                /// server's clock.
                pub async fn check_above(&self, value: T) -> Result<(), Error>
                where
                    T: Ordinal + TryFrom<i64>,
                {
                    self.store.check_above(self.store.number(value)?).await
                }

                /// Returns the counter's value. Every later value is greater.
                ///
                /// It takes no value, except on TimeLock and PD, where it takes one. A missing key or
                /// row is [`NoCounter`](crate::store::ErrorKind::NoCounter).
                pub async fn current(&self) -> Result<T, Error>
                where
                    T: Ordinal + TryFrom<i64>,
                {
                    let number = self.store.run(false, |server, at| server.current(at)).await?;
                    self.store.in_store(values::counter_value(number))
                }

                /// Creates the counter at zero, if it is missing. On PostgreSQL and SQLite, it also
                /// creates the table. On a Redis that can lose writes, the new counter is hybrid.
                ///
                /// Call it once when you set up the store. A program that called it at every start
                /// would restart a lost counter from zero, where requests should fail.
                pub async fn create(&self) -> Result<(), Error> {
                    self.store.change(Change::Create).await
                }

                /// Like [`raise_to`](Self::raise_to), but creates a missing counter at `value`.
                ///
                /// That is one step, so no client can take a value from the new counter before it is
                /// raised. Use it if your data already holds values, or if the counter was lost.
                pub async fn create_above(&self, value: T) -> Result<(), Error>
                where
                    T: Ordinal + TryFrom<i64>,
                {
                    self.store.change(Change::CreateAbove(self.store.number(value)?)).await
                }

                /// Makes every later value greater than `value`.
                ///
                /// It never lowers the counter, so it is safe to repeat and to call under traffic. If
                /// a plain counter was lower, its next value is `value` plus one. A value that does
                /// not fit in an `i64` is an error, and changes nothing.
                ///
                /// A client cannot raise etcd, TimeLock or PD. They succeed if they are already high
                /// enough, and otherwise fail with
                /// [`Unsupported`](crate::store::ErrorKind::Unsupported) and the steps to take.
                pub async fn raise_to(&self, value: T) -> Result<(), Error>
                where
                    T: Ordinal + TryFrom<i64>,
                {
                    self.store.change(Change::RaiseTo(self.store.number(value)?)).await
                }
            }

            impl<T> tower_service::Service<Count> for $Store<T>
            where
                T: Ordinal + TryFrom<i64> + Send + 'static,
            {
                type Response = Range<T>;
                type Error = Error;
                type Future = ResponseFuture<T>;

                fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
                    Poll::Ready(Ok(()))
                }

                fn call(&mut self, count: Count) -> Self::Future {
                    ResponseFuture::new(self.store.clone(), count)
                }
            }

            impl<T> Clone for $Store<T> {
                fn clone(&self) -> Self {
                    Self::wrap(self.store.clone())
                }
            }

            impl<T> std::fmt::Debug for $Store<T> {
                fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                    let mut f = f.debug_struct(stringify!($Store));
                    if stringify!($Store) == "Any" {
                        f.field("store", &self.store.label);
                    }
                    self.store.debug(&mut f);
                    f.finish_non_exhaustive()
                }
            }
        };
    };
}

pub(crate) use store;
