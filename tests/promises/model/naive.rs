//! A simple, slow implementation of the promises and of `Stats`.
//!
//! When a request is sent is partly a heuristic. The model is therefore told what the worker did.
//! It checks that each action was allowed, and that no required action is missing. With one request
//! in flight, these rules determine the worker's behaviour completely.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use tower_coalesce::{ErrorKind, Stats};

use super::steps::Settings;
use crate::support::{Fault, Use};

pub type Answer = Result<RangeInclusive<u64>, ErrorKind>;

pub struct Model {
    settings: Settings,
    /// What each unanswered call wants, by number, and so in order of arrival.
    pub waiting: BTreeMap<u64, u64>,
    /// Answers whose future is still there.
    pub answers: BTreeMap<u64, Answer>,
    /// The requests in flight, by number.
    pub requests: BTreeMap<usize, Request>,
    pub mark: Option<u64>,
    pub closed: bool,
    pub has_handles: bool,
    pub upstream_ready: bool,
    /// Whether an overfull queue has honoured a permit since the last request was sent.
    pub overfull_permit_used: bool,
    pub lately: Lately,
    totals: Stats,
}

pub struct Request {
    callers: Vec<u64>,
    pub count: u64,
    /// The mark when the request was sent.
    pub mark: Option<u64>,
    accepted_since: Vec<RangeInclusive<u64>>,
    /// Sent by the upstream, and not yet seen by the worker.
    pub reply: Option<Answer>,
}

/// What parked handles may have seen since this was last taken.
#[derive(Clone, Copy, Default)]
pub struct Lately {
    /// Capacity was freed, because a request was sent or a queued call was cancelled.
    pub capacity_was_freed: bool,
    pub had_capacity: bool,
    pub was_idle: bool,
}

