mod connection;
mod session;
mod url;

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use postgres_protocol::escape::escape_literal;
use tokio_postgres::error::SqlState;

use self::session::{Server, Sessions, classify};
use self::url::Config;
use super::cluster::Cluster;
use super::error::{Error, Failure, Kind};
use super::service::{Block, store};
use crate::{Count, Timestamp};

const STORE: &str = "PostgreSQL";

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
/// It opens at most eight connections to a host.
///
/// # When the values are safe
///
/// As long as no commit is lost: the server runs with `fsync` on, only a synchronous standby is ever
/// promoted, and nobody lowers the row or restores an older copy of it. Each request turns
/// `synchronous_commit` on for itself, and an attempt fails if its wait for the standby is cancelled.
pub struct Postgres<T = Timestamp> {
    cluster: Cluster<Config, Sessions>,
    counter: Row,
    values: PhantomData<fn() -> T>,
}

store!(Postgres, timeout = "2 s");

impl Postgres {
    /// Takes `postgres://USER:PASSWORD@HOST[:PORT][,HOST…]/DATABASE[?NAME=VALUE…]`, or libpq's
    /// `NAME=VALUE` pairs. Of several hosts, the one that accepts writes is used.
    ///
    /// An `sslmode` of `require`, `verify-ca` or `verify-full` demands TLS, and verifies the
    /// certificate and the name. So do `sslrootcert`, `sslcert` and `sslkey`, whose files are read
    /// now. Without any of them, TLS is used if it works, and plain text otherwise.
    ///
    /// Fails on a bad URL or file, and on a name with a NUL character.
    pub fn new(url: &str, counter: &str) -> Result<Self, Error> {
        let cluster = url::parse(url).and_then(|servers| Cluster::new(STORE, servers));
        let cluster = cluster.map_err(|failure| failure.at(STORE))?;
        Ok(Self { cluster, counter: Row::new(counter)?, values: PhantomData })
    }
}

impl<T> Postgres<T> {
    /// Another row, with the same settings and on the same connections.
    pub fn sequence(&self, counter: &str) -> Result<Self, Error> {
        Ok(Self { counter: Row::new(counter)?, ..self.clone() })
    }

    /// Makes the table and the row, at zero, if they are missing.
    ///
    /// Call it when setting up, not at every start: it would start a lost row from zero again,
    /// where a request would have failed.
    pub async fn create(&self) -> Result<(), Error> {
        let (row, timeout) = (&self.counter, self.cluster.timeout);
        self.cluster.run(|server| async move { row.create(&server, timeout).await }).await
    }
}

#[derive(Clone)]
struct Row {
    name: Arc<str>,
}

impl Row {
    fn new(name: &str) -> Result<Self, Error> {
        if name.contains('\0') {
            let what = format!("bad counter name {name:?}: text cannot hold a NUL character");
            return Err(Failure::permanent(what).at(STORE));
        }
        Ok(Self { name: name.into() })
    }

    async fn advance(
        &self,
        server: &Server,
        count: Count,
        timeout: Duration,
    ) -> Result<Block, Failure> {
        // Not an upsert, which would count from zero again if the row were lost.
        let name = escape_literal(&self.name);
        let sql =
            format!("UPDATE counters SET last = last + {count} WHERE name = {name} RETURNING last");
        let bad = |what| Failure::new(Kind::BadCounter, what);
        let name = &self.name;
        let rows = server.commit(&sql, timeout).await?.map_err(|error| match error.code() {
            Some(&SqlState::UNDEFINED_TABLE) => {
                bad("the table `counters` is missing; `create` makes it".to_owned()).because(error)
            }
            _ => classify(error, format!("cannot advance {name:?}")),
        })?;
        match &rows[..] {
            [] => Err(bad(format!("no counter is named {name:?}; `create` makes one"))),
            [Some(last)] => Ok(Block::ending_at(*last, count)),
            _ => Err(bad(format!("the counter {name:?} is not one row with an integer"))),
        }
    }

    async fn create(&self, server: &Server, timeout: Duration) -> Result<(), Failure> {
        const TABLE: &str = "CREATE TABLE counters (name text PRIMARY KEY, last bigint NOT NULL)";
        /// What is said to the slower of two who create a table at once.
        const RACES: [SqlState; 3] =
            [SqlState::DUPLICATE_OBJECT, SqlState::DUPLICATE_TABLE, SqlState::UNIQUE_VIOLATION];

        let name = escape_literal(&self.name);
        let insert = format!(
            "INSERT INTO counters (name, last) VALUES ({name}, 0) ON CONFLICT (name) DO NOTHING"
        );
        let mut result = server.commit(&insert, timeout).await?;
        // Not `IF NOT EXISTS`, which looks only in the first schema of the search path. It would
        // hide a table in a later one, and with it the counter.
        if result.as_ref().is_err_and(|error| error.code() == Some(&SqlState::UNDEFINED_TABLE)) {
            result = server.commit(&format!("{TABLE}; {insert}"), timeout).await?;
        }
        if result.as_ref().is_err_and(|error| error.code().is_some_and(|code| RACES.contains(code)))
        {
            result = server.commit(&insert, timeout).await?;
        }
        result.map(drop).map_err(|error| classify(error, format!("cannot create {:?}", self.name)))
    }
}
