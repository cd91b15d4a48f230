//! Converts between a store's numbers and the user's value type.

use std::any::type_name;

use super::error::ErrorKind;
use super::failure::Failure;
use super::hybrid;
use crate::{Count, Ordinal, Range};

/// The numbers that a store granted, wide enough that no arithmetic on its reply overflows.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    first: i128,
    count: Count,
}

impl Block {
    pub(crate) fn starting_at(first: impl Into<i128>, count: Count) -> Self {
        Self { first: first.into(), count }
    }

    pub(crate) fn ending_at(last: i64, count: Count) -> Self {
        Self::starting_at(i128::from(last) - i128::from(count.get() - 1), count)
    }

    pub(crate) fn first(&self) -> i128 {
        self.first
    }

    pub(crate) fn last(&self) -> i128 {
        self.first + i128::from(self.count.get() - 1)
    }

    pub(crate) fn into_range<T: Ordinal + TryFrom<i64>>(self) -> Result<Range<T>, Failure> {
        let (first, last) = (self.first, self.last());
        let range = value::<T>(last).and(value(first)).map(|it| Range::starting_at(it, self.count));
        range.and_then(Result::ok).ok_or_else(|| {
            let what =
                format!("granted {first} to {last}, which is out of range for {}", name::<T>());
            Failure::counter(ErrorKind::BadCounter, what)
        })
    }
}

/// Returns the name of `T` if it is too narrow for hybrid values.
pub(crate) fn narrow_type<T: Ordinal + TryFrom<i64>>() -> Option<&'static str> {
    let widest = value::<T>(hybrid::MUST_FIT.into());
    widest.and_then(|it| T::from_ordinal(it.to_ordinal())).is_none().then(name::<T>)
}

/// Returns the number that `T::try_from` converts to `wanted`.
///
/// Users' types only have to convert from numbers, and not back. An ordinal and its number differ
/// by a constant, so this finds any number that converts, and computes the constant from it.
pub(crate) fn number<T: Ordinal + TryFrom<i64>>(wanted: T) -> Result<i64, Failure> {
    let ordinal = |number| Some(i128::from(value::<T>(number)?.to_ordinal()));
    let target = i128::from(wanted.to_ordinal());
    let mut probes = (0..64).flat_map(|bits| [(1 << bits) - 1, -1 << bits]).chain([target]);
    let number = probes.find_map(|probe| Some(probe + target - ordinal(probe)?));
    let number = number.filter(|&number| ordinal(number) == Some(target));
    number.and_then(|number| number.try_into().ok()).ok_or_else(|| {
        Failure::config(format!("{wanted:?} is out of range: a counter is a signed 64-bit integer"))
    })
}

/// Converts the result of `current` to the user's type.
pub(crate) fn counter_value<T: TryFrom<i64>>(number: i128) -> Result<T, Failure> {
    value(number).ok_or_else(|| {
        let what = format!("the counter is at {number}, which is out of range for {}", name::<T>());
        Failure::counter(ErrorKind::BadCounter, what)
    })
}

fn value<T: TryFrom<i64>>(number: i128) -> Option<T> {
    T::try_from(i64::try_from(number).ok()?).ok()
}

/// Returns the name of a type, without its path or parameters.
pub(crate) fn name<T>() -> &'static str {
    type_name::<T>().split('<').next().and_then(|path| path.rsplit("::").next()).unwrap_or_default()
}
