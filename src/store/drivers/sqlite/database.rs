//! The connection to the file at a path, and its transactions.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io, thread};

use rusqlite::{Connection, OpenFlags, TransactionBehavior};

use super::errors::READ_ONLY;
use super::files::{self, Files};
use super::table::{self, Operation, Outcome, Request};
use crate::store::error::ErrorKind;
use crate::store::failure::{Failure, Fault};

/// How often a locked file is tried. SQLite's own handler backs off to 100 ms, and would seldom
/// find the file free between the commits of a busy process.
pub(super) const LOCK_POLL: Duration = Duration::from_millis(1);
/// After this many tries a transaction fails as `Locked`, and the writer looks at its queue again.
const LOCK_TRIES: i32 = 20;

pub(super) struct Database {
    path: PathBuf,
    open: Option<Open>,
    /// Whether this store has made the file, and has yet to choose its journal mode.
    is_new: bool,
}

struct Open {
    connection: Connection,
    files: Files,
}

impl Database {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, open: None, is_new: false }
    }

    /// Runs the requests in one transaction, and returns their outcomes once it is on disk.
    pub(super) fn transact(&mut self, requests: &[&Request]) -> Result<Vec<Outcome>, Failure> {
        let may_create = requests.iter().any(|request| request.operation == Operation::Create);
        let mut open = match self.open.take_if(|open| open.files.are_in_place()) {
            Some(open) => open,
            None => self.reopen(may_create)?,
        };
        let result = open.transact(requests);
        if open.files.any_was_removed() {
            // Other processes may already be using the new file, so the outcomes are discarded.
            self.open = Some(open);
            return Err(replaced_in_use());
        }
        // A new connection notices when the cause has been fixed, such as the file's permissions.
        let is_usable = result.as_ref().err().is_none_or(|failure| failure.fault == Fault::Locked);
        self.open = is_usable.then_some(open);
        result
    }

    /// Connects to the file that is at the path now.
    ///
    /// If that fails, an old connection stays open, so that its log can still be recognized.
    fn reopen(&mut self, may_create: bool) -> Result<Open, Failure> {
        let exists = self.inspect(may_create)?;
        let found = Files::at(&self.path);
        if let Some(old) = &self.open {
            // If only the log was removed, the old connection can still save the commits in it.
            if old.files.has_same_database(&found) {
                old.checkpoint()?;
            }
            // SQLite would apply the old log to the new file, and corrupt it.
            if exists && old.files.shares_log_with(&found) {
                let what = "the file or a part of its log was replaced while in use; put it back, \
                    or remove the -wal and -shm files before any client starts";
                return Err(Failure::new(Fault::Permanent(ErrorKind::Unsafe), what));
            }
        }
        self.open = None;

        let mut flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        flags.set(OpenFlags::SQLITE_OPEN_CREATE, !exists);
        let mut connection = Connection::open_with_flags(&self.path, flags)?;
        self.is_new |= !exists;
        let opened = if exists { found } else { Files::at(&self.path) };
        connection.busy_handler(Some(|tries| {
            thread::sleep(LOCK_POLL);
            tries < LOCK_TRIES
        }))?;
        // With a rollback journal, `FULL` does not flush the journal's removal, which is the commit.
        // On macOS, only `fullfsync` flushes the drive's cache.
        connection.execute_batch("PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON")?;
        if self.is_new {
            self.start_log(&mut connection)?;
            self.is_new = false;
        }
        // The first read opens the log.
        connection.query_row("PRAGMA schema_version", [], |_| Ok(()))?;
        let files = Files::at(&self.path);
        if !files.has_same_database(&opened) {
            return Err(replaced_in_use());
        }
        // Connections in one process share the `-shm` file, even after it was deleted.
        if files.has_partial_log() {
            let what = "the file's log was deleted, and another connection in this process still \
                has it open; restart the process";
            return Err(Failure::new(Fault::Unavailable, what));
        }
        Ok(Open { connection, files })
    }

    /// Returns whether the file exists. Fails if it can be neither used nor created.
    fn inspect(&self, may_create: bool) -> Result<bool, Failure> {
        let fail = |kind, what| Failure::new(Fault::Permanent(kind), what);
        Err(match fs::metadata(&self.path) {
            Ok(file) if !file.is_file() => fail(ErrorKind::Config, "it is not a regular file"),
            // SQLite would leave a read-only log beside it, which blocks writes later.
            Ok(file) if file.permissions().readonly() => fail(ErrorKind::Denied, READ_ONLY),
            Ok(_) => return Ok(true),
            Err(error) => match error.kind() {
                io::ErrorKind::NotFound if !may_create => fail(
                    ErrorKind::NoCounter,
                    "the file does not exist; check the path. `create` makes it, with the counter \
                     at zero, so follow that with `raise_to` if the counter ever existed",
                ),
                io::ErrorKind::NotFound if self.path.parent().is_some_and(|it| it.is_dir()) => {
                    return Ok(false);
                }
                io::ErrorKind::NotFound => fail(ErrorKind::Config, "its directory does not exist"),
                io::ErrorKind::PermissionDenied => {
                    fail(ErrorKind::Denied, "this user may not enter its directory").because(error)
                }
                _ => fail(ErrorKind::Config, "the path cannot be used").because(error),
            },
        })
    }

    /// Gives a new file a write-ahead log, with which a commit needs only one flush.
    fn start_log(&self, connection: &mut Connection) -> Result<(), Failure> {
        // A deleted database may have left its log. SQLite removes the `-wal` file, but trusts the
        // `-shm` file while another process has it open. No connection to an empty file uses it.
        let lock = connection.transaction_with_behavior(TransactionBehavior::Exclusive)?;
        if fs::metadata(&self.path).is_ok_and(|file| file.len() == 0) {
            _ = fs::remove_file(files::sibling(&self.path, "-shm"));
        }
        lock.rollback()?;
        Ok(connection.query_row("PRAGMA journal_mode = WAL", [], |_| Ok(()))?)
    }
}

impl Open {
    fn transact(&mut self, requests: &[&Request]) -> Result<Vec<Outcome>, Failure> {
        let mut operations = requests.iter().map(|request| request.operation);
        let behavior = if operations.clone().all(|operation| operation == Operation::Read) {
            TransactionBehavior::Deferred
        } else {
            // With a rollback journal, `Immediate` would wait for readers only at the commit.
            TransactionBehavior::Exclusive
        };
        let transaction = self.connection.transaction_with_behavior(behavior)?;
        let outcomes = table::apply(&transaction, requests)?;
        transaction.commit()?;
        // A program that only sets up a counter exits before the connection closes. Its change is
        // already durable, but would be missing from a copy of the database file alone.
        if operations.any(|it| matches!(it, Operation::Create | Operation::RaiseTo(_))) {
            _ = self.checkpoint();
        }
        Ok(outcomes)
    }

    /// Moves the log's commits into the database file.
    fn checkpoint(&self) -> Result<(), Failure> {
        match self.connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))? {
            0 => Ok(()),
            _ => Err(Failure::new(Fault::Locked, "the file's log is locked by another connection")),
        }
    }
}

fn replaced_in_use() -> Failure {
    Failure::new(Fault::Unavailable, "the file was deleted or replaced during the request")
}
