use std::time::{Duration, SystemTime};

use super::RangeError;
use super::number::{Number, conversions};

/// The number of low bits that count within one millisecond of a hybrid timestamp.
const LOGICAL_BITS: u32 = 18;

/// A logical timestamp. It is a `u64` whose only meaning is its order.
///
/// A timestamp is displayed and parsed as a number. It also converts to and from `i64`, for a SQL
/// `bigint` column:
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
///
/// # Serialization
///
/// JavaScript and many JSON parsers round integers above 2<sup>53</sup> − 1, which would make
/// different timestamps equal. In a human-readable format such as JSON, the `serde` feature
/// therefore writes a larger timestamp as a string of digits, and any other timestamp as a number.
/// It reads both forms, whatever their size. In JavaScript, `BigInt(value)` reads both too.
///
/// In a binary format, a timestamp is always a `u64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(u64);

impl Timestamp {
    /// Creates a timestamp from a number.
    pub const fn new(value: u64) -> Self {
        Self(value)
    }

    /// Returns the timestamp as a `u64`.
    pub const fn get(self) -> u64 {
        self.0
    }

    /// Returns the millisecond in which a hybrid timestamp was granted, according to the server's
    /// clock.
    ///
    /// A hybrid timestamp stores the milliseconds since 1970 above its lowest 18 bits. PD grants
    /// hybrid timestamps, and so does a store with `hybrid(true)`. For any other timestamp, the
    /// result is meaningless. If the counter is ahead of the clock, the result is later than the
    /// true time.
    pub fn hybrid_time(self) -> SystemTime {
        // At most the year 4199, which `SystemTime` can hold.
        SystemTime::UNIX_EPOCH + Duration::from_millis(self.0 >> LOGICAL_BITS)
    }

    /// Returns the lowest [hybrid timestamp](Self::hybrid_time) in the millisecond that contains
    /// `time`.
    ///
    /// Returns `None` if `time` is before 1970, or after the last hybrid timestamp, which is late
    /// in the year 4199.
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
            Err(_) => Err(RangeError("timestamp does not fit in a `u64`")),
        }
    }
}

conversions!(Timestamp: i32, i64);

impl TryFrom<Timestamp> for i64 {
    type Error = RangeError;

    fn try_from(timestamp: Timestamp) -> Result<Self, RangeError> {
        timestamp.0.try_into().map_err(|_| RangeError("timestamp does not fit in an `i64`"))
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
