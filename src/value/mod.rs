//! Counts, values and ranges, and their untyped form.

mod count;
mod error;
mod grant;
mod number;
mod ordinal;
mod range;
#[cfg(feature = "serde")]
mod serde;
mod timestamp;

pub use count::Count;
pub use error::RangeError;
pub(crate) use grant::{Grant, show};
pub use ordinal::Ordinal;
pub use range::Range;
pub use timestamp::Timestamp;
