//! Judges what the server and the client report.

use tokio_postgres::Error;
use tokio_postgres::error::{DbError, Severity, SqlState};

use crate::store::error::ErrorKind;
use crate::store::failure::{Failure, Fault, io_cause};

pub(super) fn classify(error: Error, what: impl Into<String>) -> Failure {
    let fault = match error.as_db_error() {
        Some(refusal) => fault(refusal),
        None if error.is_closed() || io_cause(&error).is_some() => {
            return Failure::connection("connection failed", error);
        }
        // The client's own complaints: a missing password, or TLS that the server lacks.
        None => Fault::Permanent(ErrorKind::Config),
    };
    Failure::new(fault, what.into()).because(error)
}

pub(super) fn code(failure: &Failure) -> Option<&SqlState> {
    failure.source::<Error>()?.code()
}

/// A commit whose wait for the standby is cancelled succeeds, with only this warning. Its text is
/// translated and its code is generic, so it is known by the function that raises it.
pub(super) fn is_unreplicated(notice: &DbError) -> bool {
    notice.routine() == Some("SyncRepWaitForLSN")
        || notice.message().contains("synchronous replication")
}

fn fault(error: &DbError) -> Fault {
    let code = error.code().code();
    let ends_session = error.parsed_severity() != Some(Severity::Error);
    let says = |texts: &[&str]| texts.iter().any(|text| error.message().contains(text));
    let kind = match (code.get(..2).unwrap_or_default(), code) {
        // PgBouncer gives all its errors the code 08P01.
        ("08", _) if says(&["authentication failed", "no such user"]) => ErrorKind::Denied,
        ("08", _) if says(&["no such", "SSL required", "unsupported startup"]) => ErrorKind::Config,
        (_, "55P03") => return Fault::Locked,
        // Connection, rollback, resources, operator, system; a standby, and a session's time limits.
        ("08" | "40" | "53" | "57" | "58", _) | (_, "25006" | "25P03" | "25P04") => {
            return if ends_session { Fault::Disconnected } else { Fault::Unavailable };
        }
        ("28", _) | (_, "42501") => ErrorKind::Denied,
        ("3D" | "3F", _) => ErrorKind::Config,
        _ if ends_session => ErrorKind::Config,
        (_, "42P01") => ErrorKind::NoCounter,
        // Bad data, a broken constraint, or a table of another shape.
        ("22" | "23" | "42", _) => ErrorKind::BadCounter,
        _ => ErrorKind::Other,
    };
    if ends_session { Fault::Permanent(kind) } else { Fault::Counter(kind) }
}
