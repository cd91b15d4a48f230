//! The PostgreSQL store.
//!
//! `row` and `check` turn each operation into requests. The `pool` of a server passes them to its
//! `scheduler`, which decides what is sent together, and `wire` sends the resulting statements.

mod check;
mod connection;
mod errors;
mod pool;
mod row;
mod scheduler;
mod sql;
mod url;
mod wire;

use std::num::NonZeroUsize;

pub(crate) use self::row::Row;
use self::sql::Table;
use crate::Timestamp;
use crate::store::error::Error;
use crate::store::remote::{Counter, Remote};
use crate::store::service::store;
use crate::store::values::Values;

/// A counter in PostgreSQL: a row of `counters (name text PRIMARY KEY, last bigint NOT NULL)`.
///
/// ```
/// use tower::Layer;
/// use tower_coalesce::{CoalesceLayer, store::Postgres};
///
/// let postgres = Postgres::new("postgres://app:secret@db.example/shop", "orders")?;
/// let ids = CoalesceLayer::new().close_on_regression(true).layer(postgres.values::<i64>());
/// # Ok::<_, tower_coalesce::store::Error>(())
/// ```
///
/// Make the row once, with [`create`](Self::create). A request is one round trip and one
/// transaction, which leaves nothing behind in its session, so a pooler in transaction mode works.
///
/// The store has at most eight connections to a node. Requests of any [`sequence`](Self::sequence)
/// that wait for one leave together in one statement, where a row that is missing, full or locked
/// concerns only its own callers. That wait counts against `timeout` only while the node is silent.
///
/// # When the values are safe
///
/// A plain counter is safe as long as no commit is lost: the server runs with `fsync` on, only a
/// synchronous standby is ever promoted, and nobody lowers the row or restores an older copy of it.
/// With an asynchronous standby, use a [`hybrid`](Self::hybrid) one. Each request turns
/// `synchronous_commit` on for itself, and an attempt fails if its wait for the standby is cancelled.
///
/// # What `check` refuses
///
/// A missing row, a user who may not update it, a server that is read-only, and for a plain counter
/// `fsync` off. Unless [`table`](Self::table) is set, also a counter that several schemas hold.
pub struct Postgres<T = Timestamp> {
    pub(crate) backend: Remote<Row>,
    pub(crate) values: Values<T>,
}

store!(Postgres, timeout = "2 s", retry_for = "10 s", sequence = "row");

impl Postgres {
    /// Takes `postgres://USER:PASSWORD@HOST[:PORT][,HOST…]/DATABASE[?NAME=VALUE…]`, or libpq's
    /// `NAME=VALUE` pairs. Of several hosts, the one that accepts writes is used.
    ///
    /// An `sslmode` of `require`, `verify-ca` or `verify-full` demands TLS, and verifies the
    /// certificate and the name. So do `sslrootcert`, `sslcert` and `sslkey`, whose files are read
    /// now. Without any of them, TLS is used if it works, and plain text otherwise. With
    /// `sslmode=disable`, and on a Unix socket, it is always plain text.
    ///
    /// Fails on a bad URL or file, and on a name with a NUL character.
    pub fn new(url: &str, counter: &str) -> Result<Self, Error> {
        Ok(Self {
            backend: Remote::new(url::parse(url), Row::new(counter))?,
            values: Values::new(),
        })
    }
}

impl<T> Postgres<T> {
    /// Uses this table, whatever the search path. The default is the first `counters` on that path,
    /// which behind a pooler another client may have changed.
    ///
    /// Both are quoted as identifiers, so their case counts. Fails on one that is empty, is longer
    /// than 63 bytes, or has a NUL character.
    pub fn table(mut self, schema: &str, name: &str) -> Result<Self, Error> {
        let table = Table::new(schema, name).map_err(|failure| failure.at(Row::STORE))?;
        self.backend.counter.id.table = table;
        Ok(self)
    }

    /// Makes it a [hybrid counter](crate::store#hybrid-counters), which stays unique when the
    /// server loses commits. The default is a plain one.
    #[must_use]
    pub fn hybrid(mut self, hybrid: bool) -> Self {
        self.backend.counter.is_hybrid = hybrid;
        self
    }

    /// Sets the most connections to each server. The default is 8.
    ///
    /// Connections are opened as they are needed. One that is idle for 30 s is closed, unless it
    /// is the last. With fewer connections, requests wait longer and share larger statements.
    ///
    /// The returned store no longer shares connections with its earlier clones, so call this before
    /// [`sequence`](Self::sequence).
    #[must_use]
    pub fn max_connections(mut self, max: NonZeroUsize) -> Self {
        self.backend.counter.max_connections = max.get();
        // This replaces the pools, which keep the limit that they started with.
        self.backend.cluster.change_credentials(|_| {});
        self
    }

    /// Asks `password` for the password of each new connection, so that it can rotate.
    ///
    /// The wait counts against the attempt's timeout, and an error is retried.
    ///
    /// ```
    /// use tower_coalesce::store::Postgres;
    ///
    /// let postgres = Postgres::new("postgres://app@db.example/shop", "orders")?
    ///     .password_with(|| tokio::fs::read_to_string("/run/secrets/password"));
    /// # Ok::<_, tower_coalesce::store::Error>(())
    /// ```
    #[must_use]
    pub fn password_with<F, E>(mut self, password: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.backend.cluster.change_credentials(|it| it.set_password(password));
        self
    }
}
