use std::borrow::Cow;
use std::sync::Arc;
use std::{error, fmt, io, iter};

use tower::BoxError;

/// Why a store could not be built, or a request to it failed.
///
/// The message names the store, the node and what failed, and never holds a password or a token.
/// The client's own error is the [`source`](error::Error::source), where
/// [`Error::find`](crate::Error::find) reaches it. `{:#}` prints the sources too.
#[derive(Debug)]
pub struct Error {
    message: String,
    source: Option<BoxError>,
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

/// What went wrong, before it is said where.
#[derive(Debug)]
pub(super) struct Failure {
    pub(super) kind: Kind,
    what: Cow<'static, str>,
    source: Option<BoxError>,
}

/// Decides what follows a failed attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// The connection failed. The next node is tried.
    Disconnected,
    /// A connection that was open already failed, so it may just have been idle for too long. The
    /// attempt is repeated on a new one.
    Stale,
    /// The node cannot serve now. The next is tried.
    Unavailable,
    /// The node sheds load. It is tried again after a pause.
    Busy,
    /// Trying again cannot help. The request fails, and later ones start at the next node.
    Permanent,
    /// The node and the connection are sound, but this counter is not. The request fails.
    BadCounter,
}

impl Failure {
    pub(super) fn new(kind: Kind, what: impl Into<Cow<'static, str>>) -> Self {
        Self { kind, what: what.into(), source: None }
    }

    pub(super) fn permanent(what: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Kind::Permanent, what)
    }

    /// `why` must not quote the URL, which may hold a password anywhere if it is malformed.
    pub(super) fn bad_url(why: impl fmt::Display) -> Self {
        Self::permanent(format!("bad URL: {why}"))
    }

    /// A connection's failure. It is permanent if the peer's bytes were at fault, which is how
    /// rustls reports a certificate that either side refused.
    pub(super) fn connection(what: &'static str, source: impl Into<BoxError>) -> Self {
        let source = source.into();
        let kind = match io_cause(&*source).map(io::Error::kind) {
            Some(io::ErrorKind::InvalidData) => Kind::Permanent,
            _ => Kind::Disconnected,
        };
        Self::new(kind, what).because(source)
    }

    pub(super) fn because(self, source: impl Into<BoxError>) -> Self {
        Self { source: Some(source.into()), ..self }
    }

    /// Notes whether the connection was open before this attempt.
    pub(super) fn on_connection(mut self, reused: bool) -> Self {
        if reused && self.kind == Kind::Disconnected {
            self.kind = Kind::Stale;
        }
        self
    }

    pub(super) fn at(self, place: impl fmt::Display) -> Error {
        Error { message: format!("{place}: {}", self.what), source: self.source }
    }
}

/// Whether the connection that gave `result` can serve another request.
pub(super) fn is_reusable<R>(result: &Result<R, Failure>) -> bool {
    result.as_ref().err().is_none_or(|failure| failure.kind == Kind::BadCounter)
}

pub(super) fn io_cause<'a>(error: &'a (dyn error::Error + 'static)) -> Option<&'a io::Error> {
    iter::successors(Some(error), |error| error.source()).find_map(|error| {
        // The Redis client keeps its causes in an `Arc`.
        match error.downcast_ref::<Arc<dyn error::Error + Send + Sync>>() {
            Some(shared) => shared.downcast_ref(),
            None => error.downcast_ref(),
        }
    })
}
