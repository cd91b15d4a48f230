//! What is allocated: counts, values, ranges of them, and their untyped form.

mod count;
pub(crate) mod grant;
mod ordinal;
mod range;
mod timestamp;

pub use count::Count;
pub use ordinal::Ordinal;
pub use range::{Range, RangeError};
pub use timestamp::Timestamp;
