//! The one boundary between a store and its driver.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use super::error::{Error, ErrorKind};
use super::failover::Attempt;
use super::failure::{Failure, Fault};
use super::verdict::{Grant, Verdict};
use crate::Count;

pub(crate) type Reply<'a, R> = Pin<Box<dyn Future<Output = Result<R, Failure>> + Send + 'a>>;

/// One server of a store, with its connections. Each method makes one attempt, for the counter that
/// the attempt's settings name.
///
/// The store adds timeouts, retries and failover. So a method may be cancelled, or may run again
/// after it has taken effect.
pub(crate) trait Server: Send + Sync + 'static {
    /// Takes between one value and `count`. Only a `Permit` can make a [`Grant`].
    fn advance<'a>(&'a self, at: &'a Attempt, count: Count) -> Reply<'a, Grant>;

    /// Returns a number that every later value exceeds. The default takes a value to find one.
    fn current<'a>(&'a self, at: &'a Attempt) -> Reply<'a, i128> {
        Box::pin(async { Ok(self.advance(at, Count::ONE).await?.block().last()) })
    }

    /// Fails if a request would. Otherwise returns a number that every later value exceeds.
    fn check<'a>(&'a self, at: &'a Attempt) -> Reply<'a, i128> {
        self.current(at)
    }

    /// Creates or raises the counter. This must work on a server that is unsafe.
    fn change<'a>(&'a self, at: &'a Attempt, change: Change) -> Reply<'a, ()>;

    /// Runs the server tests, for [`Attempt::permit`].
    fn verify<'a>(&'a self, _at: &'a Attempt) -> Reply<'a, Verdict> {
        Box::pin(async { Ok(Verdict::default()) })
    }

    /// Fails if a failover between the listed servers could lead to another counter. The first entry
    /// is this server.
    ///
    /// The default lists the servers' permanent failures, and is `Unsafe` if any of them is. After any
    /// other failure, a request would fail over.
    fn compare(&self, listed: &[Listed]) -> Result<(), Failure> {
        let failures = listed.iter().enumerate().filter_map(|(index, server)| {
            let failure = server.verdict.clone().err();
            let failure = failure.filter(|it| matches!(it.fault, Fault::Permanent(_)))?;
            Some(if index == 0 { failure } else { failure.about(&server.address) })
        });
        let mut failures: Vec<_> = failures.collect();
        failures.sort_by_key(|it| it.fault.kind() != ErrorKind::Unsafe);
        let join = |all: Failure, next| all.followed_by(&format!("{:#}", Error::from(next)));
        failures.into_iter().reduce(join).map_or(Ok(()), Err)
    }

    /// Fails unless the store can hold a counter called `name`. Returns the server for that counter,
    /// if it is not this one.
    fn select(&self, _name: &str) -> Result<Option<Arc<dyn Server>>, Failure> {
        Ok(None)
    }

    /// Whether the methods enforce the attempt's timeout themselves, because they wait in a queue that
    /// the store cannot see.
    fn enforces_timeout(&self) -> bool {
        false
    }

    /// Implements `Memory::set`. No other store can lower its counter.
    fn set(&self, _name: &Arc<str>, _last: i64) {}

    /// Adds fields to the store's `Debug` output. They must contain no secret.
    fn debug(&self, _f: &mut fmt::DebugStruct<'_, '_>) {}
}

/// One address of a store's URL, and the result of its server tests.
pub(crate) struct Listed {
    /// The index of its host in the URL.
    pub(crate) host: usize,
    pub(crate) address: String,
    pub(crate) verdict: Result<Verdict, Failure>,
}

/// What an operator does to a counter. No change lowers it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Change {
    Create,
    CreateAbove(i64),
    RaiseTo(i64),
}

impl Change {
    /// Returns the value that later values must exceed, if there is one.
    pub(crate) fn value(self) -> Option<i64> {
        match self {
            Self::Create => None,
            Self::CreateAbove(value) | Self::RaiseTo(value) => Some(value),
        }
    }
}

/// Implements a [`Change`] for a store that a client cannot raise.
///
/// Succeeds if `current` has reached `value`. Otherwise the error includes `steps`, which tell an
/// operator how to raise the counter.
pub(crate) fn verify_raised(current: i128, value: i64, steps: &str) -> Result<(), Failure> {
    if current >= value.into() {
        return Ok(());
    }
    let what =
        format!("the counter is at {current}, and a client cannot raise it to {value}; {steps}");
    Err(Failure::counter(ErrorKind::Unsupported, what))
}

/// Implements [`Server::select`] for a store whose counter has no name.
pub(crate) fn only_one_sequence<R>() -> Result<R, Failure> {
    Err(Failure::counter(ErrorKind::Unsupported, "a cluster has only one sequence"))
}
