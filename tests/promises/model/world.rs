//! Does each action to the layer and to the model, and compares them.

use std::mem;
use std::task::Poll;

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use tower::Service;
use tower_coalesce::{Coalesce, CoalesceLayer, CoalesceRanges, ErrorKind};

use super::naive::{Answer, Model};
use super::steps::{Action, Settings};
use crate::support::{Driver, Outage, Probe, Rig, Script, count, limit};

/// The lost races after which promise 10 lets a handle into a full queue.
const PATIENCE: usize = 16;

pub struct World {
    model: Model,
    /// For the stats. It goes with the other handles.
    clock: Option<Coalesce<u64>>,
    handles: Vec<Handle>,
    calls: Vec<Call>,
    worker: Option<Driver>,
    upstream: Script,
}

struct Handle {
    face: Face,
    probe: Probe,
    readiness: Readiness,
}

#[derive(Clone)]
enum Face {
    Single(Coalesce<u64>),
    Ranges(CoalesceRanges<u64>),
}

#[derive(Clone, Copy, PartialEq)]
enum Readiness {
    Unasked,
    Parked { lost_races: usize, room_was_freed: bool },
    Ready,
}

struct Call {
    number: u64,
    future: BoxFuture<'static, Answer>,
    probe: Probe,
    polled: bool,
}

impl Handle {
    fn new(face: Face) -> Self {
        Self { face, probe: Probe::default(), readiness: Readiness::Unasked }
    }
}

impl World {
    pub fn new(settings: Settings) -> Self {
        let mut layer = CoalesceLayer::new()
            .max_batch(count(settings.max_batch))
            .allow_unordered(settings.allow_unordered)
            .finish_abandoned(settings.finish_abandoned);
        if let Some(max_queued) = settings.max_queued {
            layer = layer.max_queued(limit(max_queued));
        }
        let Rig { clock, upstream, worker } = Rig::with(layer);
        let faces =
            (0..3).flat_map(|_| [Face::Single(clock.clone()), Face::Ranges(clock.ranges())]);
        Self {
            model: Model::new(settings),
            handles: faces.map(Handle::new).collect(),
            clock: Some(clock),
            calls: Vec::new(),
            worker: Some(worker),
            upstream,
        }
    }

    pub fn act(&mut self, action: Action) {
        let (handles, calls) = (self.handles.len(), self.calls.len());
        match action {
            Action::PollReady { .. } | Action::Call { .. } | Action::Replace { .. }
                if handles == 0 => {}
            Action::Poll { .. } | Action::Drop { .. } if calls == 0 => {}
            Action::Grant { .. } | Action::Fail if self.model.request.is_none() => {}

            Action::PollReady { handle, new_waker } => self.poll_ready(handle % handles, new_waker),
            Action::Call { handle, wants } => self.call(handle % handles, wants),
            Action::Replace { handle } => {
                let handle = &mut self.handles[handle % handles];
                *handle = Handle::new(handle.face.clone());
            }
            Action::Poll { call, new_waker } => self.poll(call % calls, new_waker),
            Action::Drop { call } => self.model.drop_call(self.calls.remove(call % calls).number),
            Action::WinRaces { times } => (0..times).for_each(|_| self.win_race()),
            Action::Grant { gap, surplus } => {
                let asked = u64::from(*self.model.counts.last().unwrap());
                let first = self.model.mark.unwrap_or(0).saturating_add_signed(gap);
                let values = first..=first + (asked - 1).saturating_add_signed(surplus);
                self.upstream.grant(values.clone());
                self.model.request.as_mut().unwrap().reply = Some(Ok(values));
            }
            Action::Fail => {
                self.upstream.fail(Outage(1));
                self.model.request.as_mut().unwrap().reply = Some(Err(ErrorKind::Upstream));
            }
            Action::SetUpstreamReady(ready) => {
                self.upstream.set_ready(ready);
                self.model.upstream_ready = ready;
            }
            Action::Inject(fault) => {
                self.upstream.inject(fault);
                self.model.fault = Some(fault);
            }
            Action::DropWorker => {
                self.worker = None;
                self.model.close();
            }
            Action::DropAllHandles => {
                (self.clock, self.handles) = (None, Vec::new());
                self.model.has_handles = false;
            }
        }
        self.observe();
    }

