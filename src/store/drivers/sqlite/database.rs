//! The file at a path, and the transactions that a store runs when it has its turn.

use std::path::PathBuf;
use std::sync::Arc;

use rusqlite::{Connection, TransactionBehavior};

use super::errors::file_system;
use super::handle::{Handle, Lock};
use super::status::Status;
use super::table::{self, Operation, Outcome, Request};
use super::{connection, files, journal, log};
use crate::store::failure::{Failure, Fault};

pub(super) struct Database {
    path: PathBuf,
    status: Arc<Status>,
    handle: Option<Arc<Handle>>,
    /// Kept between transactions only if the file has no log.
    connection: Option<Connection>,
}

/// The time during which no other store uses the file.
pub(super) struct Turn<'a> {
    database: &'a mut Database,
    handle: Arc<Handle>,
    _lock: Lock,
}

impl Database {
    pub(super) fn new(path: PathBuf, status: Arc<Status>) -> Self {
        Self { path, status, handle: None, connection: None }
    }

    /// Waits for the other stores on the file that is at the path now. It has no time limit.
    pub(super) fn turn(&mut self, may_create: bool) -> Result<Turn<'_>, Failure> {
        loop {
            let handle = self.handle(may_create)?;
            let lock = match handle.try_lock().map_err(file_system)? {
                Some(lock) => lock,
                None => {
                    if self.connection.is_none() {
                        let is_own =
                            connection::peek(&self.path).and_then(|it| connection::is_own(&it));
                        self.status.set_own(is_own.unwrap_or(false));
                    }
                    self.status.while_queued(|| handle.lock()).map_err(file_system)?
                }
            };
            if handle.is_at(&self.path) {
                return Ok(Turn { database: self, handle, _lock: lock });
            }
        }
    }

    fn handle(&mut self, may_create: bool) -> Result<Arc<Handle>, Failure> {
        // On Windows, only an open connection keeps the file from being replaced unnoticed.
        let is_unpinned = cfg!(windows) && self.connection.is_none();
        if is_unpinned || !self.handle.as_ref().is_some_and(|handle| handle.is_at(&self.path)) {
            self.close();
        }
        if self.connection.is_none() && !files::inspect(&self.path, may_create)? {
            // SQLite makes the file, because only SQLite can close a descriptor of it safely.
            Connection::open(&self.path)?;
        }
        match &self.handle {
            Some(handle) => Ok(handle.clone()),
            None => Ok(self.handle.insert(Handle::open(&self.path).map_err(file_system)?).clone()),
        }
    }

    fn close(&mut self) {
        self.connection = None;
        if let Some(handle) = self.handle.take() {
            handle.release();
        }
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.close();
    }
}

impl Turn<'_> {
    /// Runs the requests in one transaction, and returns their outcomes once it is on disk.
    pub(super) fn transact(&mut self, requests: &[&Request]) -> Result<Vec<Outcome>, Failure> {
        let result = self.connect().and_then(|connection| self.commit(connection, requests));
        if !self.handle.is_at(&self.database.path) {
            // Other processes may already be using the new file, so the outcomes are discarded.
            let what = "the file was deleted or replaced during the request";
            return Err(Failure::new(Fault::Unavailable, what));
        }
        result
    }

    /// Makes sure that SQLite will find no wrong journal or log, and returns a connection.
    fn connect(&mut self) -> Result<Connection, Failure> {
        let (path, kept) = (&self.database.path, self.database.connection.take());
        if let Some(header) = self.handle.header().map_err(file_system)? {
            journal::remove_if_outdated(&self.handle.sibling("-journal"), &header)
                .map_err(file_system)?;
            if header.has_log {
                return log::open(path, &self.handle);
            }
            log::ensure_none(&self.handle)?;
        }
        Ok(kept.map_or_else(|| connection::open(path), Ok)?)
    }

    /// A failure closes the connection. A new one notices when the cause has been fixed, such as
    /// the file's permissions.
    fn commit(
        &mut self,
        mut connection: Connection,
        requests: &[&Request],
    ) -> Result<Vec<Outcome>, Failure> {
        connection::flush_commits(&connection)?;
        let only_reads = requests.iter().all(|request| request.operation == Operation::Read);
        let behavior = if only_reads {
            TransactionBehavior::Deferred
        } else {
            // A file that the store cannot use must stay as it is.
            if table::is_readable(&connection)? {
                journal::announce_commit(&connection)?;
            }
            // With a rollback journal, `Immediate` would wait for readers only at the commit.
            TransactionBehavior::Exclusive
        };
        let transaction = connection.transaction_with_behavior(behavior)?;
        let is_own = connection::is_own(&transaction)?;
        self.database.status.set_own(is_own);
        let has_log = connection::journal_mode(&transaction)? == "wal";
        let refusal = (has_log && !is_own).then(|| log::refusal(&self.handle));
        let outcomes = table::apply(
            &transaction,
            requests,
            self.handle.mount.refusal().or(refusal.flatten()),
        )?;
        transaction.commit()?;

        if !has_log {
            self.database.connection = Some(connection);
        } else if is_own {
            // This fails while another connection has the file open. The next turn tries again.
            _ = connection::set(&connection, "journal_mode", "delete");
        }
        Ok(outcomes)
    }
}
