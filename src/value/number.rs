//! Validation of numbers, shared by conversion, parsing and deserialization.

use std::num::IntErrorKind;

use super::RangeError;

/// A type that is written as a whole number.
pub(super) trait Number: Sized {
    /// The error for a string that is not a whole number.
    const MALFORMED: RangeError;

    /// Validates a number. An `i128` preserves the sign and size of every source type.
    fn checked(number: i128) -> Result<Self, RangeError>;

    fn parse(text: &str) -> Result<Self, RangeError> {
        Self::checked(text.parse::<i128>().or_else(|error| match error.kind() {
            IntErrorKind::PosOverflow => Ok(i128::MAX),
            IntErrorKind::NegOverflow => Ok(i128::MIN),
            _ => Err(Self::MALFORMED),
        })?)
    }
}

/// Implements conversions to and from strings, and from the listed integer types. The list must
/// include `i32`, which is the type of an integer literal without a suffix.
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
