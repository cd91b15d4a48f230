// Each module imports only from those below it.
mod writer;

mod database;

mod journal;
mod log;

mod handle;
mod status;

mod connection;
mod files;
mod location;
mod table;

mod errors;

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use self::table::{Operation, Request};
use self::writer::Writer;
use crate::store::backend::{Backend, Setting};
use crate::store::driver::Driver;
use crate::store::error::Error;
use crate::store::failure::Failure;
use crate::store::retry::TIMEOUT;
use crate::store::service::store;
use crate::store::supervised::Supervised;
use crate::store::values::Values;
use crate::{Count, Range, Timestamp};

const STORE: &str = "SQLite";

/// A counter in an SQLite file: a row of `counters (name text PRIMARY KEY, last bigint NOT NULL)`.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower::BoxError> {
/// use tower::Layer;
/// use tower_coalesce::{CoalesceLayer, store::Sqlite};
///
/// # let directory = tempfile::tempdir()?;
/// # let path = directory.path().join("counters.db");
/// let sqlite = Sqlite::new(path, "orders")?;
/// sqlite.create().await?; // Once, when you set up the store.
///
/// let ids = CoalesceLayer::new().close_on_regression(true).layer(sqlite.values::<i64>());
/// assert_eq!(ids.fresh().await?, 1);
/// # Ok(())
/// # }
/// ```
///
/// It needs no server, and processes on one machine can share the file. Only
/// [`create`](Self::create) makes the file, the table or a row.
///
/// The store does its I/O on a thread of its own, which starts at the first request and ends when
/// the last clone is dropped. Waiting requests of every [`sequence`](Self::sequence) share one
/// commit. Timeouts need a Tokio runtime with timers.
///
/// # When the values are safe
///
/// Every commit is flushed to disk before its values are returned. A plain counter is safe as long
/// as the disk keeps what it has flushed, and nobody lowers the row or restores an older copy.
///
/// - **Do not use a network file system.** SQLite's locks are not reliable there, so two machines
///   could get the same values.
/// - **Keep the `-wal` file with the database.** It holds the latest commits. In a container, mount
///   the directory and not the file alone.
///
/// # Sharing your application's file
///
/// Prefer a separate file. SQLite allows one writer at a time, so a caller that waits for a value
/// while it holds a write transaction on the same file blocks its own request. That request fails
/// after `retry_for`. The store never changes the journal mode of a file that it did not create.
///
/// # What `check` refuses
///
/// A missing file, table or row; a file that is not a database, is read-only or stays locked; and a
/// row that holds no integer.
pub struct Sqlite<T = Timestamp> {
    backend: Supervised<Row>,
    values: Values<T>,
}

store!(Sqlite, timeout = "2 s", retry_for = "10 s", sequence = "row");

impl Sqlite {
    /// Takes the path of the file, and the name of the counter. It does not open the file yet.
    ///
    /// A relative path is resolved now, against the current directory. Fails on a URL, on an
    /// in-memory database, and on a name with a NUL character.
    pub fn new(path: impl AsRef<Path>, name: &str) -> Result<Self, Error> {
        let row = Row::new(path.as_ref(), name).map_err(|failure| failure.at(STORE))?;
        Ok(Self { backend: Supervised::configurable(STORE, row, Row::with), values: Values::new() })
    }

    /// Takes `sqlite:PATH` or `sqlite://PATH`, without the scheme and its colon.
    pub(crate) fn from_url(rest: &str, name: &str) -> Result<Self, Error> {
        Self::new(location::from_url(rest).map_err(|failure| failure.at(STORE))?, name)
    }
}

impl<T> Sqlite<T> {
    /// Makes it a [hybrid counter](crate::store#hybrid-counters) on this machine's clock, which
    /// stays unique when an older copy of the file is restored. The default is a plain counter.
    #[must_use]
    pub fn hybrid(mut self, hybrid: bool) -> Self {
        self.backend.set(Setting::Hybrid(hybrid));
        self
    }
}

/// The driver for one counter.
#[derive(Clone)]
struct Row {
    writer: Arc<Writer>,
    name: Arc<str>,
    is_hybrid: bool,
    timeout: Duration,
}

impl Row {
    fn new(path: &Path, name: &str) -> Result<Self, Failure> {
        let writer = Arc::new(Writer::new(location::resolve(path)?));
        Ok(Self { writer, name: table::name(name)?, is_hybrid: false, timeout: TIMEOUT })
    }

    fn with(&self, setting: &Setting) -> Self {
        match *setting {
            Setting::Hybrid(is_hybrid) => Self { is_hybrid, ..self.clone() },
            Setting::Timeout(timeout) => Self { timeout, ..self.clone() },
            _ => self.clone(),
        }
    }

    async fn run(&self, operation: Operation) -> Result<Range<i64>, Error> {
        let request = Request { name: self.name.clone(), operation };
        // Giving up before the attempt times out lets the error say that the file is locked.
        let outcome = self.writer.submit(request, self.timeout / 2).await;
        outcome.map_err(|failure| failure.at(self.writer.path().display()))
    }
}

impl Driver for Row {
    async fn advance(&self, count: Count) -> Result<Range<i64>, Error> {
        self.run(Operation::Advance { count, is_hybrid: self.is_hybrid }).await
    }

    async fn current(&self) -> Result<i64, Error> {
        Ok(self.run(Operation::Read).await?.last())
    }

    async fn check(&self) -> Result<(), Error> {
        self.run(Operation::Check).await.map(drop)
    }

    async fn create(&self) -> Result<(), Error> {
        self.run(Operation::Create).await.map(drop)
    }

    async fn raise_to(&self, value: i64) -> Result<(), Error> {
        self.run(Operation::RaiseTo(value)).await.map(drop)
    }

    fn sequence(&self, name: &str) -> Result<Self, Error> {
        Ok(Self { name: table::name(name)?, ..self.clone() })
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut f = f.debug_struct("Row");
        f.field("path", &self.writer.path()).field("name", &self.name);
        f.field("hybrid", &self.is_hybrid).finish()
    }
}
