//! One connection for all requests. The client pairs each reply with its request, even after a
//! future was dropped.

use std::sync::Arc;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, FromRedisValue, RedisError};
use tokio::sync::OnceCell;
use tokio::task::JoinSet;

use super::url::Config;
use crate::store::error::ErrorKind;
use crate::store::failure::{Failure, Fault};
use crate::store::remote::failover::Attempt;
use crate::util::sync::Mutex;

pub(super) type Server = Attempt<Config, Current>;

/// The current connection. Not the client's `ConnectionManager`, which keeps one that went silent.
#[derive(Default)]
pub(crate) struct Current(Mutex<Arc<OnceCell<Connection>>>);

struct Connection {
    client: MultiplexedConnection,
    /// Closes the socket when dropped, even if the server is silent.
    _driver: JoinSet<()>,
}

impl Server {
    /// `what` describes the failure if the server refuses the command.
    pub(super) async fn query<R: FromRedisValue>(
        &self,
        command: &Cmd,
        what: impl FnOnce() -> String,
    ) -> Result<R, Failure> {
        let cell = self.state.0.lock().clone();
        let reused = cell.initialized();
        let connection = cell.get_or_try_init(|| Box::pin(self.connect())).await?;
        let mut exchange = RetireOnDrop { server: self, cell: &cell, is_sound: None };
        let result = command.query_async(&mut connection.client.clone()).await;
        let result = result.map_err(|error| classify(error, what()).on_connection(reused));
        exchange.is_sound = Some(result.as_ref().err().is_none_or(Failure::spares_connection));
        result
    }

    /// Makes the next request connect anew, in case the address leads elsewhere by then.
    pub(super) fn disconnect(&self) {
        let _closed_after_unlocking = std::mem::take(&mut *self.state.0.lock());
    }

    async fn connect(&self) -> Result<Connection, Failure> {
        // The database is selected below, since the client drops the code of a refusal.
        let (mut login, database) = (self.config.login.clone().set_db(0), self.config.login.db());
        if let Some(password) = self.credentials.password().await? {
            login = login.set_password(password);
        }
        if login.password().is_none() && login.username().is_some_and(|user| user != "default") {
            let why = "it has a user but no password; add one, or use `password_with`";
            return Err(Failure::bad_url(why));
        }
        let tls = self.config.is_tls.then_some(&self.credentials.tls);
        let stream = self.address.connect(tls).await?;
        // The client's own timeout would cut the store's short.
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let (mut client, driver) = MultiplexedConnection::new_with_config(&login, stream, config)
            .await
            .map_err(|error| classify(error, "cannot log in".to_owned()))?;
        let _driver = JoinSet::from_iter([driver]);
        if database != 0 {
            let selected = redis::cmd("SELECT").arg(database).exec_async(&mut client).await;
            selected.map_err(|error| {
                let mut failure = classify(error, format!("cannot select database {database}"));
                failure.fault = match failure.fault {
                    Fault::Counter(ErrorKind::Denied) => Fault::Permanent(ErrorKind::Denied),
                    Fault::Counter(_) => Fault::Permanent(ErrorKind::Config),
                    fault => fault,
                };
                failure
            })?;
        }
        Ok(Connection { client, _driver })
    }
}

/// Retires a connection that failed, or was silent until the timeout. Requests that are on it
/// already keep it open until they end.
struct RetireOnDrop<'a> {
    server: &'a Server,
    cell: &'a Arc<OnceCell<Connection>>,
    /// `None` until the reply.
    is_sound: Option<bool>,
}

impl Drop for RetireOnDrop<'_> {
    fn drop(&mut self) {
        if !self.is_sound.unwrap_or_else(|| !self.server.time_left().is_zero()) {
            let mut current = self.server.state.0.lock();
            // Another request may have replaced it already.
            if Arc::ptr_eq(&current, self.cell) {
                *current = Arc::default();
            }
        }
    }
}

fn classify(error: RedisError, what: String) -> Failure {
    /// With `READONLY`, a managed endpoint has moved on while this connection stayed open.
    const PASSING: [&str; 8] =
        ["BUSY", "LOADING", "MASTERDOWN", "MISCONF", "NOREPLICAS", "OOM", "READONLY", "TRYAGAIN"];

    if error.is_io_error() {
        return Failure::connection("connection failed", error);
    }
    let detail = error.detail().unwrap_or_default();
    let says = |texts: &[&str]| texts.iter().any(|text| detail.contains(text));
    // Before version 7, a script's error has the code ERR, and quotes the real one.
    let quoted = detail.strip_prefix("Error running script").and_then(|it| it.split_once(": -"));
    let fault = match quoted.and_then(|(_, it)| it.split(' ').next()).or(error.code()) {
        Some("NOAUTH") => {
            let what = "the server needs a password in the URL";
            return Failure::new(Fault::Permanent(ErrorKind::Denied), what).because(error);
        }
        Some(code) if PASSING.contains(&code) => Fault::Unavailable,
        Some("ERR") if says(&["max number of clients"]) => Fault::Unavailable,
        Some("NOPERM") => Fault::Counter(ErrorKind::Denied),
        // Managed services withhold a command by renaming it.
        Some("ERR") if says(&["unknown command", "executing the script can't", "ACL failure"]) => {
            Fault::Counter(ErrorKind::Denied)
        }
        Some("ERR") if says(&["not an integer", "overflow", "WRONGTYPE"]) => {
            Fault::Counter(ErrorKind::BadCounter)
        }
        Some("WRONGTYPE") => Fault::Counter(ErrorKind::BadCounter),
        Some("ERR") => Fault::Counter(ErrorKind::Other),
        Some("ASK" | "CLUSTERDOWN" | "MOVED") => Fault::Permanent(ErrorKind::Unsupported),
        Some("DENIED") => Fault::Permanent(ErrorKind::Denied),
        _ => Fault::Permanent(match error.kind() {
            redis::ErrorKind::AuthenticationFailed => ErrorKind::Denied,
            redis::ErrorKind::Parse => ErrorKind::Config,
            _ => ErrorKind::Other,
        }),
    };
    Failure::new(fault, what).because(error)
}
