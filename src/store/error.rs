use std::sync::Arc;
use std::{error, fmt};

/// The error returned when a store cannot be built, or an operation on it fails.
///
/// The message names the store, and the failure at each server that was tried. It never contains a
/// password or a token. The underlying client's error is the [`source`](error::Error::source), which
/// [`Error::find`](crate::Error::find) can reach. Format the error with `{:#}` to print its sources.
///
/// ```
/// use tower_coalesce::store;
///
/// fn is_worth_retrying(error: &tower_coalesce::Error) -> bool {
///     error.find::<store::Error>().is_some_and(|e| e.kind() == store::ErrorKind::Unavailable)
/// }
/// ```
#[derive(Debug)]
pub struct Error {
    pub(super) kind: ErrorKind,
    pub(super) message: String,
    pub(super) source: Option<Source>,
}

/// Shared, because one failure can reach several requests.
pub(super) type Source = Arc<dyn error::Error + Send + Sync>;

/// The kinds of a store's [`Error`]. Only `Unavailable` is worth retrying.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A URL, name, value or certificate cannot be used, or the URL leads to the wrong service.
    Config,
    /// The server refused the login, or the user lacks a permission.
    Denied,
    /// No server could complete the operation within `retry_for`.
    Unavailable,
    /// The counter does not exist. `create` makes a new one.
    NoCounter,
    /// The counter is not an integer, is at its maximum, or is out of range for the value type.
    BadCounter,
    /// The server could repeat values. The message says what to change.
    Unsafe,
    /// This store does not support the operation.
    Unsupported,
    /// Anything else, such as a malformed reply.
    Other,
}

impl Error {
    /// Creates an error for a [`Driver`](super::Driver) to return.
    ///
    /// `cause` is a message or another error, and becomes the [`source`](error::Error::source). It
    /// is shown to users, so it must not contain a password.
    ///
    /// ```
    /// use tower_coalesce::store::{Error, ErrorKind};
    ///
    /// let error = Error::new(ErrorKind::Unsafe, "fsync is off; turn it on");
    /// assert_eq!(format!("{error:#}"), "values could repeat: fsync is off; turn it on");
    /// ```
    pub fn new(kind: ErrorKind, cause: impl Into<Box<dyn error::Error + Send + Sync>>) -> Self {
        let message = match kind {
            ErrorKind::Config => "bad configuration",
            ErrorKind::Denied => "access denied",
            ErrorKind::Unavailable => "the store is unavailable",
            ErrorKind::NoCounter => "the counter does not exist",
            ErrorKind::BadCounter => "the counter cannot be used",
            ErrorKind::Unsafe => "values could repeat",
            ErrorKind::Unsupported => "unsupported operation",
            ErrorKind::Other => "the operation failed",
        };
        Self { kind, message: message.to_owned(), source: Some(cause.into().into()) }
    }

    /// Puts `place` in front of the message.
    pub(super) fn at(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    /// Returns the kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        crate::error::write_sources(self, f)
    }
}

impl error::Error for Error {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}
