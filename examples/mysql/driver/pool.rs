//! A few connections, which all sequences share.
//!
//! `mysql_async::Pool` is not used, because it cleans up a dropped connection without a timeout.
//! A connection that has stopped answering would occupy a slot in that pool indefinitely.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, DriverError, Opts, OptsBuilder, Params, Row};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};
use tower_coalesce::store::{Error, ErrorKind};

const MAX_CONNECTIONS: usize = 8;
const MAX_PACKET_BYTES: usize = 64 * 1024;
/// The time limit for connecting, and the time limit for a statement.
const TIMEOUT: Duration = Duration::from_secs(2);
/// How long a failure to connect is reported to other requests before one of them tries again.
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

/// Without autocommit, a disconnect undoes an update whose values were already granted. Without
/// strict mode, the server silently replaces a number that is out of range.
const SESSION: &str = "SET autocommit = 1, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'";

pub struct Reply {
    pub row: Option<Row>,
    pub changed_rows: u64,
    pub last_insert_id: Option<u64>,
    pub warnings: u16,
}

pub struct Pool {
    options: Opts,
    permits: Arc<Semaphore>,
    idle: Mutex<Vec<Connection>>,
    /// Locked while connecting, so that one failure can answer all the requests that wait.
    last_failure: tokio::sync::Mutex<Option<(Instant, Arc<Error>)>>,
}

impl Pool {
    pub fn new(url: &str) -> Result<Self, Error> {
        // The parser's errors quote the URL, so they are dropped. An @ in the database's name means
        // that part of the password was read as the path.
        let options = Opts::from_url(url.trim()).ok();
        let options = options.filter(|it| it.db_name().is_some_and(|name| !name.contains('@')));
        let form =
            "write mysql://USER:PASSWORD@HOST[:PORT]/DATABASE, and percent-encode the password";
        let options = OptsBuilder::from_opts(options.ok_or(Error::new(ErrorKind::Config, form))?)
            // Otherwise the client switches to a local socket, which may belong to another server.
            .prefer_socket(false)
            // A row must count only if it really changed.
            .client_found_rows(false)
            .max_allowed_packet(Some(MAX_PACKET_BYTES))
            .init(vec![SESSION]);
        Ok(Self {
            options: options.into(),
            permits: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            idle: Mutex::default(),
            last_failure: tokio::sync::Mutex::default(),
        })
    }

    /// Runs one statement, in a task of its own. The caller may have spent most of its time waiting
    /// for a permit, and its timeout must not discard a connection that is nearly ready.
    pub async fn run(
        self: &Arc<Self>,
        sql: impl Into<String>,
        params: impl Into<Params>,
    ) -> Result<Reply, Error> {
        let (pool, sql, params) = (self.clone(), sql.into(), params.into());
        let permit = self.permits.clone().acquire_owned().await.expect("it is never closed");
        let task = tokio::spawn(async move {
            let _permit = permit;
            let mut connection = pool.connection().await?;
            let reply = limited(connection.run(sql, params)).await;
            let mut idle = pool.idle.lock().expect("nothing panics under this lock");
            match &reply {
                // Whatever broke this connection has probably broken the idle ones too.
                Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Other) => {
                    idle.clear();
                }
                _ => idle.push(connection),
            }
            reply
        });
        task.await.map_err(|error| Error::new(ErrorKind::Unavailable, error))?
    }

    async fn connection(&self) -> Result<Connection, Error> {
        if let Some(connection) = self.idle.lock().expect("nothing panics under this lock").pop() {
            return Ok(connection);
        }
        let mut last_failure = self.last_failure.lock().await;
        let error = match &*last_failure {
            Some((at, error)) if at.elapsed() < RECONNECT_PAUSE => error.clone(),
            _ => match limited(Connection::open(self.options.clone())).await {
                Ok(connection) => return Ok(connection),
                Err(error) => last_failure.insert((Instant::now(), Arc::new(error))).1.clone(),
            },
        };
        Err(Error::new(error.kind(), error))
    }
}

/// Holds `None` only while it is dropped.
struct Connection(Option<Conn>);

impl Connection {
    async fn open(options: Opts) -> Result<Self, Error> {
        let mut connection = Self(Some(Conn::new(options).await.map_err(classify)?));
        let reply = connection.run(select_if_enabled("@@read_only"), Params::Empty);
        if reply.await?.row.is_some() {
            let why = "the server is read-only, as a replica is; connect to the primary";
            return Err(Error::new(ErrorKind::Unavailable, why));
        }
        Ok(connection)
    }

    async fn run(&mut self, sql: String, params: Params) -> Result<Reply, Error> {
        let conn = self.0.as_mut().expect("the connection is open");
        let row = conn.exec_first(sql, params).await.map_err(classify)?;
        Ok(Reply {
            row,
            changed_rows: conn.affected_rows(),
            last_insert_id: conn.last_insert_id(),
            warnings: conn.get_warnings(),
        })
    }
}

/// Closes the socket at once. Dropping a `Conn` would start a task that waits for the server.
impl Drop for Connection {
    fn drop(&mut self) {
        self.0.take().and_then(|conn| conn.disconnect().now_or_never());
    }
}

/// Returns a query that has a row unless `setting` is off.
///
/// The setting is compared as text. MariaDB 12 reports `read_only` as a word such as `ON` or
/// `NO_LOCK`, and every word is false as a number.
pub fn select_if_enabled(setting: &str) -> String {
    format!("SELECT 1 FROM DUAL WHERE CAST({setting} AS CHAR) NOT IN ('0', 'OFF')")
}

async fn limited<R>(work: impl Future<Output = Result<R, Error>>) -> Result<R, Error> {
    timeout(TIMEOUT, work).await.map_err(|error| Error::new(ErrorKind::Unavailable, error))?
}

/// Only `Unavailable` is retried, so every transient failure must get that kind.
fn classify(error: mysql_async::Error) -> Error {
    use mysql_async::Error::{Driver, Io, Server};
    let error = match error {
        Server(error) => error,
        Io(_) | Driver(DriverError::ConnectionClosed) => {
            return Error::new(ErrorKind::Unavailable, error);
        }
        _ => return Error::new(ErrorKind::Other, error),
    };
    let kind = match (error.code, error.state.get(..2).unwrap_or_default()) {
        // Too many connections, a lock that timed out, or a server that has become read-only.
        (1040 | 1203 | 1205 | 1226 | 1290 | 1836, _) => ErrorKind::Unavailable,
        // A lost connection or a shutdown, a deadlock, or a statement that was killed.
        (_, "08" | "40" | "70") => ErrorKind::Unavailable,
        // The host, database, table or column is not allowed, or the login failed.
        (1044 | 1130 | 1142 | 1143, _) | (_, "28") => ErrorKind::Denied,
        (1049, _) => ErrorKind::Config,
        (1146, _) => ErrorKind::NoCounter,
        // A missing column, a number that is out of range, or a broken constraint.
        (1054, _) | (_, "22" | "23") => ErrorKind::BadCounter,
        _ => ErrorKind::Other,
    };
    Error::new(kind, error)
}
