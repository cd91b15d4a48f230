//! Sends commands to one server, and replaces its connection when that fails.

use std::sync::Arc;

use redis::{Cmd, FromRedisValue};

use super::Key;
use super::connection::Connection;
use super::reply::decode;
use crate::store::failure::Failure;
use crate::store::remote::At;
use crate::store::remote::single_flight::SingleFlight;

/// The current connection to a server. The client's `ConnectionManager` is not used, because it
/// keeps a connection that has stopped answering.
#[derive(Default)]
pub(crate) struct SharedConnection(SingleFlight<Arc<Connection>>);

/// A server, for the duration of one attempt.
pub(super) struct Server<'a> {
    pub(super) attempt: &'a At<Key>,
}

impl Server<'_> {
    /// `what` describes the failure if the server refuses the command.
    pub(super) async fn query<R: FromRedisValue>(
        &self,
        command: &Cmd,
        what: impl FnOnce() -> String,
    ) -> Result<R, Failure> {
        let open = self.attempt.state.0.get();
        let reused = open.is_some();
        let connection = match open {
            Some(connection) => connection,
            None => Box::pin(self.connect()).await?,
        };
        let mut guard = RetireOnDrop { server: self, connection: &connection, is_usable: None };
        let result = connection.send(command).await.and_then(|reply| decode(reply, what));
        guard.is_usable = Some(result.as_ref().err().is_none_or(Failure::spares_connection));
        result.map_err(|failure| failure.on_connection(reused))
    }

    /// Makes the next request connect again, in case the address leads to another server by then.
    pub(super) fn disconnect(&self) {
        self.attempt.state.0.discard_if(|_| true);
    }

    async fn connect(&self) -> Result<Arc<Connection>, Failure> {
        let open = |attempt| async move { Server { attempt: &attempt }.open().await.map(Arc::new) };
        self.attempt.state.0.get_or_create(self.attempt, &self.attempt.address, open).await
    }

    async fn open(&self) -> Result<Connection, Failure> {
        let (config, credentials) = (&self.attempt.config, &self.attempt.credentials);
        let mut login = config.login.clone();
        login.password = credentials.password().await?.or(login.password);
        if login.password.is_none() && login.user.as_ref().is_some_and(|user| user != "default") {
            let why = "it has a user but no password; add one, or use `password_with`";
            return Err(Failure::bad_url(why));
        }
        let tls = config.is_tls.then_some(&credentials.tls);
        let connection = Connection::new(self.attempt.address.connect(tls).await?).await?;
        connection.log_in(&login).await?;
        Ok(connection)
    }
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
    /// the connection to open, or behind other requests that were answered.
    fn has_stopped_answering(&self) -> bool {
        let attempt = self.server.attempt;
        attempt.time_left().is_zero() && self.connection.silent_for() >= attempt.timeout
    }
}

impl Drop for RetireOnDrop<'_> {
    fn drop(&mut self) {
        if !self.is_usable.unwrap_or_else(|| !self.has_stopped_answering()) {
            // Another request may have replaced the connection already.
            self.server.attempt.state.0.discard_if(|current| Arc::ptr_eq(current, self.connection));
        }
    }
}
