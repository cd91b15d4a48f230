use std::{error, fmt};

/// Why a [`Range`](crate::Range), a [`Count`](crate::Count) or a [`Timestamp`](crate::Timestamp)
/// could not be built, converted or parsed.
///
/// The message says what is wrong: a range is empty, reversed, overflowing or longer than a
/// `Count`; a number is zero, negative or overflowing; text is no number at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RangeError(pub(super) &'static str);

impl fmt::Display for RangeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl error::Error for RangeError {}
