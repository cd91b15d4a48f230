//! Classifies the errors of the server and of the client library.

use tokio_postgres::error::{DbError, Severity, SqlState};
use tokio_postgres::{Config, Error};
use tower::timeout::error::Elapsed;

use super::scheduler::Cause;
use crate::store::error::ErrorKind;
use crate::store::failure::{Failure, Fault, io_cause};

pub(super) fn classify(error: Error, what: impl Into<String>) -> Failure {
    let fault = match error.as_db_error() {
        Some(refusal) => fault(refusal),
        None if error.is_closed() || io_cause(&error).is_some() => {
            return Failure::connection("connection failed", error);
        }
        // Errors of the client library: a missing password, or TLS that the server lacks.
        None => Fault::Permanent(ErrorKind::Config),
    };
    Failure::new(fault, what.into()).because(error)
}

/// Classifies a failed login. The server's message repeats the names of the user and the database,
/// which contain the password if the URL is malformed. Such names are legal, so the login is tried.
pub(super) fn refused_login(login: &Config, error: Error) -> Failure {
    let what = "cannot log in";
    let refusal = error.as_db_error().and_then(|it| Some((it, redact(login, it.message())?)));
    let Some((refusal, message)) = refusal else { return classify(error, what) };
    Failure::new(fault(refusal), format!("{what} (SQLSTATE {}): {message}", refusal.code().code()))
}

/// Returns what to show in place of `message`, if that message could contain a password.
fn redact(login: &Config, message: &str) -> Option<String> {
    let is_separator = |c: char| !c.is_alphanumeric() && !"_-.@".contains(c);
    // As in `postgres://user%3Apassword@host`.
    let mut names = [login.get_user(), login.get_dbname()].into_iter().flatten();
    if names.any(|name| name.contains(is_separator)) {
        let why = "the name of the user or the database may contain a password";
        return Some(format!("the server's message is not shown, because {why}"));
    }
    // As in `postgres://userpass:word@host`, which has lost its first colon. The server truncates a
    // name to 63 bytes, so this hides every word that starts as the name does. A pooler may show
    // only one part of `user.tenant`.
    let user = login.get_user()?;
    let start: String = user.chars().take(15).collect();
    let hide = |word: &str| {
        let name = word.trim_end_matches(is_separator);
        let is_user = name.starts_with(&start) && (start != user || name == user)
            || !name.is_empty() && user.split(['.', '@']).any(|part| part == name);
        if is_user { format!("<user>{}", &word[name.len()..]) } else { word.to_owned() }
    };
    let redacted: String = message.split_inclusive(is_separator).map(hide).collect();
    (redacted != message).then_some(redacted)
}

pub(super) fn code(failure: &Failure) -> Option<&SqlState> {
    db_error(failure).map(DbError::code)
}

fn db_error(failure: &Failure) -> Option<&DbError> {
    failure.source::<Error>()?.as_db_error()
}

/// Whether a `GRANT` on the table is missing. A row security policy gives the same code.
pub(super) fn lacks_privilege(failure: &Failure) -> bool {
    db_error(failure)
        .is_some_and(|it| it.routine() == Some("aclcheck_error") && it.where_().is_none())
}

/// Tells the scheduler why a statement failed.
pub(super) fn cause(failure: &Failure) -> Cause {
    let Some(error) = db_error(failure) else {
        return if failure.source::<Elapsed>().is_some() { Cause::NoReply } else { Cause::Common };
    };
    // An error has a context if it was raised for one row, for example in a trigger.
    let has_context = error.where_().is_some();
    match error.code().code() {
        _ if error.parsed_severity() != Some(Severity::Error) => Cause::Common,
        // Only the parser adds a position, and it locks the table but no partition or row.
        "55P03" if error.position().is_some() && !has_context => Cause::TableLock,
        "55P03" | "40P01" => Cause::Lock,
        "57014" => Cause::Slow,
        "42501" if failure.leaves_connection_usable() => Cause::Row,
        _ if has_context => Cause::Row,
        "42P01" => Cause::Common,
        _ if !failure.leaves_connection_usable() => Cause::Common,
        code if code.starts_with("42") || code.starts_with("0A") => Cause::Rejected,
        _ => Cause::Row,
    }
}

/// A commit whose wait for the standby is cancelled succeeds, with only this warning. The text may be
/// translated and the code is generic, so it is recognised by the function that raises it.
pub(super) fn is_unreplicated(notice: &DbError) -> bool {
    notice.routine() == Some("SyncRepWaitForLSN")
        || notice.message().contains("synchronous replication")
}

/// How poolers say that they are full, in lower case.
const POOL_IS_FULL: [&str; 6] = [
    "max client",
    "too many clients",
    "too many connections",
    "no more connections",
    "unable to check out",
    "checkout time",
];

fn fault(error: &DbError) -> Fault {
    let code = error.code().code();
    let ends_session = error.parsed_severity() != Some(Severity::Error);
    let message = error.message().to_lowercase();
    let says = |texts: &[&str]| texts.iter().any(|text| message.contains(text));
    let transient = if ends_session { Fault::Disconnected } else { Fault::Unavailable };
    let kind = match (code.get(..2).unwrap_or_default(), code) {
        // PgBouncer gives all its errors the code 08P01.
        ("08", _) if says(&["authentication failed", "no such user"]) => ErrorKind::Denied,
        ("08", _) if says(&["no such", "ssl required", "unsupported startup"]) => ErrorKind::Config,
        // A lock timeout, a deadlock or a statement timeout. The server itself is working.
        (_, "55P03" | "40P01" | "57014") if !ends_session => return Fault::Locked,
        // The classes are: connection, rollback, resources, operator intervention and system. The
        // codes are: a read-only transaction, and two time limits of a session.
        ("08" | "40" | "53" | "57" | "58", _) | (_, "25006" | "25P03" | "25P04") => {
            return transient;
        }
        // Supabase's pooler reports most failures as internal errors.
        (_, "XX000") if says(&POOL_IS_FULL) => return transient,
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
