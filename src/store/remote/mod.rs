//! A counter on a server. Each operation is written here once, and a store adds what differs.

#[cfg(any(feature = "etcd", feature = "pd", feature = "timelock"))]
pub(super) mod base;
pub(super) mod failover;
#[cfg(any(feature = "etcd", feature = "timelock"))]
pub(super) mod http;
pub(super) mod net;
pub(super) mod url;

use std::fmt;

use crate::store::backend::{Backend, Setting};
use crate::store::error::{Error, ErrorKind};
use crate::store::failure::Failure;
use crate::store::remote::failover::{Attempt, Cluster};
use crate::store::remote::net::Address;
use crate::store::values::Block;
use crate::{Count, Ordinal, Range};

/// An attempt at one of `C`'s nodes.
pub(crate) type At<C> = Attempt<<C as Counter>::Config, <C as Counter>::State>;

/// What a store does in one attempt at one node. Timeouts, retries and failover are done for it, so
/// any of these may be run again after it has taken effect, or be dropped.
pub(crate) trait Counter: Clone + Send + Sync + 'static {
    /// The store's name in messages.
    const STORE: &'static str;

    /// What a node's URL says beyond the address.
    type Config: Clone + Send + Sync + 'static;

    /// Holds a node's connections.
    type State: Default + Send + Sync + 'static;

    /// Adds fields that hold no secret.
    fn debug(&self, f: &mut fmt::DebugStruct<'_, '_>);

    /// Another counter of the same store.
    fn sequence(&self, _name: &str) -> Result<Self, Failure> {
        Err(Failure::counter(ErrorKind::Unsupported, "a cluster has only one sequence"))
    }

    fn is_hybrid(&self) -> bool {
        false
    }

    /// Stops sharing with clones any connection that belongs to no node. The credentials have changed.
    fn disconnect(&mut self) {}

    /// Takes between one value and `count`.
    fn advance(
        &self,
        at: &At<Self>,
        count: Count,
    ) -> impl Future<Output = Result<Block, Failure>> + Send;

    /// Runs on one node that serves.
    fn check(&self, at: &At<Self>) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Runs after `check`, on every node. Only a permanent failure counts.
    fn check_member(&self, _at: &At<Self>) -> impl Future<Output = Result<(), Failure>> + Send {
        async { Ok(()) }
    }

    fn create(&self, _at: &At<Self>) -> impl Future<Output = Result<(), Failure>> + Send {
        async { Ok(()) }
    }

    /// A store that cannot be raised by a client answers with [`verify_raised`].
    fn raise_to(
        &self,
        at: &At<Self>,
        value: i64,
    ) -> impl Future<Output = Result<(), Failure>> + Send;
}

/// Succeeds if `last`, which all later values exceed, has reached `value`. `steps` would raise it.
pub(crate) fn verify_raised(last: i128, value: i64, steps: &str) -> Result<(), Failure> {
    if last >= value.into() {
        return Ok(());
    }
    let what = format!("it is at {last}, and a client cannot raise it to {value}; {steps}");
    Err(Failure::counter(ErrorKind::Unsupported, what))
}

pub(crate) struct Remote<C: Counter> {
    pub(crate) cluster: Cluster<C::Config, C::State>,
    pub(crate) counter: C,
}

impl<C: Counter> Remote<C> {
    /// Takes what was made of the URL and of the name.
    pub(crate) fn new(
        hosts: Result<Vec<(Address, C::Config)>, Failure>,
        counter: Result<C, Failure>,
    ) -> Result<Self, Error> {
        let new = || Ok(Self { cluster: Cluster::new(C::STORE, hosts?)?, counter: counter? });
        new().map_err(|failure: Failure| failure.at(C::STORE))
    }

    /// Each attempt gets a copy of the counter, as it may outlive its caller.
    async fn run<R, F>(&self, operation: impl Fn(C, At<C>) -> F) -> Result<R, Error>
    where
        R: Send + 'static,
        F: Future<Output = Result<R, Failure>> + Send + 'static,
    {
        self.cluster.run(|at| operation(self.counter.clone(), at)).await
    }
}

impl<C: Counter> Clone for Remote<C> {
    fn clone(&self) -> Self {
        Self { cluster: self.cluster.clone(), counter: self.counter.clone() }
    }
}

impl<C: Counter> Backend for Remote<C> {
    fn store(&self) -> &'static str {
        C::STORE
    }

    fn set(&mut self, setting: Setting) {
        match setting {
            Setting::Timeout(timeout) => self.cluster.timeout = timeout,
            Setting::RetryFor(retry_for) => self.cluster.retry_for = retry_for,
            Setting::Tls(tls) => {
                self.cluster.change_credentials(|it| it.tls = tls);
                self.counter.disconnect();
            }
        }
    }

    fn debug(&self, f: &mut fmt::DebugStruct<'_, '_>) {
        self.counter.debug(f);
        self.cluster.debug(f);
    }

    fn sequence(&self, name: &str) -> Result<Self, Error> {
        let counter = self.counter.sequence(name).map_err(|failure| failure.at(C::STORE))?;
        Ok(Self { cluster: self.cluster.clone(), counter })
    }

    fn is_hybrid(&self) -> bool {
        self.counter.is_hybrid()
    }

    async fn advance<T>(&self, count: Count) -> Result<Range<T>, Error>
    where
        T: Ordinal + TryFrom<i64> + Send + 'static,
    {
        self.run(|counter, at| async move { counter.advance(&at, count).await?.into_range() }).await
    }

    async fn check(&self) -> Result<(), Error> {
        self.run(|counter, at| async move { counter.check(&at).await }).await?;
        let check_member = |at| {
            let counter = self.counter.clone();
            async move { counter.check_member(&at).await }
        };
        self.cluster.survey(check_member).await
    }

    async fn create(&self) -> Result<(), Error> {
        self.run(|counter, at| async move { counter.create(&at).await }).await
    }

    async fn raise_to(&self, value: i64) -> Result<(), Error> {
        self.run(|counter, at| async move { counter.raise_to(&at, value).await }).await
    }
}
