use std::fmt::Debug;

use crate::Timestamp;

/// A value that can be allocated in ranges.
///
/// The two methods must be inverses, preserve order and leave no gaps: every number between two
/// valid ordinals is valid too. A call whose value falls in a gap fails with
/// [`ErrorKind::Upstream`](crate::ErrorKind::Upstream).
///
/// `i32` is left out on purpose, since a bare integer literal would silently become one.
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
    /// The position of this value among all values of its type.
    fn to_ordinal(self) -> u64;

    /// The value at a position, or `None` if the type has none there.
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
