use std::{fmt, iter, ops};

use super::{Count, Ordinal, RangeError, Timestamp};

/// A non-empty range of consecutive values.
///
/// Use the constructor that matches what your upstream returns:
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
    /// Creates a range of `count` values that starts at `first`.
    ///
    /// Fails if the range would go above the highest value of `T`.
    pub fn starting_at(first: T, count: Count) -> Result<Self, RangeError> {
        let last = first.to_ordinal().checked_add(u64::from(count) - 1);
        let last = last.and_then(T::from_ordinal).ok_or(OVERFLOWING)?;
        Ok(Self { first, last, count })
    }

    /// Creates a range of `count` values that ends at `last`, inclusive. Use it with a counter that
    /// returns its new value after an increment.
    ///
    /// Fails if the range would go below the lowest value of `T`.
    pub fn ending_at(last: T, count: Count) -> Result<Self, RangeError> {
        let first = last.to_ordinal().checked_sub(u64::from(count) - 1);
        let first = first.and_then(T::from_ordinal).ok_or(OVERFLOWING)?;
        Ok(Self { first, last, count })
    }

    /// Creates a range from `first` to `last`, inclusive.
    ///
    /// Fails if `first` is greater than `last`, or if the range has more values than a [`Count`]
    /// can hold.
    pub fn inclusive(first: T, last: T) -> Result<Self, RangeError> {
        let distance = distance(first, last)?;
        let count = to_count(distance.saturating_add(1))?;
        Ok(Self { first, last, count })
    }

    /// Returns the lowest value.
    pub fn first(&self) -> T {
        self.first
    }

    /// Returns the highest value.
    pub fn last(&self) -> T {
        self.last
    }

    /// Returns the number of values.
    pub fn count(&self) -> Count {
        self.count
    }

    /// Returns `true` if the range contains `value`.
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
        // An exhausted `RangeInclusive` keeps its bounds. Only `end_bound` shows that it is empty.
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
const OVERFLOWING: RangeError = RangeError("range does not fit in the type of its values");
const TOO_LONG: RangeError = RangeError("range is longer than a `Count` can hold");

fn distance<T: Ordinal>(from: T, to: T) -> Result<u64, RangeError> {
    to.to_ordinal().checked_sub(from.to_ordinal()).ok_or(REVERSED)
}

fn to_count(length: u64) -> Result<Count, RangeError> {
    Count::new(length.try_into().map_err(|_| TOO_LONG)?).ok_or(EMPTY)
}
