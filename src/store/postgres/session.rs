//! Runs a transaction on a server, and judges how it ended.

use std::time::Duration;

use tokio::sync::Semaphore;
use tokio_postgres::error::{DbError, Severity};
use tokio_postgres::{Error, SimpleQueryMessage};

use super::connection::Connection;
use super::url::Config;
use crate::store::cluster::Node;
use crate::store::error::{Failure, Kind, io_cause};
use crate::store::pool::Pool;

/// Each is a process on the server, which allows 100 by default.
const MAX_CONNECTIONS: usize = 8;

pub(super) type Server = Node<Config, Sessions>;

pub(super) struct Sessions {
    pool: Pool<Connection>,
    permits: Semaphore,
}

impl Default for Sessions {
    fn default() -> Self {
        Self { pool: Pool::default(), permits: Semaphore::new(MAX_CONNECTIONS) }
    }
}

/// The first column of each row, where that is an integer.
type Rows = Vec<Option<i64>>;

impl Server {
    /// Runs `sql` and commits it durably. The inner error is the server's refusal of the statement.
    ///
    /// It all goes in one simple query, which is one transaction. So a client that stalls cannot
    /// hold the row's lock, and there is no prepared statement or setting for a pooler to pass on.
    pub(super) async fn commit(
        &self,
        sql: &str,
        timeout: Duration,
    ) -> Result<Result<Rows, Error>, Failure> {
        // At a stricter level, concurrent updates fail. Without `statement_timeout`, each attempt
        // that gave up on a locked row would leave a backend waiting for it. `client_min_messages`
        // could hide the warning that is looked for below.
        let sql = format!(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit = on; \
             SET LOCAL statement_timeout = {}; SET LOCAL client_min_messages = warning; {sql}",
            timeout.as_millis().clamp(1, i32::MAX as u128),
        );
        let _permit = self.state.permits.acquire().await;
        let mut lease = self.state.pool.lease(|| Connection::open(self)).await?;
        let (result, notices) = lease.connection.query(&sql).await;
        lease.finish(match (result, notices.into_iter().find(is_unreplicated)) {
            (_, Some(warning)) => {
                let what = "the commit may not have reached the synchronous standby";
                Err(Failure::new(Kind::Unavailable, what).because(warning))
            }
            (Ok(messages), None) => Ok(Ok(messages.iter().filter_map(first_column).collect())),
            // A standby's refusal gives up the connection, since its name may lead elsewhere now.
            (Err(error), None) if error.as_db_error().map(kind) == Some(Kind::BadCounter) => {
                Ok(Err(error))
            }
            (Err(error), None) => Err(classify(error, "request failed".to_owned())),
        })
    }
}

/// A commit whose wait for the standby is cancelled succeeds, with only this warning. Its text is
/// translated and its code is generic, so it is known by the function that raises it.
fn is_unreplicated(notice: &DbError) -> bool {
    notice.routine() == Some("SyncRepWaitForLSN")
        || notice.message().contains("synchronous replication")
}

fn first_column(message: &SimpleQueryMessage) -> Option<Option<i64>> {
    let SimpleQueryMessage::Row(row) = message else { return None };
    Some(row.try_get(0).ok().flatten().and_then(|text| text.parse().ok()))
}

pub(super) fn classify(error: Error, what: String) -> Failure {
    match error.as_db_error() {
        Some(refusal) => Failure::new(kind(refusal), what).because(error),
        None if error.is_closed() || io_cause(&error).is_some() => {
            Failure::connection("connection failed", error)
        }
        None => Failure::permanent(what).because(error),
    }
}

fn kind(error: &DbError) -> Kind {
    /// PgBouncer gives all its errors the code 08P01.
    const POOLER_REFUSALS: [&str; 4] =
        ["authentication failed", "no such", "SSL required", "unsupported startup parameter"];

    let code = error.code().code();
    let ends_session = error.parsed_severity() != Some(Severity::Error);
    match code.get(..2).unwrap_or_default() {
        "08" if POOLER_REFUSALS.iter().any(|text| error.message().contains(text)) => {
            Kind::Permanent
        }
        // Connection, rollback, resources, operator (timeouts and shutdowns), system.
        "08" | "40" | "53" | "57" | "58" if ends_session => Kind::Disconnected,
        "08" | "40" | "53" | "57" | "58" => Kind::Unavailable,
        // A standby, and `lock_timeout`.
        _ if matches!(code, "25006" | "55P03") => Kind::Unavailable,
        _ if ends_session => Kind::Permanent,
        _ => Kind::BadCounter,
    }
}
