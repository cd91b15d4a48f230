//! The failure of one attempt, and how the store reacts to it.

use std::borrow::Cow;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{error, fmt, io, iter};

use tower::BoxError;
use tower::timeout::error::Elapsed;

use super::error::{Error, ErrorKind, Source};
use crate::util::unwind::{Panic, contain};

const CLIENT_CERTIFICATE: &str = "the server needs a client certificate that it trusts; present one \
    with `Tls::identity_pem`, or on PostgreSQL with `sslcert` and `sslkey`";

/// An [`Error`] that does not name its store and server yet.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) fault: Fault,
    what: Cow<'static, str>,
    source: Option<Source>,
}

/// Decides what happens after a failed attempt. The variants without an [`ErrorKind`] are
/// transient, and are reported as `Unavailable`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// The store could not connect. The next server is tried.
    Unreachable,
    /// The connection failed. The next server is tried.
    Disconnected,
    /// A reused connection failed, perhaps only because it was idle for too long, or it led to
    /// another server than before. The attempt is repeated at once.
    Stale,
    /// A verdict that may predate a fix refused the counter. The attempt is repeated at once.
    OldVerdict,
    /// The server cannot serve requests now. The next server is tried.
    Unavailable,
    /// The server is overloaded. The same server is tried after a pause.
    Busy,
    /// Another client has locked this counter. The same server is tried after a pause.
    Locked,
    /// This server refuses permanently, but another server may not. The request fails once all
    /// servers have refused.
    Refused(ErrorKind),
    /// A retry cannot help. The request fails, and later requests start at the next server.
    Permanent(ErrorKind),
    /// The failure concerns only this counter, not the server or the connection. The request fails.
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

    /// `why` must not quote the URL, because any part of a malformed URL may be a password.
    pub(crate) fn bad_url(why: impl fmt::Display) -> Self {
        Self::config(format!("bad URL: {why}"))
    }

    pub(crate) fn bad_reply(what: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Fault::Permanent(ErrorKind::Other), what)
    }

    pub(crate) fn counter(kind: ErrorKind, what: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Fault::Counter(kind), what)
    }

    /// Reports that `what` did not arrive within `timeout`.
    pub(crate) fn timeout(what: &str, timeout: Duration) -> Self {
        Self::new(Fault::Unavailable, format!("no {what} in {timeout:?}")).because(Elapsed::new())
    }

    /// Classifies an I/O error. `InvalidData` is a refusal, because rustls uses it for a
    /// certificate that either side rejected.
    pub(crate) fn connection(what: &'static str, source: impl Into<BoxError>) -> Self {
        let source = source.into();
        let refusal = io_cause(&*source).filter(|e| e.kind() == io::ErrorKind::InvalidData);
        let Some(text) = refusal.map(ToString::to_string) else {
            return Self::new(Fault::Disconnected, what).because(source);
        };
        // A TLS alert means that the server rejected this client.
        let (kind, what) = match text.split_once("alert: ") {
            Some((_, alert)) if alert.contains("Certificate") || alert.contains("UnknownCA") => {
                (ErrorKind::Denied, CLIENT_CERTIFICATE)
            }
            Some(_) => (ErrorKind::Denied, what),
            None => (ErrorKind::Config, what),
        };
        Self::new(Fault::Refused(kind), what).because(source)
    }

    /// Sets the source error.
    pub(crate) fn because(self, source: impl Into<BoxError>) -> Self {
        Self { source: Some(source.into().into()), ..self }
    }

    /// Replaces the message.
    pub(crate) fn saying(self, what: impl Into<Cow<'static, str>>) -> Self {
        Self { what: what.into(), ..self }
    }

    /// Adds advice to the message.
    pub(crate) fn followed_by(self, advice: &str) -> Self {
        Self { what: format!("{}; {advice}", self.what).into(), ..self }
    }

    /// Names the server that failed, if it is not the server that the attempt started at.
    pub(crate) fn about(self, server: impl fmt::Display) -> Self {
        Self { what: format!("{server}: {}", self.what).into(), ..self }
    }

    pub(crate) fn source<E: error::Error + 'static>(&self) -> Option<&E> {
        self.source.as_deref()?.downcast_ref()
    }

    pub(crate) fn is_transient(&self) -> bool {
        self.fault.kind() == ErrorKind::Unavailable
    }

    pub(crate) fn is_timeout(&self) -> bool {
        self.source::<Elapsed>().is_some()
    }

    /// Marks a disconnect as [`Fault::Stale`] if the connection was opened before this attempt.
    pub(crate) fn on_connection(mut self, reused: bool) -> Self {
        if reused && self.fault == Fault::Disconnected {
            self.fault = Fault::Stale;
        }
        self
    }

    /// Returns whether the connection can still serve requests after this failure.
    pub(crate) fn leaves_connection_usable(&self) -> bool {
        matches!(self.fault, Fault::Counter(_) | Fault::Locked | Fault::OldVerdict)
    }

    /// Returns whether the next attempt at the same address may reach another server, or the same
    /// server after a restart.
    pub(crate) fn may_change_server(&self) -> bool {
        use Fault::{Disconnected, Stale, Unavailable, Unreachable};
        matches!(self.fault, Unreachable | Disconnected | Stale | Unavailable)
    }

    /// Converts the failure to an error whose message starts with `place`.
    pub(crate) fn at(self, place: impl fmt::Display) -> Error {
        Error::from(self).at(place)
    }
}

impl From<Failure> for Error {
    fn from(Failure { fault, what, source }: Failure) -> Self {
        Self { kind: fault.kind(), message: what.into_owned(), source }
    }
}

/// For the errors of a user's driver, of which only `Unavailable` is retried.
impl From<Error> for Failure {
    fn from(Error { kind, message, source }: Error) -> Self {
        let is_transient = kind == ErrorKind::Unavailable;
        let fault = if is_transient { Fault::Unavailable } else { Fault::Counter(kind) };
        Self { fault, what: message.into(), source }
    }
}

impl From<Panic> for Failure {
    fn from(panic: Panic) -> Self {
        Self::counter(ErrorKind::Other, "the driver panicked").because(panic)
    }
}

/// Turns a panic in `work` into a failure, and ignores a panic while `work` is dropped. It may run
/// a user's driver, or the function given to `password_with` or `token_with`.
pub(crate) struct CatchPanic<F: ?Sized>(Option<Pin<Box<F>>>);

impl<F: ?Sized> CatchPanic<F> {
    pub(crate) fn new(work: Pin<Box<F>>) -> Self {
        Self(Some(work))
    }
}

impl<R, F: Future<Output = Result<R, Failure>> + ?Sized> Future for CatchPanic<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let Some(work) = &mut self.0 else { return Poll::Pending };
        contain(|| work.as_mut().poll(cx)).unwrap_or_else(|panic| Poll::Ready(Err(panic.into())))
    }
}

impl<F: ?Sized> Drop for CatchPanic<F> {
    fn drop(&mut self) {
        _ = contain(|| drop(self.0.take()));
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
