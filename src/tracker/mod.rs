//! Tracks which values are still in use.

mod pins;

use std::fmt;
use std::sync::Arc;

use crate::{Coalesce, Error, Ordinal, Timestamp, value};
use pins::{Pin, Pins};

/// Hands out fresh values, and knows the lowest one that is still in use.
///
/// [`hold`](Self::hold) takes a value, which is in use until you drop its guard.
/// [`horizon`](Self::horizon) returns a limit below which no value is in use, or ever will be. Use
/// it to drop the versions that no snapshot can read, or to read a log only as far as its writers
/// have finished. Clones are cheap and track the same values.
///
/// ```
/// # #[cfg(not(feature = "store"))] fn main() {}
/// # #[cfg(feature = "store")]
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower::BoxError> {
/// use tower::Layer;
/// use tower_coalesce::{CoalesceLayer, Tracker, store::Memory};
///
/// let snapshots = Tracker::new(CoalesceLayer::new().layer(Memory::new()));
/// let old = snapshots.hold().await?;
/// let new = snapshots.hold().await?;
/// assert_eq!(snapshots.horizon().await?, old.value());
///
/// drop(old);
/// assert_eq!(snapshots.horizon().await?, new.value());
/// # Ok(())
/// # }
/// ```
///
/// Taking a value and then adding it to a set of your own has a race: between the two steps, a
/// horizon can pass the value. A tracker registers each call before it makes the call.
///
/// # What a horizon covers
///
/// A horizon covers the values that are held through this tracker and its clones. It does not cover
/// a value from [`Coalesce::fresh`], from another tracker, or from another process.
///
/// If several processes use one sequence, let each publish its own horizon, and use the lowest. A
/// published horizon stays true however old it is. "Combining the horizons of several processes",
/// in the crate's `docs/recipes.md`, explains how processes join and leave.
///
/// # Cost
///
/// Memory is proportional to the number of values that are held or awaited, however long any of
/// them is held. So is the time that `horizon` takes.
pub struct Tracker<T = Timestamp> {
    clock: Coalesce<T>,
    pins: Arc<Pins>,
}

/// A value that is in use until this guard is dropped. [`Tracker::hold`] returns it.
///
/// The guard does not borrow its tracker, and does not keep the coalescer alive. To share it among
/// tasks, put it in an [`Arc`].
#[must_use = "the value is in use only until the guard is dropped"]
pub struct Held<T = Timestamp> {
    value: T,
    _pin: Pin,
}

impl<T: Ordinal> Tracker<T> {
    /// Creates a tracker that takes its values from `clock`. Other handles can still use that
    /// coalescer, and their calls share requests with the tracker's calls.
    pub fn new(clock: Coalesce<T>) -> Self {
        let pins = Arc::new(Pins::new(clock.latest().map_or(0, T::to_ordinal)));
        Self { clock, pins }
    }

    /// Takes a fresh value, which is in use until the guard is dropped.
    ///
    /// This makes one call to [`Coalesce::fresh`], and fails if that call fails. The future does
    /// nothing until it is polled. From then on, it holds back the horizon, as its guard will.
    ///
    /// A horizon needs increasing values. If the coalescer has
    /// [`allow_unordered`](crate::CoalesceLayer::allow_unordered), a value that a horizon may have
    /// passed is refused with [`Regressed`](crate::ErrorKind::Regressed).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future affects no other caller, and leaves no value in use.
    pub async fn hold(&self) -> Result<Held<T>, Error> {
        let (pin, floor) = self.pins.pin();
        let value = self.clock.fresh().await?;
        let ordinal = value.to_ordinal();
        if ordinal < floor {
            return Err(Error::regressed(ordinal, floor, value::show::<T>));
        }
        // `latest` takes the queue's lock. It covers the whole reply, so the other holds of the
        // batch skip this step.
        if ordinal > self.pins.floor() {
            self.pins.raise_floor(self.clock.latest().map_or(ordinal, T::to_ordinal));
        }
        pin.set(ordinal);
        Ok(Held { value, _pin: pin })
    }

    /// Returns a limit: no value below it is held now, or will be held later.
    ///
    /// The horizon is the lowest held value, or a fresh value if none is held or awaited. While a
    /// [`hold`](Self::hold) awaits its value, the horizon stays at a value from before that call.
    /// If the tracker has seen no value yet, the horizon is the lowest value of `T`.
    ///
    /// The horizon never falls, and this method never waits for a holder. It calls the coalescer
    /// only if no value is held, and fails only if that call fails. Whatever a holder did before it
    /// dropped its guard is visible to a task that sees the horizon pass the guard's value.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future affects no other caller.
    pub async fn horizon(&self) -> Result<T, Error> {
        if let Some(latest) = self.clock.latest() {
            if let (horizon, true) = self.pins.horizon(latest.to_ordinal()) {
                return Ok(value_from(horizon, latest));
            }
        }
        let fresh = self.clock.fresh().await?;
        Ok(value_from(self.pins.horizon(fresh.to_ordinal()).0, fresh))
    }
}

impl<T: Copy> Held<T> {
    /// Returns the value. It is in use only as long as the guard exists.
    pub fn value(&self) -> T {
        self.value
    }
}

/// Returns the value at `ordinal`, or else the lowest value of `T`, which is at most `known`.
///
/// A hold that precedes the first value pins the ordinal zero, where `T` may have no value. The
/// ordinals of `T` have no gaps, so bisection finds the lowest.
fn value_from<T: Ordinal>(ordinal: u64, known: T) -> T {
    T::from_ordinal(ordinal).unwrap_or_else(|| {
        let (mut invalid, mut lowest) = (ordinal, known);
        while let distance @ 2.. = lowest.to_ordinal().saturating_sub(invalid) {
            let middle = invalid + distance / 2;
            match T::from_ordinal(middle) {
                Some(value) => lowest = value,
                None => invalid = middle,
            }
        }
        lowest
    })
}

impl<T> Clone for Tracker<T> {
    fn clone(&self) -> Self {
        Self { clock: self.clock.clone(), pins: self.pins.clone() }
    }
}

impl<T> fmt::Debug for Tracker<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tracker").finish_non_exhaustive()
    }
}

impl<T: fmt::Debug> fmt::Debug for Held<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Held").field(&self.value).finish()
    }
}
