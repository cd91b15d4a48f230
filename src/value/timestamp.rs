use std::time::{Duration, SystemTime};

use super::RangeError;
use super::number::{Number, conversions};

/// The bits of a hybrid timestamp that count within a millisecond.
const LOGICAL_BITS: u32 = 18;

/// A logical timestamp: a `u64` whose only meaning is its order.
///
/// It is displayed, parsed and serialized as that number, which JavaScript rounds above
/// 2<sup>53</sup>. It converts to and from the `i64` of a SQL `bigint`:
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
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(transparent))]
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

    /// The millisecond in which a hybrid timestamp was granted, by the server's clock.
    ///
    /// A hybrid timestamp holds the milliseconds since 1970 above its lowest 18 bits. PD grants
    /// those, and so does a store with `hybrid(true)`. For any other, the result means nothing.
    /// A counter that is ahead of the clock gives a later time than the true one.
    pub fn hybrid_time(self) -> SystemTime {
        // At most the year 4199, which `SystemTime` can hold.
        SystemTime::UNIX_EPOCH + Duration::from_millis(self.0 >> LOGICAL_BITS)
    }

    /// The lowest [hybrid timestamp](Self::hybrid_time) of the millisecond in which `time` lies.
    /// `None` before 1970, and from late in the year 4199.
    ///
    /// ```
    /// use std::time::{Duration, SystemTime};
    /// use tower_coalesce::Timestamp;
    ///
    /// let time = SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000);
    /// let cutoff = Timestamp::from_hybrid_time(time).unwrap();
    /// assert_eq!(cutoff.get(), 445_644_800_000_000_000);
    /// assert_eq!(cutoff.hybrid_time(), time);
    /// ```
    pub fn from_hybrid_time(time: SystemTime) -> Option<Self> {
        let millis = time.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_millis();
        u64::try_from(millis << LOGICAL_BITS).ok().map(Self)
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

conversions!(Timestamp: i32, i64);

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
