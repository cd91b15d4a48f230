use std::fmt;
use std::str::FromStr;

use super::RangeError;
use super::number::Number;

/// A logical timestamp: a `u64` whose only meaning is its order.
///
/// It is displayed and parsed as that number, and converts to and from the `i64` of a SQL `bigint`:
///
/// ```
/// use tower_coalesce::Timestamp;
///
/// let timestamp: Timestamp = "42".parse()?;
/// let column = i64::try_from(timestamp)?;
/// assert_eq!(Timestamp::try_from(column)?, timestamp);
/// assert!(Timestamp::try_from(-column).is_err());
/// # Ok::<_, tower_coalesce::RangeError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(u64);

impl Timestamp {
    /// Wraps a number.
    pub const fn new(value: u64) -> Self {
        Self(value)
    }

    /// The timestamp as a plain number.
    pub const fn get(self) -> u64 {
        self.0
    }
}

impl Number for Timestamp {
    const MALFORMED: RangeError = RangeError("timestamp is not a whole number, such as 42");

    fn checked(number: i128) -> Result<Self, RangeError> {
        match u64::try_from(number) {
            Ok(value) => Ok(Self(value)),
            Err(_) if number < 0 => Err(RangeError("timestamp is negative")),
            Err(_) => Err(RangeError("timestamp is overflowing a `u64`")),
        }
    }
}

impl FromStr for Timestamp {
    type Err = RangeError;

    fn from_str(text: &str) -> Result<Self, RangeError> {
        Self::parse(text)
    }
}

impl TryFrom<i64> for Timestamp {
    type Error = RangeError;

    fn try_from(value: i64) -> Result<Self, RangeError> {
        Self::checked(value.into())
    }
}

impl TryFrom<Timestamp> for i64 {
    type Error = RangeError;

    fn try_from(timestamp: Timestamp) -> Result<Self, RangeError> {
        timestamp.0.try_into().map_err(|_| RangeError("timestamp is overflowing an `i64`"))
    }
}

impl From<u64> for Timestamp {
    fn from(value: u64) -> Self {
        Self(value)
    }
}

impl From<Timestamp> for u64 {
    fn from(timestamp: Timestamp) -> Self {
        timestamp.0
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
