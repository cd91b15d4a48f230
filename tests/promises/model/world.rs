//! Applies each action to the layer and to the model, and compares the results.

use std::task::Poll;

use futures::FutureExt;
use futures::future::BoxFuture;
use tower_coalesce::{Coalesce, CoalesceLayer, ErrorKind};

use super::handles::Handles;
use super::naive::{Answer, Model, Request};
use super::steps::{Action, Settings};
use crate::support::{Driver, Outage, Probe, Rig, Script, Threads, count, limit};

pub struct World<'a> {
    model: Model,
    /// A handle for methods that need no readiness. It is dropped with the other handles.
    clock: Option<Coalesce<u64>>,
    is_watched: bool,
    handles: Handles<'a>,
    calls: Vec<Call>,
    worker: Option<Driver>,
    upstream: Script,
}

struct Call {
    number: u64,
    future: BoxFuture<'static, Answer>,
    probe: Probe,
    polled: bool,
}

impl<'a> World<'a> {
    /// With `threads`, each handle calls from its own thread.
    pub fn new(settings: Settings, threads: Option<&'a Threads>) -> Self {
        let mut layer = CoalesceLayer::new()
            .max_batch(count(settings.max_batch))
            .allow_unordered(settings.allow_unordered)
            .close_on_regression(settings.close_on_regression)
            .regroup(settings.regroup)
            .finish_abandoned(settings.finish_abandoned);
        if let Some(max_queued) = settings.max_queued {
            layer = layer.max_queued(limit(max_queued));
        }
        let Rig { clock, upstream, worker } = Rig::several(settings.max_in_flight, layer);
        upstream.take_uses();
        let mut model = Model::new(settings);
        if let Some(threads) = threads {
            threads.contend(&clock);
            model.dropped_earlier(clock.stats().calls);
        }
        Self {
            model,
            handles: Handles::new(&clock, threads),
            clock: Some(clock),
            is_watched: settings.is_watched,
            calls: Vec::new(),
            worker: Some(worker),
            upstream,
        }
    }

    pub fn act(&mut self, action: Action) {
        let calls = self.calls.len();
        match action {
            Action::PollReady { .. }
            | Action::Call { .. }
            | Action::Replace { .. }
            | Action::Observe { .. }
                if !self.model.has_handles => {}
            Action::Poll { .. } | Action::Drop { .. } if calls == 0 => {}
            Action::Grant { .. } | Action::Fail { .. } if self.model.requests.is_empty() => {}

            Action::PollReady { handle, new_waker } => {
                self.handles.poll_ready(handle, new_waker, &mut self.model);
            }
            Action::Call { handle, wants } => {
                let (wants, future, probe) = self.handles.call(handle, wants);
                let number = self.model.call(wants);
                self.calls.push(Call { number, future, probe, polled: false });
            }
            Action::Replace { handle } => self.handles.replace(handle),
            Action::Poll { call, new_waker } => self.poll(call % calls, new_waker),
            Action::Drop { call } => self.model.drop_call(self.calls.remove(call % calls).number),
            Action::Grant { request, from_old_mark, gap, surplus } => {
                let mark = self.model.mark;
                let (number, request) = self.request(request);
                let mark = if from_old_mark { request.mark } else { mark };
                let first = mark.unwrap_or(0).saturating_add_signed(gap);
                let values = first..=first + (request.count - 1).saturating_add_signed(surplus);
                request.reply = Some(Ok(values.clone()));
                self.upstream.grant_to(number, values);
            }
            Action::Fail { request } => {
                let (number, request) = self.request(request);
                request.reply = Some(Err(ErrorKind::Upstream));
                self.upstream.reply(number, Err(Outage(1).into()));
            }
            Action::Observe { gap } => {
                let value = self.model.mark.unwrap_or(0).saturating_add_signed(gap);
                self.clock.as_ref().unwrap().observe(value);
                self.model.mark = self.model.mark.max(Some(value));
            }
            Action::SetUpstreamReady(ready) => {
                self.upstream.set_ready(ready);
                self.model.upstream_ready = ready;
            }
            Action::Inject(fault) => self.upstream.inject(fault),
            Action::DropWorker => {
                self.worker = None;
                self.model.close();
            }
            Action::DropAllHandles => {
                self.clock = None;
                self.handles.drop_all();
                self.model.has_handles = false;
            }
        }
        self.compare();
    }

    pub fn run(&mut self) {
        self.worker.iter_mut().for_each(Driver::run);
        self.model.follow(self.upstream.take_uses());
        self.compare();

        let is_over = self.model.is_over();
        assert_eq!(self.upstream.alive(), Vec::from_iter(self.model.requests.keys().copied()));
        assert_eq!(self.upstream.is_dropped(), is_over, "upstream dropped");
        assert_eq!(self.worker.as_ref().is_none_or(|w| w.finished), is_over, "worker ended");

        for call in self.calls.iter().filter(|call| call.polled) {
            let is_answered = self.model.answers.contains_key(&call.number);
            assert!(!is_answered || call.probe.is_woken(), "an answered caller sleeps");
        }
        assert!(!(self.model.is_idle() && self.handles.any_sleeps()), "a handle sleeps for good");
    }

    /// Checks that, after any scenario, a healthy upstream answers every call and is then dropped.
    pub fn finish(mut self) {
        self.act(Action::SetUpstreamReady(true));
        self.run();
        self.is_watched = true;
        self.compare();
        while !self.model.requests.is_empty() {
            self.act(Action::Grant { request: 0, from_old_mark: false, gap: 1, surplus: 0 });
            self.run();
        }
        self.act(Action::DropAllHandles);
        (0..self.calls.len()).rev().for_each(|call| self.poll(call, false));
        self.run();
        assert!(self.calls.is_empty() && self.upstream.is_dropped());
    }

    fn compare(&mut self) {
        if let Some(clock) = self.clock.as_ref().filter(|_| self.is_watched) {
            assert_eq!(clock.stats(), self.model.stats());
            assert_eq!((clock.latest(), clock.is_closed()), (self.model.mark, self.model.closed));
        }
        self.model.look_around();
        self.handles.check_wake_ups(std::mem::take(&mut self.model.lately));
        self.model.look_around();
    }

    fn request(&mut self, pick: usize) -> (usize, &mut Request) {
        let pick = pick % self.model.requests.len();
        self.model
            .requests
            .iter_mut()
            .map(|(&number, request)| (number, request))
            .nth(pick)
            .unwrap()
    }

    fn poll(&mut self, index: usize, new_waker: bool) {
        let call = &mut self.calls[index];
        if new_waker {
            call.probe = Probe::default();
        }
        call.polled = true;
        let polled = call.probe.enter(|cx| call.future.poll_unpin(cx));
        let expected = self.model.answers.remove(&call.number);
        assert_eq!(polled, expected.map_or(Poll::Pending, Poll::Ready), "call {}", call.number);
        if polled.is_ready() {
            self.calls.remove(index);
        }
    }
}
