use std::fmt::Debug;

use super::error::{Error, ErrorKind};
use super::server::verify_raised;
use crate::{Count, Range};

/// A store that you implement yourself.
///
/// [`Any::from_driver`](super::Any::from_driver) turns a driver into a store with a timeout,
/// retries, and all the methods of the built-in stores. Only [`advance`](Self::advance) is
/// required. `examples/mysql` is a complete driver for MySQL and MariaDB.
///
/// ```
/// use std::sync::atomic::{AtomicI64, Ordering};
///
/// use tower::Layer;
/// use tower_coalesce::store::{Any, Driver, Error, ErrorKind};
/// use tower_coalesce::{CoalesceLayer, Count, Range};
///
/// #[derive(Debug, Default)]
/// struct Counter(AtomicI64); // Stands in for a client of your server.
///
/// impl Driver for Counter {
///     async fn advance(&self, count: Count) -> Result<Range<i64>, Error> {
///         let previous = self.0.fetch_add(count.get().into(), Ordering::SeqCst);
///         Range::starting_at(previous + 1, count).map_err(|e| Error::new(ErrorKind::BadCounter, e))
///     }
///
///     async fn current(&self) -> Result<i64, Error> {
///         Ok(self.0.load(Ordering::SeqCst))
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower::BoxError> {
/// let clock = CoalesceLayer::new().layer(Any::from_driver(Counter::default()));
/// assert_eq!(clock.fresh().await?.get(), 1);
/// # Ok(())
/// # }
/// ```
///
/// # Rules for a driver
///
/// - Each method makes one attempt. Return [`ErrorKind::Unavailable`] for a transient failure, and
///   the store calls the method again. Every other kind goes straight to the caller.
/// - A method may be called again after it has taken effect, for example when a reply is lost.
/// - Methods are called concurrently, and must not block the thread. They may wait for a pool: an
///   attempt's timeout restarts whenever an earlier attempt is answered.
/// - A future is dropped when its attempt times out. Do not reuse a connection whose reply you have
///   not read, or a later request could receive that reply.
/// - The `Debug` output and the errors are shown to users, so keep passwords out of them.
///
/// If a method panics, that operation fails with [`ErrorKind::Other`]. Later operations still call
/// the driver.
pub trait Driver: Debug + Send + Sync + 'static {
    /// Takes at least one value, and at most `count`.
    ///
    /// Every value must be greater than all values that any client was granted before this call
    /// began. The server must have stored the change durably before this method returns.
    fn advance(&self, count: Count) -> impl Future<Output = Result<Range<i64>, Error>> + Send;

    /// Returns the counter's value. Every later value must be greater.
    ///
    /// The default takes one value and returns it. Override it if the server can read the counter,
    /// so that a failed `check_above` leaves the counter unchanged.
    fn current(&self) -> impl Future<Output = Result<i64, Error>> + Send {
        async { Ok(self.advance(Count::ONE).await?.first()) }
    }

    /// Tests whether the server is configured to keep its counters.
    ///
    /// Return [`ErrorKind::Unsafe`] for a setting that could cause repeated values, and say what to
    /// change. The store calls this before its first value, after a transient failure, and about
    /// every 10 s while in use, once for all sequences. Only `Unsafe` stops requests.
    /// Like every method, it must finish within the store's `timeout`.
    ///
    /// The store's own `check` reports every error of this method, and then calls
    /// [`current`](Self::current). The default tests nothing.
    fn check(&self) -> impl Future<Output = Result<(), Error>> + Send {
        async { Ok(()) }
    }

    /// Creates the counter at zero if it is missing. It must never reset an existing counter.
    ///
    /// The default does nothing.
    fn create(&self) -> impl Future<Output = Result<(), Error>> + Send {
        async { Ok(()) }
    }

    /// Like [`raise_to`](Self::raise_to), but creates a missing counter at `value`, in one step.
    ///
    /// The default calls `raise_to`. It fails with [`ErrorKind::Unsupported`] if the counter is
    /// missing, because clients could take values between a `create` and a `raise_to`.
    fn create_above(&self, value: i64) -> impl Future<Output = Result<(), Error>> + Send {
        async move {
            let steps = "this driver cannot create a counter above a value in one step; implement \
                `Driver::create_above`, or stop all clients and call `create` and `raise_to`";
            self.raise_to(value).await.map_err(|error| match error.kind() {
                ErrorKind::NoCounter => Error::new(ErrorKind::Unsupported, steps),
                _ => error,
            })
        }
    }

    /// Makes every later value greater than `value`. It must never lower the counter.
    ///
    /// The default succeeds if [`current`](Self::current) is at least `value`, and otherwise fails
    /// with [`ErrorKind::Unsupported`].
    fn raise_to(&self, value: i64) -> impl Future<Output = Result<(), Error>> + Send {
        async move {
            let steps = "raise it on the server, or implement `Driver::raise_to`";
            verify_raised(self.current().await?.into(), value, steps).map_err(Error::from)
        }
    }

    /// Returns a driver for the counter called `name`, which shares this driver's connections.
    ///
    /// The default fails with [`ErrorKind::Unsupported`].
    fn sequence(&self, name: &str) -> Result<Self, Error>
    where
        Self: Sized,
    {
        _ = name;
        Err(Error::new(ErrorKind::Unsupported, "this driver has only one sequence"))
    }
}