impl Model {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            waiting: BTreeMap::new(),
            answers: BTreeMap::new(),
            requests: BTreeMap::new(),
            mark: None,
            closed: false,
            has_handles: true,
            upstream_ready: true,
            overfull_permit_used: false,
            lately: Lately::default(),
            totals: Stats::default(),
        }
    }

    pub fn stats(&self) -> Stats {
        let mut stats = self.totals;
        stats.queued = self.queued().len() as u64;
        stats.in_flight = self.requests.len() as u64;
        stats
    }

    pub fn has_capacity(&self) -> bool {
        !self.holds(1)
    }

    /// Whether the queue holds at least this many `times` its capacity.
    pub fn holds(&self, times: usize) -> bool {
        match self.settings.max_queued {
            Some(max_queued) => self.queued().len() >= times * max_queued,
            None => self.queued_values() >= times as u64 * 4 * u64::from(self.settings.max_batch),
        }
    }

    /// Whether the upstream is of no further use.
    pub fn is_over(&self) -> bool {
        let runs_on = !self.requests.is_empty() && !self.answers.is_empty();
        self.closed || !(self.has_handles || !self.waiting.is_empty() || runs_on)
    }

    /// Returns the number of the call.
    pub fn call(&mut self, wants: u32) -> u64 {
        self.totals.calls += 1;
        let call = self.totals.calls;
        self.waiting.insert(call, wants.min(self.settings.max_batch).into());
        if self.closed {
            self.answer(call, Err(ErrorKind::Closed));
        }
        call
    }

    pub fn drop_call(&mut self, call: u64) {
        if let Some(answer) = self.answers.remove(&call) {
            self.totals.discarded_values += answer.map_or(0, Iterator::count) as u64;
            return;
        }
        self.waiting.remove(&call);
        self.totals.cancelled_calls += 1;
        let own = self.requests.iter_mut().find(|(_, request)| request.callers.contains(&call));
        let Some((&number, request)) = own else {
            self.lately.capacity_was_freed |= self.has_capacity();
            return;
        };
        request.callers.retain(|&other| other != call);
        if request.callers.is_empty() {
            self.totals.abandoned_requests += 1;
            if !self.settings.finish_abandoned {
                self.requests.remove(&number);
            }
        }
    }

    /// Counts calls that were made and dropped before the scenario began.
    pub fn dropped_earlier(&mut self, calls: u64) {
        (self.totals.calls, self.totals.cancelled_calls) = (calls, calls);
    }

    pub fn close(&mut self) {
        self.closed = true;
        self.requests.clear();
        while let Some((&call, _)) = self.waiting.first_key_value() {
            self.answer(call, Err(ErrorKind::Closed));
        }
    }

    /// Replays the actions of a worker that ran until it was idle.
    pub fn follow(&mut self, uses: Vec<Use>) {
        for used in uses {
            self.look_around();
            match used {
                Use::TookReply { request } => self.receive(request, None),
                Use::MetPanic { request } => self.receive(request, Some(Err(ErrorKind::Panicked))),
                _ if !self.may_send() => panic!("{used:?} when no request could be sent"),
                Use::PolledReady => {}
                Use::Sent { count } => self.send(count.into()),
                Use::MetFatal(fault) => {
                    if fault == Fault::PanicInCall {
                        self.totals.requests += 1;
                        self.totals.failed_requests += 1;
                        self.lately.had_capacity = true;
                    }
                    self.close();
                }
            }
        }
        if self.is_over() {
            self.requests.clear();
        }
        assert!(self.requests.values().all(|request| request.reply.is_none()), "a reply is unread");
        assert!(!self.must_send(), "a request is overdue");
    }

    pub fn look_around(&mut self) {
        self.lately.had_capacity |= self.has_capacity();
        self.lately.was_idle |= self.is_idle();
    }

    /// Whether no call is waiting, or no call is queued although a request could be sent.
    pub fn is_idle(&self) -> bool {
        let has_free_slot = self.requests.len() < self.settings.max_in_flight;
        self.waiting.is_empty() || (self.queued().is_empty() && has_free_slot)
    }

    /// The callers who are in no request, in order of arrival.
    fn queued(&self) -> Vec<u64> {
        let is_out = |call| self.requests.values().any(|request| request.callers.contains(call));
        self.waiting.keys().filter(|&call| !is_out(call)).copied().collect()
    }

    fn queued_values(&self) -> u64 {
        self.queued().iter().map(|call| self.waiting[call]).sum()
    }

    fn may_send(&self) -> bool {
        self.requests.len() < self.settings.max_in_flight && !self.queued().is_empty()
    }

    /// The worker may wait for more calls only while a request is in flight and more calls fit.
    fn must_send(&self) -> bool {
        let is_full =
            !self.has_capacity() || self.queued_values() >= self.settings.max_batch.into();
        self.may_send() && self.upstream_ready && (self.requests.is_empty() || is_full)
    }

    fn send(&mut self, count: u64) {
        let shares = self.share(&self.queued(), self.settings.max_batch.into());
        assert_eq!(
            count,
            shares.iter().map(|&(_, share)| share).sum::<u64>(),
            "the count of a request"
        );
        let callers = shares.into_iter().map(|(call, _)| call).collect();
        let request =
            Request { callers, count, mark: self.mark, accepted_since: Vec::new(), reply: None };
        self.requests.insert(self.totals.requests as usize, request);
        self.totals.requests += 1;
        self.overfull_permit_used = false;
        self.lately.capacity_was_freed |= self.has_capacity();
    }

    fn receive(&mut self, request: usize, instead: Option<Answer>) {
        let mut request = self.requests.remove(&request).expect("an unwanted request was polled");
        let kind = match instead.or(request.reply.take()).unwrap() {
            Ok(values) if self.settings.allow_unordered || request.can_accept(&values) => {
                return self.accept(&request.callers, values);
            }
            Ok(values) => {
                self.totals.regressions += 1;
                self.totals.discarded_values += values.count() as u64;
                ErrorKind::Regressed
            }
            Err(kind) => {
                self.totals.failed_requests += 1;
                kind
            }
        };
        request.callers.iter().for_each(|&call| self.answer(call, Err(kind)));
        if kind == ErrorKind::Regressed && self.settings.close_on_regression {
            self.close();
        }
    }

    fn accept(&mut self, callers: &[u64], values: RangeInclusive<u64>) {
        self.requests.values_mut().for_each(|other| other.accepted_since.push(values.clone()));
        let (mut next, last) = values.into_inner();
        self.mark = self.mark.max(Some(last));
        for (call, share) in self.share(callers, last + 1 - next) {
            self.answer(call, Ok(next..=next + share - 1));
            next += share;
        }
        self.totals.discarded_values += last + 1 - next;
    }

    /// The rule of promise 5, for requests and replies alike.
    fn share(&self, callers: &[u64], mut values: u64) -> Vec<(u64, u64)> {
        let mut shares = Vec::new();
        for &call in callers {
            let wants = self.waiting[&call];
            if wants > values {
                if shares.is_empty() {
                    shares.push((call, values));
                }
                break;
            }
            shares.push((call, wants));
            values -= wants;
        }
        shares
    }

    fn answer(&mut self, call: u64, answer: Answer) {
        self.waiting.remove(&call);
        self.answers.insert(call, answer);
    }
}

impl Request {
    fn can_accept(&self, values: &RangeInclusive<u64>) -> bool {
        let is_taken = |value| self.accepted_since.iter().any(|other| other.contains(&value));
        values.clone().all(|value| Some(value) > self.mark && !is_taken(value))
    }
}
