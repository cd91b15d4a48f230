//! The promises and the documentation of `Stats`, in the plainest code and at any cost.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use tower_coalesce::{ErrorKind, Stats};

use super::steps::Settings;
use crate::support::Fault;

pub type Answer = Result<RangeInclusive<u64>, ErrorKind>;

pub struct Model {
    settings: Settings,
    /// What each unanswered call wants, by number, and so in order of arrival.
    pub waiting: BTreeMap<u64, u64>,
    /// Answers whose future is still there.
    pub answers: BTreeMap<u64, Answer>,
    pub request: Option<Request>,
    /// The count of each request that the upstream took.
    pub counts: Vec<u32>,
    pub mark: Option<u64>,
    pub closed: bool,
    pub has_handles: bool,
    pub upstream_ready: bool,
    pub fault: Option<Fault>,
    totals: Stats,
}

pub struct Request {
    callers: Vec<u64>,
    /// Sent by the upstream, and not yet seen by the worker.
    pub reply: Option<Answer>,
}

impl Model {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            waiting: BTreeMap::new(),
            answers: BTreeMap::new(),
            request: None,
            counts: Vec::new(),
            mark: None,
            closed: false,
            has_handles: true,
            upstream_ready: true,
            fault: None,
            totals: Stats::default(),
        }
    }

    pub fn stats(&self) -> Stats {
        let in_flight = self.request.as_ref().map_or(0, |request| request.callers.len());
        let mut stats = self.totals;
        stats.queued = (self.waiting.len() - in_flight) as u64;
        stats
    }

    pub fn has_room(&self) -> bool {
        let limit = self.settings.max_queued.unwrap_or(4 * self.settings.max_batch as usize);
        self.stats().queued < limit as u64
    }

    /// Whether the upstream is of no further use.
    pub fn is_over(&self) -> bool {
        let runs_on = self.request.is_some() && !self.answers.is_empty();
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
        let Some(request) = &mut self.request else { return };
        let was_last = request.callers == [call];
        request.callers.retain(|&other| other != call);
        if was_last {
            self.totals.abandoned_requests += 1;
            self.request.take_if(|_| !self.settings.finish_abandoned);
        }
    }

    pub fn close(&mut self) {
        (self.closed, self.request) = (true, None);
        while let Some((&call, _)) = self.waiting.first_key_value() {
            self.answer(call, Err(ErrorKind::Closed));
        }
    }

    /// Does all that needs no caller. Returns whether there was cause to poll for readiness.
    pub fn run(&mut self) -> bool {
        let mut wanted_upstream = false;
        loop {
            if self.request.is_some() && self.strikes(Fault::PanicInFuture) {
                self.request.as_mut().unwrap().reply = Some(Err(ErrorKind::Panicked));
            }
            if let Some(request) = self.request.take_if(|request| request.reply.is_some()) {
                self.receive(&request.callers, request.reply.unwrap());
            }
            if self.request.is_some() || self.waiting.is_empty() {
                return wanted_upstream;
            }
            wanted_upstream = true;
            if self.strikes(Fault::ErrorInPollReady) || self.strikes(Fault::PanicInPollReady) {
                self.close();
            } else if self.upstream_ready {
                self.send();
            } else {
                return true;
            }
        }
    }

    fn send(&mut self) {
        self.totals.requests += 1;
        if self.strikes(Fault::PanicInCall) {
            self.totals.failed_requests += 1;
            return self.close();
        }
        let everybody: Vec<_> = self.waiting.keys().copied().collect();
        let shares = self.share(&everybody, self.settings.max_batch.into());
        self.counts.push(shares.iter().map(|&(_, share)| share as u32).sum());
        let callers = shares.into_iter().map(|(call, _)| call).collect();
        self.request = Some(Request { callers, reply: None });
    }

    fn receive(&mut self, callers: &[u64], reply: Answer) {
        let kind = match reply {
            Ok(values) => {
                let (mut next, last) = values.into_inner();
                if self.settings.allow_unordered || Some(next) > self.mark {
                    self.mark = Some(last);
                    for (call, share) in self.share(callers, last + 1 - next) {
                        self.answer(call, Ok(next..=next + share - 1));
                        next += share;
                    }
                    self.totals.discarded_values += last + 1 - next;
                    return;
                }
                self.totals.regressions += 1;
                self.totals.discarded_values += last + 1 - next;
                ErrorKind::Regressed
            }
            Err(kind) => {
                self.totals.failed_requests += 1;
                kind
            }
        };
        callers.iter().for_each(|&call| self.answer(call, Err(kind)));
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

    fn strikes(&mut self, fault: Fault) -> bool {
        self.fault.take_if(|injected| *injected == fault).is_some()
    }
}
