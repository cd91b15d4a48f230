//! The public methods and traits that all stores have.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::error::Error;
use crate::Range;

/// The future of a store's reply. The request is sent when the future is first polled.
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<T>(Pin<Box<dyn Future<Output = Result<Range<T>, Error>> + Send>>);

impl<T> ResponseFuture<T> {
    pub(crate) fn new(
        reply: impl Future<Output = Result<Range<T>, Error>> + Send + 'static,
    ) -> Self {
        Self(Box::pin(reply))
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

/// Gives a store the methods and traits that all stores have. Its fields must be `backend`, a
/// [`Backend`](super::backend::Backend), and `values`. The two texts document its defaults.
///
/// `sequence = "key"` adds the method `sequence`, and says what a name stands for.
macro_rules! store {
    ($Store:ident, timeout = $timeout:literal, retry_for = $retry_for:literal $(, sequence = $noun:literal)?) => {
        store!(@methods $Store, timeout = $timeout, retry_for = $retry_for $(, sequence = $noun)?);

        impl<T> From<$Store<T>> for $crate::store::Any<T> {
            fn from(store: $Store<T>) -> Self {
                Self { backend: Box::new(store.backend), values: store.values }
            }
        }
    };
    (@methods $Store:ident, timeout = $timeout:literal, retry_for = $retry_for:literal $(, sequence = $noun:literal)?) => {
        const _: () = {
            use std::task::{Context, Poll};
            use std::time::Duration;

            #[allow(unused_imports, reason = "`Any` calls it through a trait object")]
            use $crate::store::backend::Backend;
            use $crate::store::backend::Setting;
            use $crate::store::failure::Failure;
            use $crate::store::values::{self, Values};
            use $crate::store::{Error, ResponseFuture};
            use $crate::{Count, Ordinal, Range};

            impl<T> $Store<T> {
                #[doc = concat!("Sets the time limit for one attempt, including the time to connect. The default is ", $timeout, ".")]
                #[must_use]
                pub fn timeout(mut self, timeout: Duration) -> Self {
                    self.backend.set(Setting::Timeout(timeout));
                    self
                }

                /// Sets how long an operation retries [transient failures](crate::store#failures).
                #[doc = concat!("The default is ", $retry_for, ".")]
                ///
                /// Each server is tried at least once. With zero, each is tried exactly once. An
                /// attempt that has begun runs until its own timeout.
                #[must_use]
                pub fn retry_for(mut self, retry_for: Duration) -> Self {
                    self.backend.set(Setting::RetryFor(retry_for));
                    self
                }

                /// Sets the certificates to trust and to present, for URLs that ask for TLS. The
                /// default is [`Tls::new`](crate::store::Tls::new).
                #[cfg(feature = "tls")]
                #[must_use]
                pub fn tls(mut self, tls: $crate::store::Tls) -> Self {
                    self.backend.set(Setting::Tls(tls));
                    self
                }

                /// Changes the type of the values. A request fails if its values do not fit.
                #[must_use]
                pub fn values<U: Ordinal + TryFrom<i64>>(self) -> $Store<U> {
                    $Store { backend: self.backend, values: Values::new() }
                }

                $(
                    #[doc = concat!("Returns a store for another ", $noun, ", with the same settings and connections.")]
                    ///
                    /// Fails if the store cannot hold that name. etcd and PD have only one sequence,
                    /// so they fail with [`Unsupported`](crate::store::ErrorKind::Unsupported).
                    pub fn sequence(&self, name: &str) -> Result<Self, Error> {
                        let mut store = self.clone();
                        store.backend.select(name)?;
                        Ok(store)
                    }
                )?

                /// Checks that the counter can be reached, and that the server is configured to keep
                /// it. The error names the cause and the fix.
                ///
                /// It does not change the counter, except on TimeLock and PD, where it takes one
                /// value. Each store's documentation lists what it checks. At start-up, prefer
                /// [`check_above`](Self::check_above), which also detects a rewind.
                pub async fn check(&self) -> Result<(), Error> {
                    self.admit()?;
                    self.backend.check().await.map(drop)
                }

                /// Runs [`check`](Self::check), and then fails with
                /// [`Unsafe`](crate::store::ErrorKind::Unsafe) unless the next value would be greater
                /// than `value`.
                ///
                /// Call it at every start with the highest value in your data. Read that value
                /// first, because other processes may store higher values in the meantime. A process
                /// then refuses to start after the server has lost writes, before it serves a request.
                ///
                /// It takes no more values than `check`. A missing Redis key counts as zero, and a
                /// hybrid counter counts as at least its server's clock.
                pub async fn check_above(&self, value: T) -> Result<(), Error>
                where
                    T: Ordinal + TryFrom<i64>,
                {
                    self.admit()?;
                    let value = self.in_store(values::number(value))?;
                    self.in_store(values::verify_above(self.backend.check_floor().await?, value))
                }

                /// Returns the counter's value. Every later value is greater.
                ///
                /// It takes no value, except on TimeLock and PD, where it takes one. A missing key or
                /// row is [`NoCounter`](crate::store::ErrorKind::NoCounter), on Redis too.
                pub async fn current(&self) -> Result<T, Error>
                where
                    T: Ordinal + TryFrom<i64>,
                {
                    self.in_store(values::counter_value(self.backend.current().await?))
                }

                /// Creates the counter at zero, if it is missing and the store needs it to exist.
                /// PostgreSQL and SQLite do, and it also creates their table.
                ///
                /// Call it once when you set up the store, not at every start. If the counter is ever
                /// lost, requests should fail, and `create` would restart it from zero instead.
                pub async fn create(&self) -> Result<(), Error> {
                    self.backend.create().await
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
                    let value = self.in_store(values::number(value))?;
                    self.backend.raise_to(value).await
                }

                fn admit(&self) -> Result<(), Error> {
                    self.in_store(self.values.admit(self.backend.is_hybrid()))
                }

                /// Adds the store's name to a failure.
                fn in_store<R>(&self, result: Result<R, Failure>) -> Result<R, Error> {
                    result.map_err(|failure| failure.at(self.backend.store()))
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
                    let store = self.clone();
                    ResponseFuture::new(async move {
                        store.admit()?;
                        let block = store.backend.advance(count).await?;
                        store.in_store(block.into_range())
                    })
                }
            }

            impl<T> Clone for $Store<T> {
                fn clone(&self) -> Self {
                    Self { backend: self.backend.clone(), values: self.values }
                }
            }

            impl<T> std::fmt::Debug for $Store<T> {
                fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                    let mut f = f.debug_struct(stringify!($Store));
                    if stringify!($Store) == "Any" {
                        f.field("store", &self.backend.store());
                    }
                    self.backend.debug(&mut f);
                    f.finish_non_exhaustive()
                }
            }
        };
    };
}

pub(crate) use store;
