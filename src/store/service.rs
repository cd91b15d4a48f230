//! The tower face that all stores have.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::{any, fmt};

use super::error::{Error, Failure, Kind};
use crate::{Count, Ordinal, Range};

/// A store's reply to one request, which is sent when this is first polled.
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<T>(Pin<Box<dyn Future<Output = Result<Range<T>, Error>> + Send>>);

impl<T> ResponseFuture<T> {
    pub(super) fn new(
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

/// The numbers that a store granted, wide enough that no arithmetic on its reply overflows.
pub(super) struct Block {
    first: i128,
    count: Count,
}

impl Block {
    pub(super) fn starting_at(first: impl Into<i128>, count: Count) -> Self {
        Self { first: first.into(), count }
    }

    pub(super) fn ending_at(last: i64, count: Count) -> Self {
        Self::starting_at(i128::from(last) - i128::from(count.get() - 1), count)
    }

    pub(super) fn into_range<T: Ordinal + TryFrom<i64>>(self) -> Result<Range<T>, Failure> {
        let Self { first, count } = self;
        let last = first + i128::from(count.get() - 1);
        let value = |number| T::try_from(i64::try_from(number).ok()?).ok();
        let range = value(last).and(value(first)).map(|first| Range::starting_at(first, count));
        range.and_then(Result::ok).ok_or_else(|| {
            let name = any::type_name::<T>().rsplit("::").next().unwrap_or_default();
            let what = format!("granted {first} to {last}, which is out of range for {name}");
            Failure::new(Kind::BadCounter, what)
        })
    }
}

/// Gives a store the settings and traits that all have.
///
/// The store has the fields `cluster`, `counter` and `values`. Its counter has
/// `async fn advance(&self, node, count, timeout) -> Result<Block, Failure>`, and a `name` to show.
macro_rules! store {
    ($Store:ident, timeout = $timeout:literal) => {
        impl<T> $Store<T> {
            #[doc = concat!("Limits one attempt, connecting included. The default is ", $timeout, ".")]
            #[must_use]
            pub fn timeout(mut self, timeout: std::time::Duration) -> Self {
                self.cluster.timeout = timeout;
                self
            }

            /// Sets how long a request retries [failures that may pass](crate::store#failures).
            /// The default is 10 s.
            ///
            /// Each node is tried at least once, and with zero exactly once. An attempt that has
            /// begun runs to its own timeout.
            #[must_use]
            pub fn retry_for(mut self, retry_for: std::time::Duration) -> Self {
                self.cluster.retry_for = retry_for;
                self
            }

            /// Grants values of another type. A request fails if its values do not fit.
            #[must_use]
            pub fn values<U: $crate::Ordinal + TryFrom<i64>>(self) -> $Store<U> {
                let Self { cluster, counter, .. } = self;
                $Store { cluster, counter, values: std::marker::PhantomData }
            }

            /// Sets the certificates to trust and to present, for URLs that ask for TLS. The
            /// default is [`Tls::new`](crate::store::Tls::new).
            #[cfg(feature = "tls")]
            #[must_use]
            pub fn tls(mut self, tls: $crate::store::Tls) -> Self {
                self.cluster.detach(Some(tls));
                self
            }
        }

        impl<T> tower_service::Service<$crate::Count> for $Store<T>
        where
            T: $crate::Ordinal + TryFrom<i64> + Send + 'static,
        {
            type Response = $crate::Range<T>;
            type Error = $crate::store::Error;
            type Future = $crate::store::ResponseFuture<T>;

            fn poll_ready(
                &mut self,
                _: &mut std::task::Context<'_>,
            ) -> std::task::Poll<Result<(), Self::Error>> {
                std::task::Poll::Ready(Ok(()))
            }

            fn call(&mut self, count: $crate::Count) -> Self::Future {
                let Self { cluster, counter, .. } = self.clone();
                $crate::store::ResponseFuture::new(async move {
                    let (counter, timeout) = (&counter, cluster.timeout);
                    let attempt = |node: std::sync::Arc<_>| async move {
                        counter.advance(&node, count, timeout).await?.into_range()
                    };
                    cluster.run(attempt).await
                })
            }
        }

        impl<T> Clone for $Store<T> {
            fn clone(&self) -> Self {
                Self { cluster: self.cluster.clone(), counter: self.counter.clone(), ..*self }
            }
        }

        impl<T> std::fmt::Debug for $Store<T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let mut f = f.debug_struct(stringify!($Store));
                self.cluster.debug(f.field("name", &self.counter.name))
            }
        }
    };
}

pub(super) use store;
