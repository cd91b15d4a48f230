//! Says what the errors of SQLite and of the file system mean for a store.

use std::io;

use rusqlite::{ErrorCode, ffi};

use crate::store::error::ErrorKind;
use crate::store::failure::{Failure, Fault};

pub(super) const READ_ONLY: &str = "the file is read-only; this user needs write access to the \
    file, its directory, and any -journal, -wal or -shm file beside it";
pub(super) const LOCKED: &str = "the file is locked by another connection; look for an open \
    transaction, a stopped process, or a network file system";

/// Only the failure of a single row is a [`Fault::Counter`].
impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        use ErrorKind::{BadCounter, Config, Denied, NoCounter, Other};
        use Fault::{Counter, Locked, Permanent, Unavailable};

        #[allow(clippy::useless_conversion, reason = "newer versions of rusqlite have a `NonZero`")]
        let code = error.sqlite_error().map(|cause| i32::from(cause.extended_code));
        let (fault, what) = match error.sqlite_error_code() {
            Some(
                ErrorCode::DatabaseBusy
                | ErrorCode::DatabaseLocked
                | ErrorCode::FileLockingProtocolFailed,
            ) => (Locked, LOCKED),
            // SQLite opened the file for reading only, and then asked for a write lock.
            _ if code == Some(ffi::SQLITE_IOERR_LOCK) => (Permanent(Denied), READ_ONLY),
            Some(ErrorCode::DiskFull) => (Unavailable, "the disk is full"),
            Some(ErrorCode::SystemIoFailure) => {
                (Unavailable, "cannot read or write the file; the disk is full or failing")
            }
            Some(ErrorCode::ReadOnly) => (Permanent(Denied), READ_ONLY),
            Some(ErrorCode::CannotOpen | ErrorCode::PermissionDenied) => (
                Permanent(Denied),
                "cannot open the file or its journal; check that neither the file nor its directory \
                 is read-only for this user",
            ),
            Some(ErrorCode::NotADatabase) => {
                (Permanent(Config), "the file is not an SQLite database")
            }
            Some(ErrorCode::DatabaseCorrupt) => (Permanent(Other), "the file is damaged"),
            Some(ErrorCode::ConstraintViolation) => {
                (Counter(BadCounter), "a constraint or trigger of the table refused the change")
            }
            // These have no error codes of their own.
            _ if error.to_string().starts_with("no such table: counters") => (
                Permanent(NoCounter),
                "the file has no table `counters`; check the path. If the counter ever existed, use \
                 `create_above` with a value above every value in use; `create` makes it at zero",
            ),
            _ if error.to_string().starts_with("no such column")
                || error.to_string().starts_with("table counters has no column") =>
            {
                (Permanent(Config), "the table `counters` lacks the column `name` or `last`")
            }
            _ => (Permanent(Other), "a statement failed"),
        };
        let failure = Self::new(fault, what);
        match code {
            // The error's own source would repeat its message.
            Some(code) => failure.because(format!("{error} (code {code})")),
            None => failure.because(error),
        }
    }
}

/// Classifies the failure of a call that the store makes to the file system itself.
pub(super) fn file_system(error: io::Error) -> Failure {
    let (fault, what) = match error.kind() {
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => (
            Fault::Permanent(ErrorKind::Denied),
            "this user needs read and write access to the file and its directory",
        ),
        _ => (Fault::Unavailable, "cannot open, read or lock the file"),
    };
    Failure::new(fault, what).because(error)
}
