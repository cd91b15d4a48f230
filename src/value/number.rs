//! The checks that a number from outside passes, whether it is converted, parsed or deserialized.

use std::num::IntErrorKind;

use super::RangeError;

/// A type that is written as a whole number.
pub(super) trait Number: Sized {
    /// The error for text that is no whole number.
    const MALFORMED: RangeError;

    /// Takes an `i128`, so that a number of any source arrives with its sign and size.
    fn checked(number: i128) -> Result<Self, RangeError>;

    fn parse(text: &str) -> Result<Self, RangeError> {
        Self::checked(text.parse::<i128>().or_else(|error| match error.kind() {
            IntErrorKind::PosOverflow => Ok(i128::MAX),
            IntErrorKind::NegOverflow => Ok(i128::MIN),
            _ => Err(Self::MALFORMED),
        })?)
    }
}

/// Converts a [`Number`] to and from text, and from these integers. They must include `i32`, which
/// is what a literal without a suffix becomes.
macro_rules! conversions {
    ($number:ty: $($integer:ty),+) => {
        impl std::fmt::Display for $number {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }

        impl std::str::FromStr for $number {
            type Err = RangeError;

            fn from_str(text: &str) -> Result<Self, RangeError> {
                Self::parse(text)
            }
        }

        $(impl TryFrom<$integer> for $number {
            type Error = RangeError;

            fn try_from(integer: $integer) -> Result<Self, RangeError> {
                Self::checked(integer as i128)
            }
        })+
    };
}
pub(super) use conversions;
