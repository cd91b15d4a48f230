//! What the layers above need of the platform. It knows nothing of coalescing.

pub(crate) mod budget;
pub(crate) mod clock;
pub(crate) mod sync;
pub(crate) mod unwind;
