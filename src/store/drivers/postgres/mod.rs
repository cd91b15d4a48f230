//! The PostgreSQL store.
//!
//! Imports go one way: `url`, `sql`, `table` and `scheduler`, then `connection`, then `wire` and
//! `pool`, and then the operations in `row`, `verify` and `check`. `database` offers those to the store.
//!
//! The `pool` of a server passes each request to its `scheduler`, which decides what is sent
//! together, and `wire` sends the resulting statements.

mod check;
mod connection;
mod database;
mod errors;
mod login;
mod pool;
mod row;
mod scheduler;
mod sql;
mod table;
mod url;
mod verify;
mod wire;

use std::marker::PhantomData;
use std::num::NonZeroUsize;
use std::sync::Arc;

use self::database::Database;
use self::sql::Table;
use crate::Timestamp;
use crate::store::error::Error;
use crate::store::handle::Store;
use crate::store::service::store;

const STORE: &str = "PostgreSQL";

/// A counter in PostgreSQL.
///
/// Each counter is one row of the table `counters (name text PRIMARY KEY, last bigint NOT NULL)`.
///
/// ```
/// use tower::Layer;
/// use tower_coalesce::{CoalesceLayer, store::Postgres};
///
/// let postgres = Postgres::new("postgres://app:secret@db.example/shop", "orders")?;
/// let ids = CoalesceLayer::new().layer(postgres.values::<i64>());
/// # Ok::<_, tower_coalesce::store::Error>(())
/// ```
///
/// Create the row once, with [`create`](Self::create). A request is one round trip and one
/// transaction. It leaves no state in its session, so a pooler in transaction mode works.
///
/// Clones and [sequences](Self::sequence) share a pool of [connections](Self::max_connections).
/// Requests that wait for a connection are sent together in one statement. Each request gets the
/// same result as it would alone, so a row that is missing, locked or at its maximum fails only its
/// own callers.
///
/// `timeout` restarts whenever the server answers any statement, so a request does not time out just
/// because the pool is busy.
///
/// # Safety of the values
///
/// The store [verifies the server](crate::store#verification), and notices when another server
/// answers, even behind a pooler. `check` also makes a request and rolls it back, so it finds a
/// trigger or rule that keeps the counter from rising. Unless [`table`](Self::table) is set, `check`
/// refuses a counter that several schemas hold.
///
/// Each request turns on `synchronous_commit` for its own transaction. An attempt fails if its wait
/// for the standby is cancelled.
pub struct Postgres<T = Timestamp> {
    store: Store,
    values: PhantomData<fn() -> T>,
}

store!(Postgres, timeout = "2 s", retry_for = "10 s", sequence = "row");

impl Postgres {
    /// Returns a store for the row named `counter`. It connects on first use.
    ///
    /// `url` is `postgres://USER:PASSWORD@HOST[:PORT][,HOST…]/DATABASE[?NAME=VALUE…]`, or libpq's
    /// `NAME=VALUE` pairs. If it lists several servers, the store uses the one that accepts writes.
    ///
    /// An `sslmode` of `require`, `verify-ca` or `verify-full` requires TLS, and verifies the
    /// server's certificate and name. The parameters `sslrootcert`, `sslcert` and `sslkey` also
    /// require TLS, and this method reads their files. Without any of these settings, the store
    /// encrypts if the server offers TLS, but does not verify the server, as in libpq. With
    /// `sslmode=disable`, and on a Unix socket, the store always uses plain text. It sends a
    /// clear-text password over unencrypted TCP only with `sslmode=disable`, or to a loopback address.
    ///
    /// The parameter `schema`, `search_path` or `currentSchema` selects the table `counters` in that
    /// schema. See [`Any`](crate::store::Any#parameters) for the parameters of every store.
    ///
    /// # Errors
    ///
    /// Fails if the URL or one of its files is invalid, or if `counter` contains a NUL character.
    pub fn new(url: &str, counter: &str) -> Result<Self, Error> {
        let hosts = url::parse(url).map_err(|failure| failure.at(STORE))?;
        let databases: Arc<[_]> = hosts.iter().map(|(_, it)| Database::name(it)).collect();
        let open =
            move |address, config: &_, _: &Arc<()>| Database::new(address, config, &databases);
        let schema = hosts.first().and_then(|(_, config)| config.schema.clone());
        let postgres =
            Self::wrap(Store::remote(STORE, hosts, |it| it.options, open)?.select(counter)?);
        match schema {
            Some(schema) => postgres.table(&schema, "counters"),
            None => Ok(postgres),
        }
    }
}

impl<T> Postgres<T> {
    /// Sets the table that holds the counter. The default is the first table named `counters` on
    /// the search path.
    ///
    /// Both names are quoted as identifiers, so they are case-sensitive.
    ///
    /// # Errors
    ///
    /// Fails if a name is empty, is longer than 63 bytes, or contains a NUL character.
    pub fn table(mut self, schema: &str, name: &str) -> Result<Self, Error> {
        let table = Table::new(schema, name).map_err(|failure| failure.at(STORE))?;
        self.store.settings_mut().change_counter().table = Some(table.to_string().into());
        Ok(self)
    }

    /// Sets whether the counter is [hybrid](crate::store#hybrid-counters), which keeps its values
    /// unique when the server loses commits. By default the stored value decides.
    ///
    /// With `true`, the first request makes a plain counter hybrid. This cannot be undone.
    #[must_use]
    pub fn hybrid(mut self, hybrid: bool) -> Self {
        self.store.settings_mut().hybrid = Some(hybrid);
        self
    }

    /// Sets the maximum number of connections to each server. The default is 8.
    ///
    /// Connections are opened as they are needed. A connection that is idle for 30 s is closed,
    /// unless it is the last one. With fewer connections, requests wait longer and share larger
    /// statements.
    ///
    /// The returned store no longer shares connections with its earlier clones, so call this before
    /// [`sequence`](Self::sequence).
    #[must_use]
    pub fn max_connections(mut self, max: NonZeroUsize) -> Self {
        self.store.reconnect_with().max_connections = Some(max);
        self
    }

    /// Calls `password` for each new connection, so that the password can rotate.
    ///
    /// The call counts towards the attempt's timeout. An error is treated as a transient failure.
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
        self.store.reconnect_with().set_password(password);
        self
    }
}
