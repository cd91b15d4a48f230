use std::{fmt, iter, ops};

use super::{Count, Ordinal, RangeError, Timestamp};

/// A contiguous run of values that is never empty.
///
/// Pick the constructor that matches what the store returns:
///
/// ```
/// use tower_coalesce::{Count, Range};
///
/// let five = Count::new(5).unwrap();
/// let range = Range::starting_at(101_u64, five)?;
/// assert_eq!(range, Range::ending_at(105, five)?);
/// assert_eq!(range, Range::inclusive(101, 105)?);
/// assert_eq!(range, Range::try_from(101..106)?);
/// assert!(range.into_iter().eq(101..=105));
/// # Ok::<_, tower_coalesce::RangeError>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Range<T = Timestamp> {
    first: T,
    last: T,
    count: Count,
}

impl<T: Ordinal> Range<T> {
    /// The `count` values from `first` up. Fails if they run past the end of `T`.
    pub fn starting_at(first: T, count: Count) -> Result<Self, RangeError> {
        let last = first.to_ordinal().checked_add(u64::from(count) - 1);
        let last = last.and_then(T::from_ordinal).ok_or(OVERFLOWING)?;
        Ok(Self { first, last, count })
    }

    /// The `count` values up to and including `last`, as an increment of a counter yields them.
    /// Fails if they run past the start of `T`.
    pub fn ending_at(last: T, count: Count) -> Result<Self, RangeError> {
        let first = last.to_ordinal().checked_sub(u64::from(count) - 1);
        let first = first.and_then(T::from_ordinal).ok_or(OVERFLOWING)?;
        Ok(Self { first, last, count })
    }

    /// The values from `first` to `last`, both included. Fails if the two are reversed, or span
    /// more values than a [`Count`] holds.
    pub fn inclusive(first: T, last: T) -> Result<Self, RangeError> {
        let distance = distance(first, last)?;
        let count = to_count(distance.saturating_add(1))?;
        Ok(Self { first, last, count })
    }

    /// The lowest value.
    pub fn first(&self) -> T {
        self.first
    }

    /// The highest value.
    pub fn last(&self) -> T {
        self.last
    }

    /// How many values there are.
    pub fn count(&self) -> Count {
        self.count
    }

    /// Whether `value` is one of them.
    pub fn contains(&self, value: T) -> bool {
        self.ordinals().contains(&value.to_ordinal())
    }

    fn ordinals(&self) -> ops::RangeInclusive<u64> {
        self.first.to_ordinal()..=self.last.to_ordinal()
    }
}

impl<T: Ordinal> TryFrom<ops::Range<T>> for Range<T> {
    type Error = RangeError;

    fn try_from(range: ops::Range<T>) -> Result<Self, RangeError> {
        Self::starting_at(range.start, to_count(distance(range.start, range.end)?)?)
    }
}

impl<T: Ordinal> TryFrom<ops::RangeInclusive<T>> for Range<T> {
    type Error = RangeError;

    fn try_from(range: ops::RangeInclusive<T>) -> Result<Self, RangeError> {
        // A range that was iterated to its end keeps its bounds, and shows that it is spent only here.
        match ops::RangeBounds::end_bound(&range) {
            ops::Bound::Included(&last) => Self::inclusive(*range.start(), last),
            _ => Err(EMPTY),
        }
    }
}

impl<T: Ordinal> IntoIterator for Range<T> {
    type Item = T;
    type IntoIter = iter::FilterMap<ops::RangeInclusive<u64>, fn(u64) -> Option<T>>;

    fn into_iter(self) -> Self::IntoIter {
        self.ordinals().filter_map(T::from_ordinal)
    }
}

impl<T: fmt::Debug> fmt::Debug for Range<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}..={:?}", self.first, self.last)
    }
}

const EMPTY: RangeError = RangeError("range is empty");
const REVERSED: RangeError = RangeError("range is reversed");
const OVERFLOWING: RangeError = RangeError("range is overflowing the type of its values");
const TOO_LONG: RangeError = RangeError("range is longer than a `Count` can hold");

fn distance<T: Ordinal>(from: T, to: T) -> Result<u64, RangeError> {
    to.to_ordinal().checked_sub(from.to_ordinal()).ok_or(REVERSED)
}

fn to_count(length: u64) -> Result<Count, RangeError> {
    Count::new(length.try_into().map_err(|_| TOO_LONG)?).ok_or(EMPTY)
}
