//! Says what SQLite's errors mean for a store.

use rusqlite::ErrorCode;

use crate::store::error::ErrorKind;
use crate::store::failure::{Failure, Fault};

pub(super) const READ_ONLY: &str = "the file is read-only; this user needs write access to the \
    file, its -wal and -shm files, and its directory";

/// Only the failure of a single row is a [`Fault::Counter`].
impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        use ErrorKind::{BadCounter, Config, Denied, NoCounter, Other};
        use Fault::{Counter, Locked, Permanent, Unavailable};

        let (fault, what) = match error.sqlite_error_code() {
            Some(
                ErrorCode::DatabaseBusy
                | ErrorCode::DatabaseLocked
                | ErrorCode::FileLockingProtocolFailed,
            ) => (
                Locked,
                "the file is locked by another connection; look for an open write transaction or \
                 a stopped process",
            ),
            Some(ErrorCode::DiskFull) => (Unavailable, "the disk is full"),
            Some(ErrorCode::SystemIoFailure) => {
                (Unavailable, "cannot read or write the file; the disk is full or failing")
            }
            Some(ErrorCode::ReadOnly) => (Permanent(Denied), READ_ONLY),
            Some(ErrorCode::CannotOpen | ErrorCode::PermissionDenied) => (
                Permanent(Denied),
                "cannot open the file or its log; check that neither the file nor its directory \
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
                "the file has no table `counters`; check the path, or call `create` to make it",
            ),
            _ if error.to_string().starts_with("no such column") => {
                (Permanent(Config), "the table `counters` lacks the column `name` or `last`")
            }
            _ => (Permanent(Other), "a statement failed"),
        };
        let failure = Self::new(fault, what);
        match error.sqlite_error().map(|cause| cause.extended_code) {
            // The error's own source would repeat its message.
            Some(code) => failure.because(format!("{error} (code {code})")),
            None => failure.because(error),
        }
    }
}
