use std::num::NonZeroU32;

use super::RangeError;
use super::number::{Number, conversions};

/// The number of values to allocate. It is a non-zero `u32`.
///
/// ```
/// use tower_coalesce::Count;
///
/// let rows = ["a", "b", "c"];
/// assert_eq!(Count::try_from(rows.len())?, "3".parse()?);
/// assert_eq!("0".parse::<Count>().unwrap_err().to_string(), "count is zero");
/// # Ok::<_, tower_coalesce::RangeError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(transparent))]
pub struct Count(NonZeroU32);

impl Count {
    /// One value.
    pub const ONE: Self = Self(NonZeroU32::MIN);

    /// Creates a count. Returns `None` if `count` is zero.
    pub const fn new(count: u32) -> Option<Self> {
        match NonZeroU32::new(count) {
            Some(count) => Some(Self(count)),
            None => None,
        }
    }

    /// Returns the count as a `u32`.
    pub const fn get(self) -> u32 {
        self.0.get()
    }
}

impl Number for Count {
    const MALFORMED: RangeError = RangeError("count is not a whole number, such as 100");

    fn checked(number: i128) -> Result<Self, RangeError> {
        match u32::try_from(number) {
            Ok(count) => Self::new(count).ok_or(RangeError("count is zero")),
            Err(_) if number < 0 => Err(RangeError("count is negative")),
            Err(_) => Err(RangeError("count does not fit in a `u32`")),
        }
    }
}

conversions!(Count: i32, u32, u64, usize);

impl From<NonZeroU32> for Count {
    fn from(count: NonZeroU32) -> Self {
        Self(count)
    }
}

impl From<Count> for NonZeroU32 {
    fn from(count: Count) -> Self {
        count.0
    }
}

impl From<Count> for u32 {
    fn from(count: Count) -> Self {
        count.get()
    }
}

impl From<Count> for u64 {
    fn from(count: Count) -> Self {
        count.get().into()
    }
}

impl From<Count> for i64 {
    fn from(count: Count) -> Self {
        count.get().into()
    }
}
