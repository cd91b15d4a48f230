//! Conversions between typed values and the plain ordinals that the queue uses.

use std::any::type_name;
use std::fmt;

use crate::{Count, Error, Ordinal, Range};

/// A range as plain ordinals.
#[derive(Clone, Copy)]
pub(crate) struct Grant {
    pub(crate) first: u64,
    pub(crate) count: Count,
}

impl Grant {
    pub(crate) fn of<T: Ordinal>(range: Range<T>) -> Self {
        Self { first: range.first().to_ordinal(), count: range.count() }
    }

    /// A grant comes from a `Range`, so this saturates only if `Ordinal` is implemented
    /// incorrectly.
    pub(crate) fn last(self) -> u64 {
        self.first.saturating_add(u64::from(self.count) - 1)
    }

    pub(crate) fn first_value<T: Ordinal>(self) -> Result<T, Error> {
        T::from_ordinal(self.first).ok_or_else(gap::<T>)
    }

    pub(crate) fn to_range<T: Ordinal>(self) -> Result<Range<T>, Error> {
        Range::starting_at(self.first_value()?, self.count).map_err(|_| gap::<T>())
    }
}

/// Formats an ordinal as the `T` that it represents.
pub(crate) fn show<T: Ordinal>(ordinal: u64, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    match T::from_ordinal(ordinal) {
        Some(value) => write!(f, "{value:?}"),
        None => write!(f, "ordinal {ordinal}"),
    }
}

fn gap<T>() -> Error {
    Error::upstream(format!("granted range covers a gap in the ordinals of `{}`", type_name::<T>()))
}
