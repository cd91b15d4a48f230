//! Opens a connection, runs transactions on it, and closes it.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::time::timeout;
use tokio_postgres::error::DbError;
use tokio_postgres::{AsyncMessage, Client, Error, SimpleQueryMessage};

use super::errors::{classify, code, is_unreplicated};
use super::login::{Driver, Route, log_in};
use super::scheduler::Limits;
use super::sql::{IS_STANDBY, Rows, set_limit};
use super::url::Config;
use crate::store::failure::{Failure, Fault};
use crate::store::remote::net::Address;
use crate::store::settings::ConnectionSettings;

/// How long a closing connection waits for its server process to end. A healthy one ends far sooner.
pub(super) const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

/// At a stricter level, concurrent updates fail, and a standby may refuse every query.
const ISOLATION: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED";

pub(super) struct Connection {
    client: Client,
    /// The task that uses the connection polls this itself, and so sees every notice that arrives
    /// before its reply. Dropping the driver closes the socket.
    driver: Option<Box<Driver>>,
    route: Route,
    is_busy: bool,
}

impl Connection {
    pub(super) async fn open(
        address: &Address,
        config: &Config,
        credentials: &ConnectionSettings,
    ) -> Result<Self, Failure> {
        let (client, driver, route) = log_in(address, config, credentials).await?;
        Ok(Self { client, driver: Some(Box::new(driver)), route, is_busy: false })
    }

    /// Runs `sql` and commits it durably.
    ///
    /// Everything is sent as one simple query, which is one transaction. So a client that stalls
    /// cannot hold a row's lock, and no prepared statement or setting stays in a pooler's session.
    pub(super) async fn commit(&mut self, sql: &str, limits: Limits) -> Result<Rows, Failure> {
        self.is_busy = true;
        let reply = timeout(limits.reply, self.transaction(sql, limits)).await;
        let result = reply.map_err(|_| Failure::timeout("reply", limits.reply))?;
        self.is_busy = false;
        result
    }

    async fn transaction(&mut self, sql: &str, limits: Limits) -> Result<Rows, Failure> {
        // `client_min_messages` could hide the warning that `is_unreplicated` looks for.
        let query = format!(
            "{ISOLATION}; SET LOCAL synchronous_commit = on; {}; {}; \
             SET LOCAL client_min_messages = warning; {sql}",
            set_limit("statement_timeout", limits.statement),
            set_limit("lock_timeout", limits.lock),
        );
        let failure = match self.rows(&query).await {
            Err(failure) if failure.leaves_connection_usable() => failure,
            result => return result,
        };
        // An error leaves an explicit transaction open, unless it came from the commit itself.
        if sql.starts_with("BEGIN") {
            self.rows("ROLLBACK").await?;
        }
        // A standby that lags may lack the table, or a column or permission that the primary has.
        let is_about_schema = code(&failure).is_some_and(|code| code.code().starts_with("42"));
        if is_about_schema && self.rows(&format!("{ISOLATION}; {IS_STANDBY}")).await? == [["t"]] {
            let what = "the server is a read-only standby; if the URL lacks the primary, add it";
            return Err(Failure::new(Fault::Unavailable, what));
        }
        Err(failure)
    }

    async fn rows(&mut self, sql: &str) -> Result<Rows, Failure> {
        let (result, notices) = self.query(sql).await;
        if let Some(warning) = notices.into_iter().find(is_unreplicated) {
            let what = "the commit may not have reached the synchronous standby";
            return Err(Failure::new(Fault::Unavailable, what).because(warning));
        }
        let messages = result.map_err(|error| classify(error, "request failed"))?;
        Ok(messages.iter().filter_map(columns).collect())
    }

    /// Returns when the server is ready for the next query, which is after the commit.
    async fn query(&mut self, sql: &str) -> (Result<Vec<SimpleQueryMessage>, Error>, Vec<DbError>) {
        let Self { client, driver, .. } = self;
        let mut reply = pin!(client.simple_query(sql));
        let (mut notices, mut failure) = (Vec::new(), None);
        let result = poll_fn(|cx| {
            // The first poll hands the query to the driver.
            if let ready @ Poll::Ready(_) = reply.as_mut().poll(cx) {
                return ready;
            }
            while let Some(Poll::Ready(message)) = driver.as_mut().map(|it| it.poll_message(cx)) {
                match message.transpose() {
                    Ok(Some(AsyncMessage::Notice(notice))) => notices.push(notice),
                    Ok(Some(_)) => {}
                    end => (*driver, failure) = (None, end.err()),
                }
            }
            reply.as_mut().poll(cx)
        })
        .await;
        // If the driver failed, its error has the cause. The client's error says only "closed".
        let result = result.map_err(|error| failure.filter(|_| error.is_closed()).unwrap_or(error));
        (result, notices)
    }

    /// Closes the connection, and waits a limited time for its server process to end.
    ///
    /// A process that waits for a synchronous standby notices neither a closed socket nor its
    /// `statement_timeout`. Only a cancel request ends it.
    pub(super) async fn close(self, limit: Duration) {
        let Self { client, driver: Some(driver), route, is_busy } = self else {
            return;
        };
        let token = client.cancel_token();
        drop(client);
        if is_busy {
            _ = timeout(limit, route.cancel(token)).await;
        }
        _ = timeout(CLOSE_TIMEOUT, driver).await;
    }
}

fn columns(message: &SimpleQueryMessage) -> Option<Vec<String>> {
    let SimpleQueryMessage::Row(row) = message else { return None };
    let column = |index| row.try_get(index).ok().flatten().unwrap_or_default().to_owned();
    Some((0..row.len()).map(column).collect())
}
