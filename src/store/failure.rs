//! What went wrong in one attempt, and what follows from it.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;
use std::{error, fmt, io, iter};

use tower::BoxError;
use tower::timeout::error::Elapsed;

use super::error::{Error, ErrorKind, Source};

/// An [`Error`] that does not yet say where it happened.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) fault: Fault,
    what: Cow<'static, str>,
    source: Option<Source>,
}

/// Decides what follows a failed attempt. Those without a kind may pass, and are `Unavailable`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// No connection could be made. The next node is tried.
    Unreachable,
    /// The connection failed. The next node is tried.
    Disconnected,
    /// A connection that was open already failed, so it may just have been idle for too long. The
    /// attempt is repeated on a new one.
    Stale,
    /// The node cannot serve now. The next is tried.
    Unavailable,
    /// The node sheds load. It is tried again after a pause.
    Busy,
    /// The node is sound, but somebody holds this counter. It is tried again after a pause.
    Locked,
    /// This node will not serve, but another may. The request fails once all have refused.
    Refused(ErrorKind),
    /// Trying again cannot help. The request fails, and later ones start at the next node.
    Permanent(ErrorKind),
    /// The node and the connection are sound, but this counter is not. The request fails.
    Counter(ErrorKind),
}

impl Fault {
    pub(crate) fn kind(self) -> ErrorKind {
        match self {
            Self::Refused(kind) | Self::Permanent(kind) | Self::Counter(kind) => kind,
            _ => ErrorKind::Unavailable,
        }
    }
}

impl Failure {
    pub(crate) fn new(fault: Fault, what: impl Into<Cow<'static, str>>) -> Self {
        Self { fault, what: what.into(), source: None }
    }

    pub(crate) fn config(what: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Fault::Permanent(ErrorKind::Config), what)
    }

    /// `why` must not quote the URL, which may hold a password anywhere if it is malformed.
    pub(crate) fn bad_url(why: impl fmt::Display) -> Self {
        Self::config(format!("bad URL: {why}"))
    }

    pub(crate) fn bad_reply(what: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Fault::Permanent(ErrorKind::Other), what)
    }

    pub(crate) fn counter(kind: ErrorKind, what: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Fault::Counter(kind), what)
    }

    /// `what` did not come in time.
    pub(crate) fn timeout(what: &str, timeout: Duration) -> Self {
        Self::new(Fault::Unavailable, format!("no {what} in {timeout:?}")).because(Elapsed::new())
    }

    /// A connection's failure. It is a refusal if the peer's bytes were at fault, which is how
    /// rustls reports a certificate that either side refused.
    pub(crate) fn connection(what: &'static str, source: impl Into<BoxError>) -> Self {
        let source = source.into();
        let fault = match io_cause(&*source).filter(|e| e.kind() == io::ErrorKind::InvalidData) {
            // An alert is the server's verdict on us.
            Some(error) if error.to_string().contains("alert") => Fault::Refused(ErrorKind::Denied),
            Some(_) => Fault::Refused(ErrorKind::Config),
            None => Fault::Disconnected,
        };
        Self::new(fault, what).because(source)
    }

    pub(crate) fn because(self, source: impl Into<BoxError>) -> Self {
        Self { source: Some(source.into().into()), ..self }
    }

    pub(crate) fn saying(self, what: impl Into<Cow<'static, str>>) -> Self {
        Self { what: what.into(), ..self }
    }

    /// Names the server at fault, if that is not the node that was tried.
    pub(crate) fn about(self, server: impl fmt::Display) -> Self {
        Self { what: format!("{server}: {}", self.what).into(), ..self }
    }

    pub(crate) fn source<E: error::Error + 'static>(&self) -> Option<&E> {
        self.source.as_deref()?.downcast_ref()
    }

    /// Notes whether the connection was open before this attempt.
    pub(crate) fn on_connection(mut self, reused: bool) -> Self {
        if reused && self.fault == Fault::Disconnected {
            self.fault = Fault::Stale;
        }
        self
    }

    /// Whether the connection that gave this can serve another request.
    pub(crate) fn spares_connection(&self) -> bool {
        matches!(self.fault, Fault::Counter(_) | Fault::Locked)
    }

    pub(crate) fn at(self, place: impl fmt::Display) -> Error {
        Error::from(self).at(place)
    }
}

impl From<Failure> for Error {
    fn from(Failure { fault, what, source }: Failure) -> Self {
        Self { kind: fault.kind(), message: what.into_owned(), source }
    }
}

pub(crate) fn io_cause<'a>(error: &'a (dyn error::Error + 'static)) -> Option<&'a io::Error> {
    iter::successors(Some(error), |error| error.source()).find_map(|error| {
        // The Redis client keeps its causes in an `Arc`.
        match error.downcast_ref::<Arc<dyn error::Error + Send + Sync>>() {
            Some(shared) => shared.downcast_ref(),
            None => error.downcast_ref(),
        }
    })
}
