//! Runs a [`Driver`] with a timeout and retries, and turns its panics into errors.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::backend::{Backend, Reply, Setting};
use super::driver::{self, Driver};
use super::error::{Error, ErrorKind};
use super::failure::Failure;
use super::hybrid;
use super::retry::{Background, Backoff, RETRY_FOR, TIMEOUT};
use super::values::Block;
use crate::Count;
use crate::util::unwind::{Panic, contain};

pub(crate) struct Supervised<D> {
    store: &'static str,
    driver: Arc<D>,
    configure: Option<Configure<D>>,
    is_hybrid: bool,
    timeout: Duration,
    retry_for: Duration,
    background: Background,
}

/// Returns a copy of a driver with a setting applied.
type Configure<D> = fn(&D, &Setting) -> D;

impl<D: Driver> Supervised<D> {
    /// `store` is the name that error messages use.
    pub(crate) fn new(store: &'static str, driver: D) -> Self {
        Self {
            store,
            driver: Arc::new(driver),
            configure: None,
            is_hybrid: false,
            timeout: TIMEOUT,
            retry_for: RETRY_FOR,
            background: Background::new(),
        }
    }

    /// Like `new`, for a built-in driver that receives the settings through `configure`.
    ///
    /// The driver must implement [`Setting::Hybrid`] with this machine's clock.
    pub(crate) fn configurable(store: &'static str, driver: D, configure: Configure<D>) -> Self {
        Self { configure: Some(configure), ..Self::new(store, driver) }
    }

    /// Runs `operation` with a timeout and retries.
    ///
    /// Each attempt gets its own `Arc` of the driver, because the attempt may outlive its caller.
    fn run<'a, R, F>(&'a self, operation: impl Fn(Arc<D>) -> F + Send + 'a) -> Reply<'a, R>
    where
        R: Send + 'static,
        F: Future<Output = Result<R, Error>> + Send + 'static,
    {
        Box::pin(async move {
            let (started, mut backoff, mut attempts) = (Instant::now(), Backoff::new(), 0_u64);
            loop {
                attempts += 1;
                let attempt = CatchPanic(Some(Box::pin(operation(self.driver.clone()))));
                let attempt = self.background.finish_on_drop(timeout(self.timeout, attempt));
                let error = match attempt.await {
                    Ok(Ok(reply)) => return Ok(reply),
                    Ok(Err(error)) => error,
                    Err(_) => Failure::timeout("reply", self.timeout).into(),
                };
                let time_left = self.retry_for.saturating_sub(started.elapsed());
                if error.kind() != ErrorKind::Unavailable || time_left.is_zero() {
                    return Err(match attempts {
                        1 => error.at(self.store),
                        _ => error.at(format_args!("{}, attempt {attempts}", self.store)),
                    });
                }
                sleep(backoff.pause(time_left)).await;
            }
        })
    }
}

impl<D> Clone for Supervised<D> {
    fn clone(&self) -> Self {
        Self { driver: self.driver.clone(), background: self.background.clone(), ..*self }
    }
}

impl<D: Driver> Backend for Supervised<D> {
    fn store(&self) -> &'static str {
        self.store
    }

    fn boxed(&self) -> Box<dyn Backend> {
        Box::new(self.clone())
    }

    fn debug(&self, f: &mut fmt::DebugStruct<'_, '_>) {
        f.field("driver", &self.driver);
        f.field("timeout", &self.timeout).field("retry_for", &self.retry_for);
    }

    fn set(&mut self, setting: Setting) {
        if let Some(configure) = self.configure {
            self.driver = Arc::new(configure(&self.driver, &setting));
        }
        match setting {
            Setting::Timeout(timeout) => self.timeout = timeout,
            Setting::RetryFor(retry_for) => self.retry_for = retry_for,
            Setting::Hybrid(is_hybrid) => self.is_hybrid = is_hybrid && self.configure.is_some(),
            Setting::Tls(_) => {}
        }
    }

    fn select(&mut self, name: &str) -> Result<(), Error> {
        let driver = contain(|| self.driver.sequence(name)).unwrap_or_else(panicked);
        self.driver = Arc::new(driver.map_err(|error| error.at(self.store))?);
        Ok(())
    }

    fn is_hybrid(&self) -> bool {
        self.is_hybrid
    }

    fn advance(&self, count: Count) -> Reply<'_, Block> {
        self.run(move |driver| async move {
            let range = driver.advance(count).await?;
            Ok(Block::starting_at(range.first(), range.count().min(count)))
        })
    }

    fn current(&self) -> Reply<'_, i128> {
        self.run(|driver| async move { Ok(driver.current().await?.into()) })
    }

    fn check(&self) -> Reply<'_, Option<i128>> {
        let is_hybrid = self.is_hybrid;
        self.run(move |driver| async move {
            let mut floor = driver::check(&*driver).await?;
            if is_hybrid {
                floor = Some(driver.current().await?.max(hybrid::local_floor()));
            }
            Ok(floor.map(i128::from))
        })
    }

    fn create(&self) -> Reply<'_, ()> {
        self.run(|driver| async move { driver.create().await })
    }

    fn raise_to(&self, value: i64) -> Reply<'_, ()> {
        self.run(move |driver| async move { driver.raise_to(value).await })
    }
}

/// Turns a panic in a driver's future into an error, and ignores a panic while it is dropped.
struct CatchPanic<F>(Option<Pin<Box<F>>>);

impl<R, F: Future<Output = Result<R, Error>>> Future for CatchPanic<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let Some(future) = &mut self.0 else { return Poll::Pending };
        contain(|| future.as_mut().poll(cx)).unwrap_or_else(|panic| Poll::Ready(panicked(panic)))
    }
}

impl<F> Drop for CatchPanic<F> {
    fn drop(&mut self) {
        _ = contain(|| drop(self.0.take()));
    }
}

fn panicked<R>(panic: Panic) -> Result<R, Error> {
    Err(Failure::counter(ErrorKind::Other, "the driver panicked").because(panic).into())
}
