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
use std::marker::PhantomData;
use std::path::Path;
use std::sync::Arc;

use self::table::{Operation, Request};
use self::writer::Writer;
use crate::store::error::Error;
use crate::store::failover::Attempt;
use crate::store::failure::Failure;
use crate::store::handle::Store;
use crate::store::hybrid::{self, Kind};
use crate::store::server::{Change, Reply, Server};
use crate::store::service::store;
use crate::store::values::Block;
use crate::store::verdict::{Grant, Permit};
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
/// let ids = CoalesceLayer::new().layer(sqlite.values::<i64>());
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
    store: Store,
    values: PhantomData<fn() -> T>,
}

store!(Sqlite, timeout = "2 s", retry_for = "10 s", sequence = "row");

impl Sqlite {
    /// Takes the path of the file, and the name of the counter. It does not open the file yet.
    ///
    /// A relative path is resolved now, against the current directory. Fails on a URL, on an
    /// in-memory database, and on a name with a NUL character.
    pub fn new(path: impl AsRef<Path>, name: &str) -> Result<Self, Error> {
        let path = location::resolve(path.as_ref()).map_err(|failure| failure.at(STORE))?;
        Store::local(STORE, File(Writer::new(path))).select(name).map(Self::wrap)
    }

    /// Takes `sqlite:PATH` or `sqlite://PATH`, without the scheme and its colon.
    pub(crate) fn from_url(rest: &str, name: &str) -> Result<Self, Error> {
        let (path, options) = location::from_url(rest).map_err(|failure| failure.at(STORE))?;
        let mut sqlite = Self::new(path, name)?;
        sqlite.store.settings_mut().hybrid = options.hybrid;
        Ok(sqlite)
    }
}

impl<T> Sqlite<T> {
    /// Makes it a [hybrid counter](crate::store#hybrid-counters) on this machine's clock, which
    /// stays unique when an older copy of the file is restored. The default is a plain counter.
    #[must_use]
    pub fn hybrid(mut self, hybrid: bool) -> Self {
        self.store.settings_mut().hybrid = Some(hybrid);
        self
    }
}

/// The database file, which is the store's only server.
struct File(Writer);

impl File {
    async fn run(&self, at: &Attempt, operation: Operation) -> Result<Range<i64>, Failure> {
        let request = Request { name: at.name.clone(), operation };
        let outcome = self.0.submit(request, at.timeout).await;
        outcome.map_err(|failure| failure.about(self.0.path().display()))
    }
}

impl Server for File {
    fn advance<'a>(&'a self, at: &'a Attempt, count: Count) -> Reply<'a, Grant> {
        Box::pin(async move {
            let is_hybrid = at.hybrid == Some(true);
            let range = self.run(at, Operation::Advance { count, is_hybrid }).await?;
            Permit::untested().grant(Kind::Plain, Block::starting_at(range.first(), range.count()))
        })
    }

    fn current<'a>(&'a self, at: &'a Attempt) -> Reply<'a, i128> {
        Box::pin(async { Ok(self.run(at, Operation::Read).await?.last().into()) })
    }

    fn check<'a>(&'a self, at: &'a Attempt) -> Reply<'a, i128> {
        Box::pin(async {
            let last = self.run(at, Operation::Check).await?.last();
            Ok(hybrid::local_base(last, at.hybrid).into())
        })
    }

    fn change<'a>(&'a self, at: &'a Attempt, change: Change) -> Reply<'a, ()> {
        Box::pin(async move {
            if !matches!(change, Change::RaiseTo(_)) {
                self.run(at, Operation::Create).await?;
            }
            let Some(value) = change.value() else { return Ok(()) };
            self.run(at, Operation::RaiseTo(value)).await.map(drop)
        })
    }

    fn enforces_timeout(&self) -> bool {
        true
    }

    fn select(&self, name: &str) -> Result<Option<Arc<dyn Server>>, Failure> {
        table::name(name).map(|_| None)
    }

    fn debug(&self, f: &mut fmt::DebugStruct<'_, '_>) {
        f.field("path", &self.0.path());
    }
}
