//! The queue under its lock, and two facts about it that can be read without.

use std::task::Waker;

use crate::Count;
use crate::grant::Grant;
use crate::queue::{First, Queue, Ticket, Wakers};
use crate::sync::{AtomicBool, AtomicU64, Mutex, Ordering};
use crate::trace::Origin;

/// Threads pass the lock's cache line back and forth on every call. So the queue's fields are laid
/// out, with `repr(C)`, such that all that a call writes lies on that line too.
#[repr(C)]
pub(crate) struct Shared {
    queue: Mutex<Queue>,
    hints: Hints,
}

/// Written under the lock, and seldom; read on every call. Hence a cache line of their own.
///
/// Relaxed ordering is enough, since nothing else is read on their word, and whoever must see a
/// change is woken after it.
#[repr(align(128))]
struct Hints {
    admitting: AtomicBool,
    first_waiting_number: AtomicU64,
}

impl Shared {
    pub(crate) fn new(queue: Queue) -> Self {
        let hints = Hints {
            admitting: AtomicBool::new(queue.is_admitting()),
            first_waiting_number: AtomicU64::new(queue.first_waiting_number()),
        };
        Self { queue: Mutex::new(queue), hints }
    }

    /// Runs `f` under the lock. It must not wake, clone or drop a waker, nor answer anybody.
    #[inline]
    pub(crate) fn with<R>(&self, f: impl FnOnce(&mut Queue) -> R) -> R {
        let mut queue = self.queue.lock();
        let was_admitting = queue.is_admitting();
        let result = f(&mut queue);
        if queue.is_admitting() != was_admitting {
            self.hints.admitting.store(!was_admitting, Ordering::Relaxed);
        }
        result
    }

    pub(crate) fn join(
        &self,
        count: Count,
        waker: Option<Waker>,
        first: &mut Option<First>,
    ) -> Ticket {
        let origin = Origin::current();
        self.with(|queue| queue.join(count, waker, origin, first))
    }

    /// Changes no hint.
    pub(crate) fn collect_grant(&self, ticket: Ticket) -> Option<Grant> {
        self.queue.lock().collect_grant(ticket)
    }

    /// Like [`with`](Self::with), for an `f` that may answer callers.
    pub(crate) fn answer<R>(
        &self,
        wakers: &mut Wakers,
        f: impl FnOnce(&mut Queue, &mut Wakers) -> R,
    ) -> R {
        self.with(|queue| {
            let result = f(queue, wakers);
            let number = queue.first_waiting_number();
            self.hints.first_waiting_number.store(number, Ordering::Relaxed);
            result
        })
    }

    /// If true, the queue was open and had room a moment ago.
    #[inline]
    pub(crate) fn is_admitting(&self) -> bool {
        self.hints.admitting.load(Ordering::Relaxed)
    }

    /// If false, the wake-up that comes with this caller's answer is still to come.
    #[inline]
    pub(crate) fn may_have_answered(&self, ticket: Ticket) -> bool {
        ticket.number < self.hints.first_waiting_number.load(Ordering::Relaxed)
    }
}
