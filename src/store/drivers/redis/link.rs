//! Keeps a connection to one server, and replaces it when it fails.
//!
//! The `redis` crate's `ConnectionManager` is not used, because it keeps a connection that has
//! stopped answering.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::connection::Connection;
use super::reply::ANNOUNCE_ADVICE;
use super::role;
use super::url::{Config, Topology};
use crate::store::failover::Attempt;
use crate::store::failure::{Failure, Fault};
use crate::store::remote::discovery::first_answer;
use crate::store::remote::net::{Address, Stream};
use crate::store::single_flight::SingleFlight;

/// A server that holds data.
pub(super) struct Link {
    pub(super) address: Address,
    pub(super) config: Arc<Config>,
    connection: SingleFlight<Arc<Connection>>,
    /// Whether a request has failed here since a Sentinel or a Cluster node named this server.
    pub(super) is_suspect: AtomicBool,
    /// Whether the server is a proxy that closes a connection when it gets the server tests.
    pub(super) closes_on_tests: AtomicBool,
}

impl Link {
    pub(super) fn new(address: Address, config: Arc<Config>) -> Self {
        let (connection, is_suspect, closes_on_tests) = Default::default();
        Self { address, config, connection, is_suspect, closes_on_tests }
    }

    /// Returns the shared connection, for the duration of one attempt.
    pub(super) async fn lease<'a>(
        self: &'a Arc<Self>,
        at: &'a Attempt,
    ) -> Result<Lease<'a>, Failure> {
        let mut lease = Lease {
            link: self,
            at,
            connection: self.connection.get(),
            is_reused: true,
            has_ended: false,
        };
        if lease.connection.is_none() {
            let open = |at| {
                let link = self.clone();
                async move { link.open(&at).await.map(Arc::new) }
            };
            match Box::pin(self.connection.get_or_create(at, |_| true, open)).await {
                Ok(connection) => (lease.connection, lease.is_reused) = (Some(connection), false),
                Err(failure) => return lease.end(Err(failure)),
            }
        }
        Ok(lease)
    }

    /// Returns the setter's value, or else the URL's.
    pub(super) fn wait_for_replicas(&self, at: &Attempt) -> Option<u32> {
        at.connections.wait_for_replicas.or(self.config.wait_for_replicas)
    }

    /// Returns the least number of replicas that the user asks for, or `None` if the fence is off.
    pub(super) fn fence_minimum(&self, at: &Attempt) -> Option<u32> {
        match self.wait_for_replicas(at) {
            None => self.config.topology.is_discovered().then_some(0),
            Some(minimum) => (minimum > 0).then_some(minimum),
        }
    }

    /// Opens a connection that is not shared.
    pub(super) async fn open(&self, at: &Arc<Attempt>) -> Result<Connection, Failure> {
        let Self { address, config, .. } = self;
        if !config.topology.is_discovered() {
            return log_in(at, config, dial(at, config, address)).await;
        }
        let connection = log_in(at, config, dial_any(at, config, address)).await?;
        // A Sentinel may be out of date. A Cluster's replica answers with a redirect instead.
        if matches!(config.topology, Topology::Sentinel(_)) && connection.role().await?.is_replica {
            return Err(role::demoted());
        }
        Ok(connection)
    }

    /// Adds this server's address to a failure, unless it is the one in the URL.
    pub(super) fn explain(&self, mut failure: Failure) -> Failure {
        if !self.config.topology.is_discovered() {
            return failure;
        }
        if failure.fault == Fault::Unreachable
            || self.connection.get().is_none() && failure.is_timeout()
        {
            failure = failure.followed_by(&format!("if that server is up, {ANNOUNCE_ADVICE}"));
        }
        failure.about(format_args!("primary {}", self.address))
    }
}

/// Connects to a server that holds data. The password is fetched first, so that the server does not
/// wait for it.
pub(super) async fn log_in(
    at: &Attempt,
    config: &Config,
    stream: impl Future<Output = Result<Stream, Failure>>,
) -> Result<Connection, Failure> {
    let mut login = config.login.clone();
    login.password = at.connections.password().await?.or(login.password);
    if login.password.is_none() && login.user.as_ref().is_some_and(|user| user != "default") {
        let why = "it has a user but no password; add one, or use `password_with`";
        return Err(Failure::bad_url(why));
    }
    Connection::open(stream.await?, &login, config.topology.data_mode()).await
}

/// Opens a socket. The URL decides on TLS for every server, including the discovered ones.
pub(super) async fn dial(
    at: &Attempt,
    config: &Config,
    address: &Address,
) -> Result<Stream, Failure> {
    address.connect(config.is_tls.then_some(&at.connections.tls)).await
}

/// Tries each IP address of a host. For the server of an attempt, the store does that.
pub(super) async fn dial_any(
    at: &Arc<Attempt>,
    config: &Arc<Config>,
    host: &Address,
) -> Result<Stream, Failure> {
    let dial_one = |address| {
        let (at, config) = (at.clone(), config.clone());
        async move { dial(&at, &config, &address).await }
    };
    first_answer(host.all().await?.into_iter().map(dial_one).collect(), 0).await
}

/// Stops sharing a connection that has failed or stopped answering. The requests that already use
/// the connection keep it open until they end.
pub(super) struct Lease<'a> {
    link: &'a Link,
    at: &'a Attempt,
    /// `None` while connecting.
    connection: Option<Arc<Connection>>,
    is_reused: bool,
    has_ended: bool,
}

impl Lease<'_> {
    pub(super) fn connection(&self) -> Arc<Connection> {
        self.connection.clone().expect("a lease is returned with its connection")
    }

    pub(super) fn end<R>(mut self, result: Result<R, Failure>) -> Result<R, Failure> {
        self.has_ended = true;
        result.map_err(|mut failure| {
            if failure.fault == Fault::Busy {
                // The server answers, but it lacks replicas and may have been replaced.
                self.link.is_suspect.store(true, Relaxed);
                failure.fault = Fault::Unavailable;
            } else if !failure.leaves_connection_usable() {
                self.retire();
            }
            failure.on_connection(self.is_reused && self.connection.is_some())
        })
    }

    fn retire(&self) {
        self.link.is_suspect.store(true, Relaxed);
        if let Some(failed) = &self.connection {
            // Another request may have replaced the connection already.
            self.link.connection.discard_if(|current| Arc::ptr_eq(current, failed));
        }
    }
}

/// The request's timeout alone proves nothing about a connection: the request may have spent that
/// time waiting for the connection to open.
impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let is_silent = |it: &Arc<Connection>| it.last_reply().elapsed() >= self.at.timeout;
        if !self.has_ended
            && self.at.time_left().is_zero()
            && self.connection.as_ref().is_none_or(is_silent)
        {
            self.retire();
        }
    }
}
