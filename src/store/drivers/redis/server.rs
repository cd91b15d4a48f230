//! Sends requests to one server, and replaces its connection when that fails.

use std::pin::pin;
use std::sync::Arc;

use redis::FromRedisValue;

use super::connection::{Connection, Request};
use super::key::Key;
use super::reply::{decode, is_error_with};
use super::role;
use super::url::Topology;
use crate::store::failure::Failure;
use crate::store::remote::At;
use crate::store::remote::discovery::first_answer;
use crate::store::remote::net::{Address, Stream};
use crate::store::single_flight::SingleFlight;

/// The current connection to a server. The `redis` crate's `ConnectionManager` is not used, because
/// it keeps a connection that has stopped answering.
#[derive(Default)]
pub(super) struct SharedConnection(SingleFlight<Arc<Connection>>);

impl SharedConnection {
    pub(super) fn is_open(&self) -> bool {
        self.0.get().is_some()
    }

    /// Makes the next request connect again.
    pub(super) fn close(&self) {
        self.0.discard_if(|_| true);
    }
}

/// A server that holds data, for the duration of one attempt.
pub(super) struct Server<'a> {
    pub(super) attempt: &'a At<Key>,
    pub(super) address: &'a Address,
    pub(super) connection: &'a SharedConnection,
}

impl Server<'_> {
    /// `what` describes the failure if the server refuses the command.
    pub(super) async fn query<R: FromRedisValue>(
        &self,
        request: Request<'_>,
        what: impl FnOnce() -> String,
    ) -> Result<R, Failure> {
        let open = self.connection.0.get();
        let reused = open.is_some();
        let connection = match open {
            Some(connection) => connection,
            None => Box::pin(self.connect()).await?,
        };
        let mut guard = RetireOnDrop { server: self, connection: &connection, is_usable: None };
        let reply = pin!(connection.request(request));
        let reply = self.attempt.in_pipeline(|| connection.last_reply(), reply).await;
        // A Sentinel knows none of the commands for data.
        let is_unknown = reply.as_ref().is_ok_and(|it| is_error_with(it, "unknown command"));
        let result = match reply.and_then(|reply| decode(reply, what)) {
            Err(failure) if is_unknown => {
                let mode = self.attempt.config.topology.data_mode();
                Err(Box::pin(connection.explain(failure, mode)).await)
            }
            result => result,
        };
        guard.is_usable = Some(result.as_ref().err().is_none_or(Failure::leaves_connection_usable));
        result.map_err(|failure| failure.on_connection(reused))
    }

    async fn connect(&self) -> Result<Arc<Connection>, Failure> {
        let address = self.address.clone();
        let open = |attempt| async move { open(&attempt, &address).await.map(Arc::new) };
        self.connection.0.get_or_create(self.attempt, self.address, open).await
    }
}

async fn open(attempt: &At<Key>, address: &Address) -> Result<Connection, Failure> {
    let topology = &attempt.config.topology;
    let connection = match topology {
        Topology::Single => log_in(attempt, dial(attempt, address)).await?,
        _ => log_in(attempt, dial_any(attempt, address)).await?,
    };
    // A Sentinel may be out of date. A Cluster's replica answers with a redirect instead.
    if matches!(topology, Topology::Sentinel(_)) && connection.role().await?.is_replica {
        return Err(role::demoted());
    }
    Ok(connection)
}

/// Connects to a server that holds data. The password is fetched first, so that the server does not
/// wait for it.
pub(super) async fn log_in(
    attempt: &At<Key>,
    stream: impl Future<Output = Result<Stream, Failure>>,
) -> Result<Connection, Failure> {
    let mut login = attempt.config.login.clone();
    login.password = attempt.credentials.password().await?.or(login.password);
    if login.password.is_none() && login.user.as_ref().is_some_and(|user| user != "default") {
        let why = "it has a user but no password; add one, or use `password_with`";
        return Err(Failure::bad_url(why));
    }
    Connection::open(stream.await?, &login, attempt.config.topology.data_mode()).await
}

/// Opens a socket. The URL decides on TLS for every server, including the discovered ones.
pub(super) async fn dial(attempt: &At<Key>, address: &Address) -> Result<Stream, Failure> {
    address.connect(attempt.config.is_tls.then_some(&attempt.credentials.tls)).await
}

/// Tries each IP address of a discovered server. For a listed server, the failover policy does that.
async fn dial_any(attempt: &At<Key>, address: &Address) -> Result<Stream, Failure> {
    let dial_one = |address| {
        let attempt = attempt.clone();
        async move { dial(&attempt, &address).await }
    };
    first_answer(address.all().await?.into_iter().map(dial_one).collect(), 0).await
}

/// Stops sharing a connection that has failed or stopped answering. The requests that already use
/// the connection keep it open until they end.
struct RetireOnDrop<'a> {
    server: &'a Server<'a>,
    connection: &'a Arc<Connection>,
    /// `None` until the reply.
    is_usable: Option<bool>,
}

impl RetireOnDrop<'_> {
    /// The request's timeout alone proves nothing: the request may have spent that time waiting for
    /// the connection to open.
    fn has_stopped_answering(&self) -> bool {
        let attempt = self.server.attempt;
        attempt.time_left().is_zero() && self.connection.last_reply().elapsed() >= attempt.timeout
    }
}

impl Drop for RetireOnDrop<'_> {
    fn drop(&mut self) {
        if !self.is_usable.unwrap_or_else(|| !self.has_stopped_answering()) {
            // Another request may have replaced the connection already.
            self.server.connection.0.discard_if(|current| Arc::ptr_eq(current, self.connection));
        }
    }
}
