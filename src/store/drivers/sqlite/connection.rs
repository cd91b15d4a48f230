//! Opens connections, and asks them whose file it is.

use std::path::Path;
use std::thread;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, OpenFlags, Result};

/// How often SQLite's lock is tried. SQLite's own handler backs off to 100 ms, and would seldom
/// find the file free between the commits of a busy application.
pub(super) const LOCK_POLL: Duration = Duration::from_millis(1);
/// After this many tries a transaction fails as `Locked`, and the writer looks at its queue again.
const LOCK_TRIES: i32 = 20;

/// Opens a file that exists. It reads nothing yet.
pub(super) fn open(path: &Path) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    #[allow(unused_mut, reason = "newer versions of rusqlite need it")]
    let mut connection = Connection::open_with_flags(path, flags)?;
    connection.busy_handler(Some(|tries| {
        thread::sleep(LOCK_POLL);
        tries < LOCK_TRIES
    }))?;
    // On macOS, only `fullfsync` flushes the drive's cache. Savepoints must not need a temporary
    // directory, which a container may lack.
    connection.execute_batch("PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY")?;
    Ok(connection)
}

/// Opens a connection that holds SQLite's exclusive lock until it is dropped.
///
/// While it lives, no other connection holds a lock on the file, or has its log open.
pub(super) fn open_alone(path: &Path) -> Result<Connection> {
    let connection = open(path)?;
    set(&connection, "locking_mode", "exclusive")?;
    connection.execute_batch("BEGIN EXCLUSIVE")?;
    Ok(connection)
}

/// Opens a connection that takes no lock and ignores journals, so what it reads is only a hint.
pub(super) fn peek(path: &Path) -> Result<Connection> {
    let path = percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    Connection::open_with_flags(format!("file:{path}?immutable=1"), flags)
}

/// Makes the connection's commits durable.
pub(super) fn flush_commits(connection: &Connection) -> Result<()> {
    // With a rollback journal, `FULL` does not flush the journal's removal, which is the commit.
    connection.execute_batch("PRAGMA synchronous = EXTRA")
}

/// Sets a pragma that replies with its new value.
pub(super) fn set(connection: &Connection, pragma: &str, value: &str) -> Result<()> {
    connection.pragma_update_and_check(None, pragma, value, |_| Ok(()))
}

/// Returns the journal mode that the connection saw when it last read the file.
pub(super) fn journal_mode(connection: &Connection) -> Result<String> {
    connection.query_row("PRAGMA journal_mode", [], |row| row.get(0))
}

/// Returns whether the file is the store's own, which means that it has no table but `counters`.
pub(super) fn is_own(connection: &Connection) -> Result<bool> {
    let sql = "SELECT NOT EXISTS (SELECT 1 FROM sqlite_master \
        WHERE type = 'table' AND name <> 'counters' AND name NOT GLOB 'sqlite_*')";
    connection.query_row(sql, [], |row| row.get(0))
}
