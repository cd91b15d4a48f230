use std::any::TypeId;
use std::cell::Cell;
use std::fmt::Debug;

use super::backend::verify_raised;
use super::error::{Error, ErrorKind};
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
/// let store = Any::from_driver(Counter::default());
/// store.check().await?;
/// let clock = CoalesceLayer::new().close_on_regression(true).layer(store);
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
/// - Methods are called concurrently, and must not block the thread.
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
        async {
            let value = self.advance(Count::ONE).await?.first();
            _ = TAKEN.try_with(|taken| taken.set(Some((identity(self), value))));
            Ok(value)
        }
    }

    /// Fails unless the counter can be reached and the server is configured to keep it.
    ///
    /// Use [`ErrorKind::Unsafe`] for a setting that could cause repeated values, and say what to
    /// change. The default calls [`current`](Self::current).
    fn check(&self) -> impl Future<Output = Result<(), Error>> + Send {
        async { self.current().await.map(drop) }
    }

    /// Creates the counter at zero if it is missing. It must never reset an existing counter.
    ///
    /// The default does nothing.
    fn create(&self) -> impl Future<Output = Result<(), Error>> + Send {
        async { Ok(()) }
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

/// Identifies a driver. The type is needed because a wrapper and the driver inside it can have the
/// same address.
type Identity = (TypeId, usize);

fn identity<D: ?Sized + 'static>(driver: &D) -> Identity {
    (TypeId::of::<D>(), std::ptr::from_ref(driver).addr())
}

tokio::task_local! {
    /// The value that the default `current` took during a check, and the driver that took it.
    static TAKEN: Cell<Option<(Identity, i64)>>;
}

/// Runs the driver's `check`. If that took a value through the default `current`, returns the
/// value, so that `check_above` does not have to take a second one.
pub(super) async fn check(driver: &impl Driver) -> Result<Option<i64>, Error> {
    let check = async {
        driver.check().await?;
        let taken = TAKEN.with(Cell::get);
        Ok(taken.filter(|(taker, _)| *taker == identity(driver)).map(|(_, value)| value))
    };
    TAKEN.scope(Cell::new(None), check).await
}
