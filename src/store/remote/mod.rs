//! What the stores that have a server share: timeouts, failover, connections, TLS and URLs.

#[cfg(any(feature = "etcd", feature = "pd", feature = "timelock"))]
pub(super) mod base;
pub(super) mod discovery;
#[cfg(any(feature = "etcd", feature = "timelock"))]
pub(super) mod http;
pub(super) mod net;
pub(super) mod url;

use std::fmt;

use crate::Count;
use crate::store::backend::{Backend, Reply, Setting};
use crate::store::error::{Error, ErrorKind};
use crate::store::failover::{Attempt, ServerList};
use crate::store::failure::Failure;
use crate::store::remote::net::Address;
use crate::store::values::Block;

/// An attempt at one of `C`'s servers.
pub(crate) type At<C> = Attempt<<C as Counter>::Config, <C as Counter>::State>;

/// A store's operations, each as one attempt at one server.
///
/// [`Remote`] adds timeouts, retries and failover. So an operation may be cancelled, or may run
/// again after it has taken effect.
pub(crate) trait Counter: Clone + Send + Sync + 'static {
    /// The store's name in messages.
    const STORE: &'static str;

    /// The settings in a server's URL, other than its address.
    type Config: Clone + Send + Sync + 'static;

    /// Holds the connections to one server.
    type State: Default + Send + Sync + 'static;

    /// Adds the counter's fields to the store's `Debug` output. They must contain no secret.
    fn debug(&self, f: &mut fmt::DebugStruct<'_, '_>);

    /// Returns another counter of the same store.
    fn sequence(&self, _name: &str) -> Result<Self, Failure> {
        Err(Failure::counter(ErrorKind::Unsupported, "a cluster has only one sequence"))
    }

    fn is_hybrid(&self) -> bool {
        false
    }

    /// Has no effect on a store that supports only one kind of counter.
    fn set_hybrid(&mut self, _is_hybrid: bool) {}

    /// Called when the credentials change. Stops sharing with clones any connection that is kept
    /// outside `State`.
    fn disconnect(&mut self) {}

    /// Takes between one value and `count`.
    fn advance(
        &self,
        at: &At<Self>,
        count: Count,
    ) -> impl Future<Output = Result<Block, Failure>> + Send;

    /// Returns a number that every later value exceeds. The default takes a value to find one.
    fn current(&self, at: &At<Self>) -> impl Future<Output = Result<i128, Failure>> + Send {
        async { Ok(self.advance(at, Count::ONE).await?.last()) }
    }

    /// Checks the first server that answers. Returns a number that every later value exceeds, if
    /// the check found one.
    fn check(&self, at: &At<Self>) -> impl Future<Output = Result<Option<i128>, Failure>> + Send {
        async { self.current(at).await.map(Some) }
    }

    /// Runs after `check`, for a store that must check every server. See
    /// [`ServerList::run_on_each`].
    fn check_each_server(
        &self,
        _servers: &ServerList<Self::Config, Self::State>,
    ) -> impl Future<Output = Result<(), Error>> + Send {
        async { Ok(()) }
    }

    fn create(&self, _at: &At<Self>) -> impl Future<Output = Result<(), Failure>> + Send {
        async { Ok(()) }
    }

    /// If clients cannot raise the counter, implement this with `verify_raised`.
    fn raise_to(
        &self,
        at: &At<Self>,
        value: i64,
    ) -> impl Future<Output = Result<(), Failure>> + Send;
}

pub(crate) struct Remote<C: Counter> {
    pub(crate) servers: ServerList<C::Config, C::State>,
    pub(crate) counter: C,
}

impl<C: Counter> Remote<C> {
    /// Takes the results of parsing the URL and the name.
    pub(crate) fn new(
        hosts: Result<Vec<(Address, C::Config)>, Failure>,
        counter: Result<C, Failure>,
    ) -> Result<Self, Error> {
        let new = || Ok(Self { servers: ServerList::new(C::STORE, hosts?)?, counter: counter? });
        new().map_err(|failure: Failure| failure.at(C::STORE))
    }

    /// Each attempt gets a clone of the counter, because an attempt may outlive its caller.
    fn run<'a, R, F>(&'a self, operation: impl Fn(C, At<C>) -> F + Send + Sync + 'a) -> Reply<'a, R>
    where
        R: Send + 'static,
        F: Future<Output = Result<R, Failure>> + Send + 'static,
    {
        Box::pin(self.servers.run(move |at| operation(self.counter.clone(), at)))
    }
}

impl<C: Counter> Clone for Remote<C> {
    fn clone(&self) -> Self {
        Self { servers: self.servers.clone(), counter: self.counter.clone() }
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
            Setting::Timeout(timeout) => self.servers.timeout = timeout,
            Setting::RetryFor(retry_for) => self.servers.retry_for = retry_for,
            Setting::Tls(tls) => {
                self.servers.change_credentials(|it| it.tls = tls);
                self.counter.disconnect();
            }
        }
    }

    fn debug(&self, f: &mut fmt::DebugStruct<'_, '_>) {
        self.counter.debug(f);
        self.servers.debug(f);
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
            self.counter.check_each_server(&self.servers).await?;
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