    pub fn run(&mut self) {
        let readiness_polls = self.upstream.readiness_polls();
        self.worker.iter_mut().for_each(Driver::run);
        if !self.model.run() {
            assert_eq!(self.upstream.readiness_polls(), readiness_polls, "needless readiness poll");
        }
        let is_over = self.model.is_over();
        self.model.request.take_if(|_| is_over);
        self.observe();

        assert_eq!(self.upstream.counts(), self.model.counts);
        assert_eq!(self.upstream.in_flight().is_some(), self.model.request.is_some(), "in flight");
        assert_eq!(self.upstream.is_dropped(), is_over, "upstream dropped");
        assert_eq!(self.worker.as_ref().is_none_or(|w| w.finished), is_over, "worker ended");

        for call in self.calls.iter().filter(|call| call.polled) {
            let is_answered = self.model.answers.contains_key(&call.number);
            assert!(!is_answered || call.probe.is_woken(), "an answered caller sleeps");
        }
        for handle in &self.handles {
            let is_parked = matches!(handle.readiness, Readiness::Parked { .. });
            let can_go_on = is_parked && (self.model.closed || self.model.has_room());
            assert!(!can_go_on || handle.probe.is_woken(), "a handle sleeps beside free room");
        }
    }

    /// Whatever came before, a healthy upstream answers everybody and is then dropped.
    pub fn finish(mut self) {
        self.act(Action::SetUpstreamReady(true));
        self.run();
        while self.model.request.is_some() {
            self.act(Action::Grant { gap: 1, surplus: 0 });
            self.run();
        }
        self.act(Action::DropAllHandles);
        (0..self.calls.len()).rev().for_each(|call| self.poll(call, false));
        self.run();
        assert!(self.calls.is_empty() && self.upstream.is_dropped());
    }

    fn observe(&mut self) {
        if let Some(clock) = &self.clock {
            assert_eq!(clock.stats(), self.model.stats());
        }
        for handle in &mut self.handles {
            if let Readiness::Parked { room_was_freed, .. } = &mut handle.readiness {
                *room_was_freed |= self.model.has_room();
            }
        }
    }

    fn poll_ready(&mut self, handle: usize, new_waker: bool) {
        let Handle { face, probe, readiness } = &mut self.handles[handle];
        if new_waker {
            *probe = Probe::default();
        }
        let polled = probe.enter(|cx| match face {
            Face::Single(clock) => clock.poll_ready(cx),
            Face::Ranges(ranges) => ranges.poll_ready(cx),
        });
        let lost_races = match *readiness {
            Readiness::Parked { lost_races, room_was_freed } => {
                lost_races + usize::from(room_was_freed)
            }
            _ => 0,
        };
        // Only the longest-waiting handle is owed the last resort, so this allows it and no more.
        let is_last_resort = lost_races >= PATIENCE && polled.is_ready();
        let expected;
        (expected, *readiness) = if self.model.closed {
            (Poll::Ready(Err(ErrorKind::Closed)), Readiness::Unasked)
        } else if *readiness == Readiness::Ready || self.model.has_room() || is_last_resort {
            (Poll::Ready(Ok(())), Readiness::Ready)
        } else {
            (Poll::Pending, Readiness::Parked { lost_races, room_was_freed: false })
        };
        assert_eq!(polled.map_err(|error| error.kind()), expected);
    }

    fn call(&mut self, handle: usize, wants: u32) {
        let Handle { face, probe, readiness } = &mut self.handles[handle];
        let (wants, future) = match face {
            Face::Single(clock) => (1, clock.call(()).map_ok(|value| value..=value).boxed()),
            Face::Ranges(ranges) => {
                (wants, ranges.call(count(wants)).map_ok(|r| r.first()..=r.last()).boxed())
            }
        };
        *readiness = Readiness::Unasked;
        self.calls.push(Call {
            number: self.model.call(wants),
            future: future.map_err(|error| error.kind()).boxed(),
            // The task that asked for readiness goes on with the future.
            probe: mem::take(probe),
            polled: false,
        });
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

    fn win_race(&mut self) {
        if self.handles.is_empty() || self.model.has_room() {
            return;
        }
        while !self.model.has_room() {
            self.act(Action::Drop { call: self.calls.len() - 1 });
        }
        self.run();
        // Room can be too large to fill, or endless on a closed layer.
        for _ in 0..8 {
            if self.model.has_room() {
                self.act(Action::Call { handle: 0, wants: 1 });
            }
        }
        (1..self.handles.len()).for_each(|handle| self.poll_ready(handle, false));
    }
}
