use std::sync::Arc;
use std::{error, fmt, io, iter};

use crate::util::unwind::Panic;

pub(crate) type BoxError = Box<dyn error::Error + Send + Sync>;

/// Formats an ordinal as the value that it represents.
pub(crate) type Show = fn(u64, &mut fmt::Formatter<'_>) -> fmt::Result;

/// The error of a failed call.
///
/// All calls in a failed batch share one error, so it is cheap to clone. The upstream's own error
/// is the [`source`](error::Error::source). Use [`find`](Self::find) to get it by type.
///
/// Formatting with `{}` prints what failed. `{:#}` adds the chain of causes, as in "upstream
/// request failed: request timed out". Causes may name your servers, so log the long form and show
/// the short form to clients.
#[derive(Clone)]
pub struct Error(Arc<Details>);

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request failed, or the upstream granted a value that the [`Ordinal`](crate::Ordinal)
    /// type cannot represent. It is safe to retry.
    Upstream,
    /// The coalescer detected a rewind. The reply had a value at or below the high-water mark from
    /// when the request was sent. The message includes both values.
    ///
    /// A store detects a rewind too, if a reply is not above the value given to its `check_above`.
    /// The store's error is then the source, and includes the values.
    ///
    /// The coalescer closes, so a retry fails with [`Closed`](Self::Closed). Raise the upstream's
    /// counter above every value in use, and then build a new coalescer.
    ///
    /// If you turn off [`close_on_regression`](crate::CoalesceLayer::close_on_regression), the
    /// coalescer stays open, and checks later replies against the same high-water mark.
    Regressed,
    /// The request's future panicked while it was polled. Later calls are not affected. A panic in
    /// the future's destructor fails no call.
    Panicked,
    /// There was no Tokio runtime for the worker, or the worker's runtime shut down. The next call
    /// starts a new worker. Only a call's future returns this error; `poll_ready` never does.
    Runtime,
    /// The coalescer has closed permanently. The error's source gives one of these causes:
    ///
    /// - The upstream's `poll_ready` failed or panicked.
    /// - The upstream's `call` panicked.
    /// - The [`Worker`](crate::Worker) was dropped.
    /// - The coalescer detected a rewind. See
    ///   [`close_on_regression`](crate::CoalesceLayer::close_on_regression).
    ///
    /// All unanswered calls and all later calls fail with this error, and so does `poll_ready`.
    Closed,
}

struct Details {
    kind: ErrorKind,
    message: &'static str,
    source: Option<BoxError>,
    /// For `Regressed`: the first value of the reply, and the high-water mark.
    values: Option<(u64, u64, Show)>,
}

/// The source of a store's error for a reply that is not above the value given to `check_above`.
///
/// Wrappers such as `anyhow::Error` hide the error that they wrap, but not that error's source.
#[cfg(feature = "store")]
#[derive(Debug)]
pub(crate) struct Regression;

#[cfg(feature = "store")]
impl fmt::Display for Regression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the reply was rejected as a regression")
    }
}

#[cfg(feature = "store")]
impl error::Error for Regression {}

impl Error {
    /// Returns the kind of this error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Returns the first error of type `E` in the chain of sources, starting with the upstream's
    /// error.
    ///
    /// The search looks inside an [`io::Error`], and inside the `Error` of a coalescer beneath this
    /// one. It cannot find an error that is wrapped in `anyhow::Error` or by
    /// `#[error(transparent)]`, because neither returns the wrapped error as its `source`. Use
    /// `#[source]` instead, or unwrap the error beneath the layer:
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

    /// Returns `true` if this error or one of its causes is [`Regressed`](ErrorKind::Regressed). A
    /// retry cannot fix such an error.
    ///
    /// Unlike [`kind`](Self::kind), this method also detects a rewind that closed the coalescer, or
    /// that a coalescer beneath this one reported. Like [`find`](Self::find), it cannot see another
    /// coalescer's `Regressed` error inside `anyhow::Error` or `#[error(transparent)]`. That
    /// coalescer still closes, and so returns no further value.
    pub fn is_regression(&self) -> bool {
        let nested = self.causes().filter_map(|error| error.downcast_ref());
        iter::once(self).chain(nested).any(|error| error.kind() == ErrorKind::Regressed)
    }

    fn causes(&self) -> impl Iterator<Item = &(dyn error::Error + 'static)> {
        chain(self).skip(1)
    }

    fn new(kind: ErrorKind, message: &'static str, source: Option<BoxError>) -> Self {
        Self(Arc::new(Details { kind, message, source, values: None }))
    }

    pub(crate) fn upstream(source: impl Into<BoxError>) -> Self {
        let source = source.into();
        // `source` is user code, so it can panic.
        #[cfg(feature = "store")]
        if crate::util::unwind::contain(|| chain(&*source).any(|cause| cause.is::<Regression>()))
            .unwrap_or(false)
        {
            return Self::new(ErrorKind::Regressed, "upstream went backwards", Some(source));
        }
        Self::new(ErrorKind::Upstream, "upstream request failed", Some(source))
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

    pub(crate) fn closed_by_regression(regression: Self) -> Self {
        let message = "coalescer is closed after a regression (raise the counter above every value \
                       in use and restart, or set `close_on_regression(false)` if repeated values \
                       are harmless)";
        Self::new(ErrorKind::Closed, message, Some(regression.into()))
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

/// Joins the messages of an error's sources. Skips a message that the previous one already quotes.
pub(crate) fn sources(error: &dyn error::Error) -> Option<String> {
    let messages =
        iter::successors(error.source(), |error| error.source()).map(ToString::to_string);
    messages.reduce(|all, next| if all.ends_with(&next) { all } else { all + ": " + &next })
}

/// Writes the causes that `{:#}` adds to an error's own message.
pub(crate) fn write_sources(error: &dyn error::Error, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    match f.alternate().then(|| sources(error)).flatten() {
        Some(sources) => write!(f, ": {sources}"),
        None => Ok(()),
    }
}

/// Returns an error and its sources, including the wrapped errors that `source` skips.
fn chain<'a>(
    error: &'a (dyn error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn error::Error + 'static)> {
    iter::successors(Some(error), |&error| wrapped(error).or(error.source()))
}

/// Returns the error inside an `io::Error` or an `Arc`. Their `source` methods skip that error.
fn wrapped<'a>(
    error: &'a (dyn error::Error + 'static),
) -> Option<&'a (dyn error::Error + 'static)> {
    match error.downcast_ref::<Arc<dyn error::Error + Send + Sync>>() {
        Some(shared) => Some(&**shared),
        None => Some(error.downcast_ref::<io::Error>()?.get_ref()?),
    }
}
