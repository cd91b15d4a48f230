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
/// [`create`](Self::create) and [`create_above`](Self::create_above) make the file, the table or a
/// row.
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
/// The file must be on a local disk, because locks are not reliable on a network file system. On
/// Linux, the store refuses one with [`Unsafe`](crate::store::ErrorKind::Unsafe).
///
/// # The store's own file
///
/// A file whose only table is `counters` uses a rollback journal, so that one file holds every value
/// that was handed out. You can move it, or mount it alone in a container. Its directory must be
/// writable. If the file has a write-ahead log, the store removes the log, without losing its
/// commits, as soon as no other connection has the file open.
///
/// Processes take turns. `timeout` restarts whenever another process commits, so a request does not
/// fail just because many processes are ahead of it. A process that is paused during its turn, or
/// an open transaction of another program, makes requests fail after `retry_for`.
///
/// # Sharing your application's file
///
/// Prefer a separate file. SQLite allows one writer at a time, so a caller that waits for a value
/// while it holds a write transaction on the same file blocks its own request. With a rollback
/// journal, a read transaction does so too. That request fails after `retry_for`.
///
/// A file with other tables keeps its journal mode. If it has a write-ahead log, your application
/// checkpoints that log, and the store does so only if the log grows far beyond its usual size.
/// Requests fail with `Unsafe` where the log could lose commits:
///
/// - The file is mounted without its directory, or has a second hard link. Each path would get a
///   log of its own.
/// - The linked SQLite has the WAL-reset bug, which was fixed in 3.51.3, 3.50.7 and 3.44.6.
///
/// # What `check` refuses
///
/// `check` commits a trial update, so it fails where a request would: on an unsafe log; a missing
/// file, table or row; a file that is not a database, is read-only or stays locked; a full disk; a
/// row that holds no integer; and a trigger that undoes the update.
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
    /// Chooses whether this is a [hybrid counter](crate::store#hybrid-counters) on this machine's
    /// clock, which stays unique when an older copy of the file is restored.
    ///
    /// By default, a counter keeps its kind: it is hybrid if its stored value is 2^58 or more.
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
        let request = Request {
            name: at.name.clone(),
            operation,
            hybrid: at.hybrid,
            assume_safe: at.assume_safe,
        };
        let outcome = self.0.submit(request, at.timeout).await;
        outcome.map_err(|failure| failure.about(self.0.path().display()))
    }
}

impl Server for File {
    fn advance<'a>(&'a self, at: &'a Attempt, count: Count) -> Reply<'a, Grant> {
        Box::pin(async move {
            let range = self.run(at, Operation::Advance(count)).await?;
            // The transaction has tested the file, with the same result for either kind of counter.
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
        Box::pin(async move { self.run(at, Operation::Change(change)).await.map(drop) })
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
