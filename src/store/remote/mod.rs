//! A counter on a server. Each operation is written here once, and a store adds what differs.

#[cfg(any(feature = "etcd", feature = "pd", feature = "timelock"))]
pub(super) mod base;
pub(super) mod discovery;
pub(super) mod failover;
#[cfg(any(feature = "etcd", feature = "timelock"))]
pub(super) mod http;
pub(super) mod net;
mod pacer;
pub(super) mod single_flight;
pub(super) mod url;

use std::fmt;

use crate::Count;
use crate::store::backend::{Backend, Reply, Setting};
use crate::store::error::{Error, ErrorKind};
use crate::store::failure::Failure;
use crate::store::remote::failover::{Attempt, Cluster};
use crate::store::remote::net::Address;
use crate::store::values::Block;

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

    /// Has no effect on a store that offers no choice.
    fn set_hybrid(&mut self, _is_hybrid: bool) {}

    /// Stops sharing with clones any connection that belongs to no node. The credentials have changed.
    fn disconnect(&mut self) {}

    /// Takes between one value and `count`.
    fn advance(
        &self,
        at: &At<Self>,
        count: Count,
    ) -> impl Future<Output = Result<Block, Failure>> + Send;

    /// Returns a number that every later value exceeds. A store that can only learn one by taking
    /// a value keeps this default.
    fn current(&self, at: &At<Self>) -> impl Future<Output = Result<i128, Failure>> + Send {
        async { Ok(self.advance(at, Count::ONE).await?.last()) }
    }

    /// Runs on one node that serves. Also returns a number that every later value exceeds, if the
    /// check found one.
    fn check(&self, at: &At<Self>) -> impl Future<Output = Result<Option<i128>, Failure>> + Send {
        async { self.current(at).await.map(Some) }
    }

    /// Runs after `check`. A store that must look at every node does so with [`Cluster::survey`].
    fn check_nodes(
        &self,
        _cluster: &Cluster<Self::Config, Self::State>,
    ) -> impl Future<Output = Result<(), Error>> + Send {
        async { Ok(()) }
    }

    fn create(&self, _at: &At<Self>) -> impl Future<Output = Result<(), Failure>> + Send {
        async { Ok(()) }
    }

    /// A store that cannot be raised by a client answers with `verify_raised`.
    fn raise_to(
        &self,
        at: &At<Self>,
        value: i64,
    ) -> impl Future<Output = Result<(), Failure>> + Send;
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
    fn run<'a, R, F>(&'a self, operation: impl Fn(C, At<C>) -> F + Send + Sync + 'a) -> Reply<'a, R>
    where
        R: Send + 'static,
        F: Future<Output = Result<R, Failure>> + Send + 'static,
    {
        Box::pin(self.cluster.run(move |at| operation(self.counter.clone(), at)))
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

    fn boxed(&self) -> Box<dyn Backend> {
        Box::new(self.clone())
    }

    fn set(&mut self, setting: Setting) {
        match setting {
            Setting::Hybrid(is_hybrid) => self.counter.set_hybrid(is_hybrid),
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

    fn select(&mut self, name: &str) -> Result<(), Error> {
        self.counter = self.counter.sequence(name).map_err(|failure| failure.at(C::STORE))?;
        Ok(())
    }

    fn is_hybrid(&self) -> bool {
        self.counter.is_hybrid()
    }

    fn advance(&self, count: Count) -> Reply<'_, Block> {
        self.run(move |counter, at| async move { counter.advance(&at, count).await })
    }

    fn current(&self) -> Reply<'_, i128> {
        self.run(|counter, at| async move { counter.current(&at).await })
    }

    fn check(&self) -> Reply<'_, Option<i128>> {
        Box::pin(async {
            let floor = self.run(|counter, at| async move { counter.check(&at).await }).await?;
            self.counter.check_nodes(&self.cluster).await?;
            Ok(floor)
        })
    }

    fn create(&self) -> Reply<'_, ()> {
        self.run(|counter, at| async move { counter.create(&at).await })
    }

    fn raise_to(&self, value: i64) -> Reply<'_, ()> {
        self.run(move |counter, at| async move { counter.raise_to(&at, value).await })
    }
}
