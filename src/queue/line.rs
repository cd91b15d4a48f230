//! The callers in order of arrival, and how many of them count towards a request.

use std::task::Waker;

use super::list::List;
use super::slab::Key;
use super::{Answer, Ticket};
use crate::grant::Grant;
use crate::trace::Origin;
use crate::{Count, Error};

/// Waiting callers are linked. Answered ones are not, and stay until their future lets go.
// The order of fields is explained at `Shared`.
#[repr(C)]
pub(super) struct Line {
    /// The number that the next caller gets.
    next_number: u64,
    waiting: Tally,
    callers: List<Caller>,
    /// The waiting callers numbered below `counted_below`. They stay counted after a short reply,
    /// so nobody is counted twice.
    counted: Tally,
    counted_below: u64,
    first_uncounted: Option<Key>,
}

#[derive(Default)]
struct Caller {
    state: State,
    waker: Option<Waker>,
    origin: Origin,
}

#[derive(Default)]
enum State {
    Waiting {
        number: u64,
        wants: Count,
    },
    Granted(Grant),
    Failed(Error),
    #[default]
    Gone,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    callers: usize,
    values: u64,
}

impl Line {
    pub(super) fn new() -> Self {
        Self {
            next_number: 0,
            waiting: Tally::default(),
            callers: List::new(),
            counted: Tally::default(),
            counted_below: 0,
            first_uncounted: None,
        }
    }

    /// Callers who ever joined.
    pub(super) fn joined(&self) -> u64 {
        self.next_number
    }

    #[inline]
    pub(super) fn waiting(&self) -> usize {
        self.waiting.callers
    }

    #[inline]
    pub(super) fn counted(&self) -> usize {
        self.counted.callers
    }

    /// Callers whose answer has not been picked up.
    pub(super) fn uncollected(&self) -> usize {
        self.callers.stored() - self.waiting()
    }

    /// How many more values could be asked for before those who wait exceed `limit`.
    pub(super) fn short_of(&self, limit: Count) -> usize {
        u64::from(limit).saturating_sub(self.waiting.values) as usize
    }

    /// Nobody with this number or a higher one has been answered.
    pub(super) fn first_waiting_number(&self) -> u64 {
        let first = self.callers.first().and_then(|key| self.callers[key].waiting());
        first.map_or(self.next_number, |(number, _)| number)
    }

    #[inline]
    pub(super) fn join(&mut self, wants: Count, waker: Option<Waker>, origin: Origin) -> Ticket {
        let number = self.next_number;
        self.next_number += 1;
        let key = self.callers.push_back(|caller| {
            caller.state = State::Waiting { number, wants };
            caller.waker = waker;
            caller.origin = origin;
        });
        self.waiting.add(Tally::of(wants));
        self.first_uncounted.get_or_insert(key);
        Ticket { key, number }
    }

    /// Counts callers in order until one does not fit in `limit`, and returns what they all want.
    pub(super) fn count_up_to(&mut self, limit: Count) -> Option<Count> {
        let limit = u64::from(limit);
        if self.waiting.values <= limit {
            self.counted = self.waiting;
            self.counted_below = self.next_number;
            self.first_uncounted = None;
        }
        while let Some(key) = self.first_uncounted {
            let (number, wants) = self.callers[key].waiting()?;
            if self.counted.values + u64::from(wants) > limit {
                break;
            }
            self.counted.add(Tally::of(wants));
            self.counted_below = number + 1;
            self.first_uncounted = self.callers.after(key);
        }
        Count::new(self.counted.values.try_into().ok()?)
    }

    /// Serves counted callers in order for as long as `grant`, given what each wants, has values.
    #[inline]
    pub(super) fn serve(
        &mut self,
        wakers: &mut Vec<Waker>,
        mut grant: impl FnMut(Count) -> Option<Grant>,
    ) {
        let (mut served, counted_below) = (Tally::default(), self.counted_below);
        self.callers.unlink_while(|caller| {
            let counted = caller.waiting().filter(|&(number, _)| number < counted_below);
            let Some((_, wants)) = counted else { return false };
            let Some(grant) = grant(wants) else { return false };
            served.add(Tally::of(wants));
            caller.state = State::Granted(grant);
            if let Some(waker) = caller.waker.take() {
                wakers.push(waker);
            }
            true
        });
        self.waiting.subtract(served);
        self.counted.subtract(served);
    }

    /// Fails the first waiting caller, whose waker stays for the taking.
    pub(super) fn fail_first(&mut self, error: &Error) -> Option<&mut Option<Waker>> {
        let key = self.callers.first()?;
        let (number, wants) = self.callers[key].waiting()?;
        self.unlink(key, number, wants);
        let caller = &mut self.callers[key];
        caller.state = State::Failed(error.clone());
        Some(&mut caller.waker)
    }

    #[cfg(feature = "tracing")]
    pub(super) fn counted_origins(&self) -> impl Iterator<Item = &Origin> {
        let keys = std::iter::successors(self.callers.first(), |&key| self.callers.after(key));
        keys.take(self.counted()).map(|key| &self.callers[key].origin)
    }

    /// The waker of a caller, unless it has been answered.
    pub(super) fn waker_if_waiting(&mut self, key: Key) -> Option<&mut Option<Waker>> {
        let caller = &mut self.callers[key];
        caller.waiting().map(|_| &mut caller.waker)
    }

    /// Lets a caller leave if it was granted values. Its waker went with the grant.
    #[inline]
    pub(super) fn leave_with_grant(&mut self, key: Key) -> Option<Grant> {
        let State::Granted(grant) = self.callers[key].state else { return None };
        self.callers.release(key);
        Some(grant)
    }

    pub(super) fn leave(&mut self, key: Key) -> (Option<Answer>, Option<Waker>) {
        let Caller { state, waker, .. } = std::mem::take(&mut self.callers[key]);
        let answer = match state {
            State::Waiting { number, wants } => {
                self.unlink(key, number, wants);
                None
            }
            State::Granted(grant) => Some(Ok(grant)),
            State::Failed(error) => Some(Err(error)),
            State::Gone => None,
        };
        self.callers.release(key);
        (answer, waker)
    }

    #[inline]
    fn unlink(&mut self, key: Key, number: u64, wants: Count) {
        self.waiting.subtract(Tally::of(wants));
        if number < self.counted_below {
            self.counted.subtract(Tally::of(wants));
        }
        let next = self.callers.unlink(key);
        if self.first_uncounted == Some(key) {
            self.first_uncounted = next;
        }
    }
}

impl Caller {
    /// Its number and what it wants. Every linked caller is waiting.
    #[inline]
    fn waiting(&self) -> Option<(u64, Count)> {
        match self.state {
            State::Waiting { number, wants } => Some((number, wants)),
            _ => None,
        }
    }
}

impl Tally {
    #[inline]
    fn of(wants: Count) -> Self {
        Self { callers: 1, values: wants.get().into() }
    }

    #[inline]
    fn add(&mut self, other: Self) {
        self.callers += other.callers;
        self.values += other.values;
    }

    fn subtract(&mut self, other: Self) {
        self.callers -= other.callers;
        self.values -= other.values;
    }
}
