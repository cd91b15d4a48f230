//! The public face that all stores have.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::error::Error;
use crate::Range;

/// A store's reply to one request, which is sent when this is first polled.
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

/// Gives a store the methods and traits that all have. Its fields are `backend`, which is a
/// [`Backend`](super::backend::Backend), and `values`. The two texts tell its defaults.
macro_rules! store {
    ($Store:ident, timeout = $timeout:literal, retry_for = $retry_for:literal) => {
        const _: () = {
            use std::task::{Context, Poll};
            use std::time::Duration;

            use $crate::store::backend::{Backend, Setting};
            use $crate::store::values::{Values, number};
            use $crate::store::{Error, ResponseFuture};
            use $crate::{Count, Ordinal, Range};

            impl<T> $Store<T> {
                #[doc = concat!("Limits one attempt, connecting included. The default is ", $timeout, ".")]
                #[must_use]
                pub fn timeout(mut self, timeout: Duration) -> Self {
                    self.backend.set(Setting::Timeout(timeout));
                    self
                }

                /// Sets how long an operation retries [failures that may pass](crate::store#failures).
                #[doc = concat!("The default is ", $retry_for, ".")]
                ///
                /// Each node is tried at least once, and with zero exactly once. An attempt that has
                /// begun runs to its own timeout.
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

                /// Grants values of another type. A request fails if its values do not fit.
                #[must_use]
                pub fn values<U: Ordinal + TryFrom<i64>>(self) -> $Store<U> {
                    $Store { backend: self.backend, values: Values::new() }
                }

                /// Fails, naming the cause and the cure, unless the counter can be reached and is as
                /// safe as a client can tell. Call it at every start.
                ///
                /// It changes nothing, but on TimeLock and PD it takes one value. Each store's own
                /// documentation says what is looked at.
                pub async fn check(&self) -> Result<(), Error> {
                    self.admit()?;
                    self.backend.check().await
                }

                /// Makes the counter, at zero, if it is missing and the store needs that. Only
                /// PostgreSQL does, where it also makes the table.
                ///
                /// Call it when setting up, not at every start: it would start a lost counter from
                /// zero again, where a request would have failed.
                pub async fn create(&self) -> Result<(), Error> {
                    self.backend.create().await
                }

                /// Makes every later value greater than `value`.
                ///
                /// It never lowers the counter, so it is safe to repeat, and to call under traffic.
                /// An idle plain counter that was lower grants `value` plus one next. A value that is
                /// no `i64` is an error, and changes nothing.
                ///
                /// etcd, TimeLock and PD cannot be raised by a client. They succeed if they are high
                /// enough already, and otherwise fail with
                /// [`Unsupported`](crate::store::ErrorKind::Unsupported) and the steps to take.
                pub async fn raise_to(&self, value: T) -> Result<(), Error>
                where
                    T: Ordinal + TryFrom<i64>,
                {
                    let value = number(value).map_err(|failure| failure.at(self.backend.store()))?;
                    self.backend.raise_to(value).await
                }

                fn admit(&self) -> Result<(), Error> {
                    let admitted = self.values.admit(self.backend.is_hybrid());
                    admitted.map_err(|failure| failure.at(self.backend.store()))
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
                        store.backend.advance(count).await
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
                    self.backend.debug(&mut f);
                    f.finish_non_exhaustive()
                }
            }
        };
    };
}

pub(crate) use store;
