//! The rules for a file that has a write-ahead log.
//!
//! The store opens such a file for one transaction at a time. Between transactions it holds no part
//! of the log, so nothing that happens to the `-wal` and `-shm` files can leave it with an old view.

use std::fs;
use std::path::Path;

use rusqlite::Connection;
use rusqlite::config::DbConfig;

use super::connection;
use super::errors::file_system;
use super::handle::Handle;
use crate::store::error::ErrorKind;
use crate::store::failure::{Failure, Fault};

/// Applications checkpoint a log at 4 MB by default, so nobody is looking after a log of this size.
const NEGLECTED_LOG: u64 = 16 << 20;

/// Opens a file that has a log.
///
/// A log that is already there is the application's to checkpoint, unless it is neglected and would
/// fill the disk. A log that this connection starts is removed when the last connection closes.
pub(super) fn open(path: &Path, handle: &Handle) -> Result<Connection, Failure> {
    let size = log_size(handle).filter(|_| handle.sibling("-shm").exists());
    if size.is_none() {
        ensure_unused(path)?;
    }
    let connection = connection::open(path)?;
    if size.is_some_and(|size| size < NEGLECTED_LOG) {
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        connection::set(&connection, "wal_autocheckpoint", "0")?;
    }
    Ok(connection)
}

/// Fails if a connection has the file open. A new log would be a second one beside its log.
fn ensure_unused(path: &Path) -> Result<(), Failure> {
    connection::open_alone(path).map(drop).map_err(|error| match Failure::from(error) {
        failure if failure.fault == Fault::Locked => failure.saying(
            "the file is locked by another connection, whose -wal or -shm file was deleted or is \
             in another directory; close that connection",
        ),
        failure => failure,
    })
}

/// Fails if a log lies beside a file that has none. SQLite would apply it, and undo newer commits.
pub(super) fn ensure_none(handle: &Handle) -> Result<(), Failure> {
    let has_commits = || log_size(handle).is_some_and(|size| size > 0);
    // Looking twice rules out an application that is changing the journal mode.
    if has_commits()
        && handle.header().map_err(file_system)?.is_some_and(|it| !it.has_log)
        && has_commits()
    {
        let what = "the -wal file belongs to another database, or to an older state of this one; \
            remove the -wal and -shm files, and raise each counter above every value in use";
        return Err(Failure::new(Fault::Permanent(ErrorKind::Unsafe), what));
    }
    Ok(())
}

/// Returns why an application's file must not hand out values while it has a log.
pub(super) fn refusal(handle: &Handle) -> Option<Failure> {
    let mut problems = Vec::new();
    if handle.mount.is_file {
        problems.push("the file is mounted without its log (mount its directory)");
    }
    if handle.links() > 1 {
        problems.push("the file has a second hard link, with a log of its own (remove that link)");
    }
    if has_reset_bug(rusqlite::version_number()) {
        problems.push("this version of SQLite can lose commits in a log (link 3.51.3 or later)");
    }
    (!problems.is_empty()).then(|| {
        let what = format!(
            "the file has other tables and a write-ahead log, which is unsafe here: {}; or give the \
             counters a file of their own, or set `PRAGMA journal_mode = DELETE`; \
             `assume_safe` skips these tests",
            problems.join("; "),
        );
        Failure::counter(ErrorKind::Unsafe, what)
    })
}

fn log_size(handle: &Handle) -> Option<u64> {
    fs::metadata(handle.sibling("-wal")).ok().map(|log| log.len())
}

/// Whether two connections that checkpoint at once can lose commits: SQLite's "WAL-reset bug".
fn has_reset_bug(version: i32) -> bool {
    !matches!(version, 3_044_006..3_045_000 | 3_050_007..3_051_000 | 3_051_003..)
}

#[cfg(test)]
mod tests {
    use super::has_reset_bug;

    #[test]
    fn reset_bug_is_fixed_in_three_branches() {
        for version in [3_044_005, 3_045_000, 3_046_000, 3_050_006, 3_051_000, 3_051_002] {
            assert!(has_reset_bug(version), "{version}");
        }
        for version in [3_044_006, 3_050_007, 3_051_003, 3_053_002] {
            assert!(!has_reset_bug(version), "{version}");
        }
    }
}
