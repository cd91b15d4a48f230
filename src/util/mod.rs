//! Platform utilities that are independent of coalescing.

pub(crate) mod budget;
pub(crate) mod clock;
pub(crate) mod sync;
pub(crate) mod unwind;
