//! The callers in order of arrival, and how many of them count towards a request.

use std::task::Waker;

use super::list::List;
use super::slab::Key;
use super::{Answer, Ticket};
use crate::Count;
use crate::trace::Origin;

/// Waiting callers are linked. Answered ones are not, and stay until their future lets go.
pub(super) struct Line {
    callers: List<Caller>,
    /// The number that the next caller gets.
    next_number: u64,
    waiting: Tally,
    /// The waiting callers numbered below `counted_below`. They stay counted after a short reply,
    /// so nobody is counted twice.
    counted: Tally,
    counted_below: u64,
    first_uncounted: Option<Key>,
}

pub(super) struct Caller {
    number: u64,
    wants: Count,
    pub(super) waker: Option<Waker>,
    pub(super) answer: Option<Answer>,
    #[cfg_attr(not(feature = "tracing"), expect(dead_code))]
    origin: Origin,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    callers: usize,
    values: u64,
}

impl Line {
    pub(super) fn new() -> Self {
        Self {
            callers: List::new(),
            next_number: 0,
            waiting: Tally::default(),
            counted: Tally::default(),
            counted_below: 0,
            first_uncounted: None,
        }
    }

    pub(super) fn waiting(&self) -> usize {
        self.waiting.callers
    }

    pub(super) fn counted(&self) -> usize {
        self.counted.callers
    }

    /// Callers whose answer has not been picked up.
    pub(super) fn uncollected(&self) -> usize {
        self.callers.stored() - self.waiting()
    }

    /// Nobody with this number or a higher one has been answered.
    pub(super) fn first_waiting_number(&self) -> u64 {
        self.callers.first().map_or(self.next_number, |key| self.callers[key].number)
    }

    #[inline]
    pub(super) fn join(&mut self, wants: Count, waker: Option<Waker>, origin: Origin) -> Ticket {
        let number = self.next_number;
        self.next_number += 1;
        let key = self.callers.push_back(Caller { number, wants, waker, answer: None, origin });
        self.waiting.add(wants);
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
            let Caller { number, wants, .. } = self.callers[key];
            if self.counted.values + u64::from(wants) > limit {
                break;
            }
            self.counted.add(wants);
            self.counted_below = number + 1;
            self.first_uncounted = self.callers.after(key);
        }
        Count::new(self.counted.values.try_into().ok()?)
    }

    /// Answers callers from the front for as long as `answer`, given what each wants, has one.
    #[inline]
    pub(super) fn answer(
        &mut self,
        at_most: usize,
        wakers: &mut Vec<Waker>,
        mut answer: impl FnMut(Count) -> Option<Answer>,
    ) {
        for _ in 0..at_most {
            let Some(key) = self.callers.first() else { break };
            let caller = &mut self.callers[key];
            let Some(answer) = answer(caller.wants) else { break };
            caller.answer = Some(answer);
            wakers.extend(caller.waker.take());
            self.stop_waiting(key);
        }
    }

    #[cfg(feature = "tracing")]
    pub(super) fn counted_origins(&self) -> impl Iterator<Item = &Origin> {
        let keys = std::iter::successors(self.callers.first(), |&key| self.callers.after(key));
        keys.take(self.counted()).map(|key| &self.callers[key].origin)
    }

    pub(super) fn caller(&mut self, key: Key) -> &mut Caller {
        &mut self.callers[key]
    }

    #[inline]
    pub(super) fn leave(&mut self, key: Key) -> Caller {
        if self.callers[key].answer.is_none() {
            self.stop_waiting(key);
        }
        self.callers.remove(key)
    }

    #[inline]
    fn stop_waiting(&mut self, key: Key) {
        let Caller { number, wants, .. } = self.callers[key];
        self.waiting.subtract(wants);
        if number < self.counted_below {
            self.counted.subtract(wants);
        }
        let next = self.callers.unlink(key);
        if self.first_uncounted == Some(key) {
            self.first_uncounted = next;
        }
    }
}

impl Tally {
    fn add(&mut self, wants: Count) {
        self.callers += 1;
        self.values += u64::from(wants);
    }

    fn subtract(&mut self, wants: Count) {
        self.callers -= 1;
        self.values -= u64::from(wants);
    }
}
