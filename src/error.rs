use std::sync::Arc;
use std::{error, fmt, io, iter};

use crate::util::unwind::Panic;

pub(crate) type BoxError = Box<dyn error::Error + Send + Sync>;

/// Writes an ordinal as the value that it stands for.
pub(crate) type Show = fn(u64, &mut fmt::Formatter<'_>) -> fmt::Result;

/// Why a call failed.
///
/// All callers of a failed request share one error, so it is cheap to clone. The upstream's own
/// error is its [`source`](error::Error::source), and [`find`](Self::find) gets it back by type.
///
/// `{}` prints what failed, and `{:#}` adds the chain of causes, as in `upstream request failed:
/// request timed out`. Causes may name hosts, so log the long form and show clients the short one.
#[derive(Clone)]
pub struct Error(Arc<Details>);

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request failed, or granted a value that its [`Ordinal`](crate::Ordinal) type lacks.
    /// Trying again is safe.
    Upstream,
    /// The upstream went backwards: its reply was not wholly above the mark, which is the highest
    /// value accepted or observed before the request left. The message names both values. The mark
    /// is kept, and later replies are checked against it.
    ///
    /// **Do not retry.** Each attempt advances the upstream, so retries soon climb past this
    /// client's mark, into values that other clients may already hold. So do other calls, unless
    /// [`close_on_regression`](crate::CoalesceLayer::close_on_regression) is on.
    Regressed,
    /// The request's future panicked. Later calls are unaffected. A panic while that future is
    /// dropped fails nobody.
    Panicked,
    /// There was no Tokio runtime to run the worker on, or that runtime shut down. A later call
    /// starts a new worker. It comes from a call's future, never from `poll_ready`.
    Runtime,
    /// The coalescer has closed for good, and the source says why: the upstream's `poll_ready`
    /// failed or panicked, its `call` panicked, the [`Worker`](crate::Worker) was dropped, or a
    /// regression [closed it](crate::CoalesceLayer::close_on_regression). Callers who had no
    /// answer yet get this, and so do all later ones, from `poll_ready` and from futures.
    Closed,
}

struct Details {
    kind: ErrorKind,
    message: &'static str,
    source: Option<BoxError>,
    /// Of a regression: the first value granted, and the mark.
    values: Option<(u64, u64, Show)>,
}

impl Error {
    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The first error of type `E` in the chain of sources, starting at the upstream's own.
    ///
    /// It looks inside an [`io::Error`], and through the `Error` of another coalescer beneath. It
    /// cannot see an error that `anyhow::Error` or `#[error(transparent)]` wraps, as neither gives
    /// that as its `source`. Use `#[source]`, or unwrap the error beneath the layer:
    ///
    /// ```
    /// # use tower::{BoxError, timeout::error::Elapsed};
    /// // For `map_err`.
    /// fn unwrap(error: anyhow::Error) -> BoxError {
    ///     error.downcast::<Elapsed>().map_or_else(BoxError::from, BoxError::from)
    /// }
    /// ```
    pub fn find<E: error::Error + 'static>(&self) -> Option<&E> {
        self.causes().find_map(|error| error.downcast_ref())
    }

    /// Whether the upstream went backwards: this error or one of its causes is
    /// [`Regressed`](ErrorKind::Regressed). Do not retry if so.
    ///
    /// Unlike [`kind`](Self::kind), it also sees a regression that closed the coalescer, or that
    /// another coalescer beneath this one met. Like [`find`](Self::find), it cannot see through
    /// `anyhow::Error` or `#[error(transparent)]`, and then `close_on_regression` cannot either.
    pub fn is_regression(&self) -> bool {
        let nested = self.causes().filter_map(|error| error.downcast_ref());
        iter::once(self).chain(nested).any(|error| error.kind() == ErrorKind::Regressed)
    }

    /// The chain of sources, with the errors that `source` skips.
    fn causes(&self) -> impl Iterator<Item = &(dyn error::Error + 'static)> {
        iter::successors(error::Error::source(self), |&error| wrapped(error).or(error.source()))
    }

    fn new(kind: ErrorKind, message: &'static str, source: Option<BoxError>) -> Self {
        Self(Arc::new(Details { kind, message, source, values: None }))
    }

    pub(crate) fn upstream(source: impl Into<BoxError>) -> Self {
        Self::new(ErrorKind::Upstream, "upstream request failed", Some(source.into()))
    }

    pub(crate) fn regressed(first: u64, mark: u64, show: Show) -> Self {
        let (message, values) = ("upstream went backwards", Some((first, mark, show)));
        Self(Arc::new(Details { kind: ErrorKind::Regressed, message, source: None, values }))
    }

    pub(crate) fn panicked(panic: Panic) -> Self {
        Self::new(ErrorKind::Panicked, "upstream request panicked", Some(panic.into()))
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn runtime(message: &'static str) -> Self {
        Self::new(ErrorKind::Runtime, message, None)
    }

    pub(crate) fn closed(source: impl Into<BoxError>) -> Self {
        let source = source.into();
        let message = match source.is::<Panic>() {
            true => "coalescer is closed because its upstream panicked",
            false => "coalescer is closed",
        };
        Self::new(ErrorKind::Closed, message, Some(source))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.message)?;
        if let Some((first, mark, show)) = self.0.values {
            f.write_str(": it granted ")?;
            show(first, f)?;
            f.write_str(" after ")?;
            show(mark, f)?;
        }
        write_sources(self, f)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Error")
            .field("kind", &self.kind())
            .field("message", &self.to_string())
            .field("source", &error::Error::source(self))
            .finish()
    }
}

impl error::Error for Error {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        Some(self.0.source.as_deref()?)
    }
}

/// The messages of an error's sources, less any that the one before has quoted already.
pub(crate) fn sources(error: &dyn error::Error) -> Option<String> {
    let messages =
        iter::successors(error.source(), |error| error.source()).map(ToString::to_string);
    messages.reduce(|all, next| if all.ends_with(&next) { all } else { all + ": " + &next })
}

/// What `{:#}` adds to an error's own message.
pub(crate) fn write_sources(error: &dyn error::Error, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    match f.alternate().then(|| sources(error)).flatten() {
        Some(sources) => write!(f, ": {sources}"),
        None => Ok(()),
    }
}

/// The content of a standard wrapper whose `source` is its content's source, not the content.
fn wrapped<'a>(
    error: &'a (dyn error::Error + 'static),
) -> Option<&'a (dyn error::Error + 'static)> {
    match error.downcast_ref::<Arc<dyn error::Error + Send + Sync>>() {
        Some(shared) => Some(&**shared),
        None => Some(error.downcast_ref::<io::Error>()?.get_ref()?),
    }
}
