//! One connection, which all sequences share. The client pairs each reply with its request, even
//! after a future was dropped.

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, RedisConnectionInfo, RedisError, Value, cmd};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::reply::{classify, decode};
use crate::store::error::ErrorKind;
use crate::store::failure::{Failure, Fault};
use crate::store::remote::net::{FatalError, Stream};
use crate::util::sync::Mutex;

/// What a new connection sends before its first request.
#[derive(Clone, Default)]
pub(super) struct Login {
    pub(super) user: Option<String>,
    pub(super) password: Option<String>,
    pub(super) database: i64,
}

pub(super) struct Connection {
    client: MultiplexedConnection,
    fatal_error: FatalError,
    /// When the last reply arrived, or else when the connection was opened.
    last_reply: Mutex<Instant>,
    /// Closes the socket when dropped, even if the server is silent.
    _driver: JoinSet<()>,
}

impl Connection {
    /// Sends nothing. The client's own handshake would discard the reason for a refusal, and send
    /// `CLIENT SETINFO`, which makes some proxies close the connection.
    pub(super) async fn new(stream: Stream) -> Result<Self, Failure> {
        let fatal_error = stream.fatal_error();
        let no_handshake = RedisConnectionInfo::default().set_skip_set_lib_name();
        // The client's own timeout would cut the store's short.
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let (client, driver) =
            MultiplexedConnection::new_with_config(&no_handshake, stream, config)
                .await
                .map_err(|error| classify(error, "cannot connect".to_owned()))?;
        let last_reply = Mutex::new(Instant::now());
        Ok(Self { client, fatal_error, last_reply, _driver: JoinSet::from_iter([driver]) })
    }

    pub(super) async fn log_in(&self, login: &Login) -> Result<(), Failure> {
        if let Some(password) = &login.password {
            self.authenticate(login.user.as_deref(), password).await?;
        }
        if login.database == 0 {
            return Ok(());
        }
        let reply = self.send(cmd("SELECT").arg(login.database)).await?;
        let what = || format!("cannot select database {}", login.database);
        decode(reply, what).map_err(|mut failure| {
            failure.fault = match failure.fault {
                Fault::Counter(ErrorKind::Denied) => Fault::Permanent(ErrorKind::Denied),
                Fault::Counter(_) => Fault::Permanent(ErrorKind::Config),
                fault => fault,
            };
            failure
        })
    }

    async fn authenticate(&self, user: Option<&str>, password: &str) -> Result<(), Failure> {
        let says = |reply: &Value, text| match reply {
            Value::ServerError(error) => error.details().is_some_and(|it| it.contains(text)),
            _ => false,
        };
        let mut reply = self.send(cmd("AUTH").arg(user).arg(password)).await?;
        // Before version 6, Redis has no users.
        if says(&reply, "wrong number of arguments") {
            reply = self.send(cmd("AUTH").arg(password)).await?;
        }
        if reply == Value::Okay {
            return Ok(());
        }
        // The reply is not shown, because a server that does not know `AUTH` repeats the password.
        if says(&reply, "max number of clients") {
            let what = "cannot log in: the server has reached its maximum number of clients";
            return Err(Failure::new(Fault::Unavailable, what));
        }
        let error = (redis::ErrorKind::AuthenticationFailed, "Password authentication failed");
        let failure = Failure::new(Fault::Permanent(ErrorKind::Denied), "cannot log in");
        Err(failure.because(RedisError::from(error)))
    }

    /// Fails only if the connection fails. An error from the server is returned as a `Value`.
    pub(super) async fn send(&self, command: &Cmd) -> Result<Value, Failure> {
        let result = self.client.clone().send_packed_command(command).await;
        self.observe(result)
    }

    /// Returns how long ago the server last replied to any request.
    pub(super) fn silent_for(&self) -> Duration {
        self.last_reply.lock().elapsed()
    }

    fn observe<R>(&self, result: Result<R, RedisError>) -> Result<R, Failure> {
        let reply = result.map_err(|error| {
            // The client tells only one request why it closed the connection, or none if it is idle.
            let error = self.fatal_error.get().map_or(error, RedisError::from);
            let what = "did not answer in the Redis protocol; check the scheme and the port";
            classify(error, what.to_owned())
        })?;
        *self.last_reply.lock() = Instant::now();
        Ok(reply)
    }
}
