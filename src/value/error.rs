use std::{error, fmt};

/// The error from building, converting or parsing a [`Range`](crate::Range), a
/// [`Count`](crate::Count) or a [`Timestamp`](crate::Timestamp).
///
/// The message names one of these problems:
///
/// - A range is empty, is reversed, does not fit in its type, or has more values than a `Count` can
///   hold.
/// - A number is zero, is negative, or does not fit in its type.
/// - A string is not a whole number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RangeError(pub(super) &'static str);

impl fmt::Display for RangeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl error::Error for RangeError {}
