//! A waker that runs a test's code whenever it is woken, cloned or dropped.

use std::sync::Arc;
use std::task::{RawWaker, RawWakerVTable, Waker};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Wake,
    Clone,
    Drop,
}

type Hook = Box<dyn Fn(Event) + Send + Sync>;

/// Uses a raw vtable, because `std::task::Wake` cannot observe clones and drops.
pub fn hooked(hook: impl Fn(Event) + Send + Sync + 'static) -> Waker {
    let hook: Arc<Hook> = Arc::new(Box::new(hook));
    // SAFETY: each waker owns one count of the `Arc`, whose content is `Send` and `Sync`.
    unsafe { Waker::new(Arc::into_raw(hook).cast(), &VTABLE) }
}

// SAFETY, for all four: `data` comes from `hooked`, and only those that consume the waker give up
// its count.
static VTABLE: RawWakerVTable = RawWakerVTable::new(
    |data| unsafe {
        (*data.cast::<Hook>())(Event::Clone);
        Arc::increment_strong_count(data.cast::<Hook>());
        RawWaker::new(data, &VTABLE)
    },
    |data| unsafe { Arc::from_raw(data.cast::<Hook>())(Event::Wake) },
    |data| unsafe { (*data.cast::<Hook>())(Event::Wake) },
    |data| unsafe { Arc::from_raw(data.cast::<Hook>())(Event::Drop) },
);
