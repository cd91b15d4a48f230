//! One connection, which all sequences share. The client pairs each reply with its request, even
//! after a future was dropped.

use std::sync::atomic::AtomicBool;

use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Cmd, Pipeline, RedisConnectionInfo, RedisError, Value, cmd, pipe,
};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::batch::{Batcher, Replies, Wait};
use super::reply::{classify, decode, is_error_with, reply_after_asking};
use super::role::{Mode, Role};
use super::url::Login;
use crate::store::error::ErrorKind;
use crate::store::failure::{Failure, Fault};
use crate::store::remote::net::{FatalError, Stream};
use crate::store::verdict::Verifier;
use crate::util::sync::Mutex;

/// Enough for `CLUSTER SLOTS` if each slot is a range of its own, with several replicas.
const MAX_LAYOUT_BYTES: usize = 32 << 20;

pub(super) struct Connection {
    client: MultiplexedConnection,
    batcher: Batcher,
    /// Each connection has its own verdict, because the next one may lead to another server.
    pub(super) verifier: Verifier,
    /// Whether the server has run the script by its text, and so has cached it.
    pub(super) has_script: AtomicBool,
    pub(super) withholds_evalsha: AtomicBool,
    fatal_error: FatalError,
    /// When the last reply arrived, or else when the connection was opened.
    last_reply: Mutex<Instant>,
    /// Closes the socket when dropped, even if the server is silent.
    _tasks: JoinSet<()>,
}

impl Connection {
    /// Logs in to a server that should run in `mode`.
    pub(super) async fn open(stream: Stream, login: &Login, mode: Mode) -> Result<Self, Failure> {
        let stream = if mode == Mode::Cluster { stream.allowing(MAX_LAYOUT_BYTES) } else { stream };
        let connection = Self::new(stream).await?;
        match connection.log_in(login).await {
            Ok(()) => Ok(connection),
            Err(failure) => Err(connection.explain(failure, mode).await),
        }
    }

    /// Sends nothing. The client's own handshake would discard the reason for a refusal, and send
    /// `CLIENT SETINFO`, which makes some proxies close the connection.
    async fn new(stream: Stream) -> Result<Self, Failure> {
        let fatal_error = stream.fatal_error();
        let no_handshake = RedisConnectionInfo::default().set_skip_set_lib_name();
        // The client's own timeout would cut the store's short.
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let (client, driver) =
            MultiplexedConnection::new_with_config(&no_handshake, stream, config)
                .await
                .map_err(|error| classify(error, "cannot connect".to_owned()))?;
        let last_reply = Mutex::new(Instant::now());
        let mut tasks = JoinSet::from_iter([driver]);
        let batcher = Batcher::spawn(client.clone(), &mut tasks);
        let (verifier, has_script, withholds_evalsha) = Default::default();
        Ok(Self {
            client,
            batcher,
            verifier,
            has_script,
            withholds_evalsha,
            fatal_error,
            last_reply,
            _tasks: tasks,
        })
    }

    async fn log_in(&self, login: &Login) -> Result<(), Failure> {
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
        let mut reply = self.send(cmd("AUTH").arg(user).arg(password)).await?;
        // Before version 6, Redis has no users.
        if is_error_with(&reply, "wrong number of arguments") {
            reply = self.send(cmd("AUTH").arg(password)).await?;
        }
        if reply == Value::Okay {
            return Ok(());
        }
        // The reply is not shown, because a server that does not know `AUTH` repeats the password.
        if is_error_with(&reply, "max number of clients") {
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

    /// Like `send`, for a command that has a key. `ASKING` must precede it after an `ASK` redirect.
    pub(super) async fn send_to_slot(
        &self,
        command: &Cmd,
        is_asking: bool,
    ) -> Result<Value, Failure> {
        if is_asking { Box::pin(self.send_asking(command)).await } else { self.send(command).await }
    }

    /// Like `send_to_slot`, but waits for replicas before and after the command.
    pub(super) async fn send_waiting(
        &self,
        command: &Cmd,
        is_asking: bool,
        wait: Wait,
    ) -> Result<Replies, Failure> {
        self.observe(self.batcher.send(command.clone(), is_asking, wait).await)
    }

    async fn send_asking(&self, command: &Cmd) -> Result<Value, Failure> {
        let mut pipeline = pipe();
        pipeline.cmd("ASKING").add_command(command.clone());
        Ok(reply_after_asking(&mut self.send_all(&pipeline).await?.into_iter()))
    }

    /// Like `send`, for several commands in one round trip.
    pub(super) async fn send_all(&self, pipeline: &Pipeline) -> Result<Vec<Value>, Failure> {
        self.observe(self.client.clone().send_packed_commands(pipeline, 0, pipeline.len()).await)
    }

    /// Returns what `HELLO` reports, which needs no permission. A server that withholds the command
    /// reports nothing.
    pub(super) async fn role(&self) -> Result<Role, Failure> {
        Ok(Role::from_hello(self.send(cmd("HELLO").arg(2)).await?))
    }

    /// Replaces a permanent `failure` if its cause is that the server does not run in `expected` mode.
    pub(super) async fn explain(&self, failure: Failure, expected: Mode) -> Failure {
        if failure.is_transient() {
            return failure;
        }
        match self.role().await.ok().and_then(|role| role.mode) {
            Some(mode) if mode != expected => {
                Failure::new(Fault::Refused(ErrorKind::Config), mode.advice())
            }
            _ => failure,
        }
    }

    pub(super) fn last_reply(&self) -> Instant {
        *self.last_reply.lock()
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
