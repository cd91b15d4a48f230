//! Presents a user's [`Driver`] as a store's only server.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::Count;
use crate::store::driver::Driver;
use crate::store::error::ErrorKind;
use crate::store::failover::Attempt;
use crate::store::failure::{CatchPanic, Failure, Fault};
use crate::store::hybrid::Kind;
use crate::store::server::{Change, Reply, Server};
use crate::store::values::Block;
use crate::store::verdict::{Grant, Verdict};
use crate::util::unwind::contain;

pub(crate) struct Adapter<D> {
    driver: D,
    /// Whether a request has just succeeded, although the check before it had no result.
    is_up: AtomicBool,
}

impl<D> Adapter<D> {
    pub(crate) fn new(driver: D) -> Self {
        Self { driver, is_up: false.into() }
    }
}

impl<D: Driver> Server for Adapter<D> {
    /// Only `Unsafe` from the driver's `check` stops a request. Any other error may mean that the
    /// server was down and is untested, so the check is repeated once the server has answered.
    fn advance<'a>(&'a self, at: &'a Attempt, count: Count) -> Reply<'a, Grant> {
        Box::pin(async move {
            let permit = match at.permit().await {
                Err(it)
                    if matches!(it.fault, Fault::Stale | Fault::OldVerdict) || is_unsafe(&it) =>
                {
                    return Err(it);
                }
                permit => permit.ok(),
            };
            let range = self.driver.advance(count).await?;
            let block = Block::starting_at(range.first(), range.count().min(count));
            let permit = match permit {
                Some(permit) => permit,
                None => {
                    self.is_up.store(true, Relaxed);
                    let permit = at.permit().await;
                    self.is_up.store(false, Relaxed);
                    permit.map_err(repeat_unless_unsafe)?
                }
            };
            permit.grant(Kind::Plain, block)
        })
    }

    fn current<'a>(&'a self, _: &'a Attempt) -> Reply<'a, i128> {
        Box::pin(async { Ok(self.driver.current().await?.into()) })
    }

    fn check<'a>(&'a self, at: &'a Attempt) -> Reply<'a, i128> {
        Box::pin(async {
            at.permit().await?;
            self.current(at).await
        })
    }

    fn change<'a>(&'a self, _: &'a Attempt, change: Change) -> Reply<'a, ()> {
        Box::pin(async move {
            Ok(match change {
                Change::Create => self.driver.create().await,
                Change::CreateAbove(value) => self.driver.create_above(value).await,
                Change::RaiseTo(value) => self.driver.raise_to(value).await,
            }?)
        })
    }

    fn verify<'a>(&'a self, at: &'a Attempt) -> Reply<'a, Verdict> {
        Box::pin(async {
            let is_conclusive = !at.is_check && self.is_up.swap(false, Relaxed);
            let check = Box::pin(async { Ok(self.driver.check().await?) });
            match CatchPanic::new(check).await {
                Err(mut failure) if is_unsafe(&failure) => {
                    failure.fault = Fault::Permanent(ErrorKind::Unsafe);
                    Err(failure)
                }
                Err(failure) if !is_conclusive => Err(failure),
                _ => Ok(Verdict::default()),
            }
        })
    }

    fn select(&self, name: &str) -> Result<Option<Arc<dyn Server>>, Failure> {
        Ok(Some(Arc::new(Self::new(contain(|| self.driver.sequence(name))??))))
    }

    fn debug(&self, f: &mut fmt::DebugStruct<'_, '_>) {
        f.field("driver", &self.driver);
    }
}

fn is_unsafe(failure: &Failure) -> bool {
    failure.fault.kind() == ErrorKind::Unsafe
}

/// The request may have shared the inconclusive check of another sequence.
fn repeat_unless_unsafe(mut failure: Failure) -> Failure {
    if !is_unsafe(&failure) {
        failure.fault = Fault::Stale;
    }
    failure
}
