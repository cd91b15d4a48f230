use std::fmt::Debug;

use crate::Timestamp;

/// A type whose values can be allocated in ranges.
///
/// The two methods must be inverses of each other, and must preserve order. There must be no gaps:
/// every number between two valid ordinals must also be valid. A call whose value falls in a gap
/// fails with [`ErrorKind::Upstream`](crate::ErrorKind::Upstream).
///
/// This trait is deliberately not implemented for `i32`. Otherwise, an integer literal without a
/// suffix would silently select that type.
///
/// # Example
///
/// ```
/// use tower_coalesce::{Ordinal, Range};
///
/// #[derive(Clone, Copy, Debug, PartialEq)]
/// struct OrderId(i64);
///
/// impl Ordinal for OrderId {
///     fn to_ordinal(self) -> u64 {
///         self.0.to_ordinal()
///     }
///
///     fn from_ordinal(ordinal: u64) -> Option<Self> {
///         i64::from_ordinal(ordinal).map(OrderId)
///     }
/// }
///
/// let ids = Range::inclusive(OrderId(7), OrderId(9))?;
/// assert!(ids.contains(OrderId(8)));
/// # Ok::<_, tower_coalesce::RangeError>(())
/// ```
pub trait Ordinal: Copy + Debug {
    /// Returns the position of this value among all values of its type.
    fn to_ordinal(self) -> u64;

    /// Returns the value at a position, or `None` if the type has no value there.
    fn from_ordinal(ordinal: u64) -> Option<Self>;
}

impl Ordinal for Timestamp {
    fn to_ordinal(self) -> u64 {
        self.get()
    }

    fn from_ordinal(ordinal: u64) -> Option<Self> {
        Some(Self::new(ordinal))
    }
}

impl Ordinal for u64 {
    fn to_ordinal(self) -> u64 {
        self
    }

    fn from_ordinal(ordinal: u64) -> Option<Self> {
        Some(ordinal)
    }
}

impl Ordinal for u32 {
    fn to_ordinal(self) -> u64 {
        self.into()
    }

    fn from_ordinal(ordinal: u64) -> Option<Self> {
        ordinal.try_into().ok()
    }
}

/// Counts from `i64::MIN`, so that negative values keep their order.
impl Ordinal for i64 {
    fn to_ordinal(self) -> u64 {
        self.abs_diff(i64::MIN)
    }

    fn from_ordinal(ordinal: u64) -> Option<Self> {
        i64::MIN.checked_add_unsigned(ordinal)
    }
}
