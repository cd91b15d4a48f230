//! The handles of a scenario, and what promise 10 says of their readiness.

use std::mem;
use std::task::Poll;

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use tower::Service;
use tower_coalesce::{Coalesce, CoalesceRanges, ErrorKind};

use super::naive::{Answer, Lately, Model};
use crate::support::{Probe, Threads, count};

const HANDLES: usize = 6;

pub struct Handles<'a> {
    handles: Vec<Handle>,
    /// Indices of `handles`, the longest-parked first.
    parked: Vec<usize>,
    threads: Option<&'a Threads>,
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
    Asleep,
    /// Woken by an idle worker, which issues no permit. The handle may have a permit as well.
    Woken,
    /// Has a permit, and has not been polled since.
    Permitted,
    Ready,
}

impl<'a> Handles<'a> {
    pub fn new(clock: &Coalesce<u64>, threads: Option<&'a Threads>) -> Self {
        let faces = [Face::Single(clock.clone()), Face::Ranges(clock.ranges())];
        let handles = faces.into_iter().cycle().take(HANDLES).map(Handle::new).collect();
        Self { handles, parked: Vec::new(), threads }
    }

    pub fn poll_ready(&mut self, pick: usize, new_waker: bool, model: &mut Model) {
        let index = pick % HANDLES;
        let Handle { face, probe, readiness } = &mut self.handles[index];
        if new_waker {
            *probe = Probe::default();
        }
        let polled = probe.enter(|cx| match face {
            Face::Single(clock) => clock.poll_ready(cx),
            Face::Ranges(ranges) => ranges.poll_ready(cx),
        });
        let is_overfull = model.holds(2);
        let has_permit = *readiness == Readiness::Permitted
            || (*readiness == Readiness::Woken && polled.is_ready());
        let is_honoured =
            has_permit && !(is_overfull && mem::replace(&mut model.overfull_permit_used, true));
        let expected;
        (expected, *readiness) = if model.closed {
            (Poll::Ready(Err(ErrorKind::Closed)), Readiness::Unasked)
        } else if *readiness == Readiness::Ready || model.has_capacity() || is_honoured {
            (Poll::Ready(Ok(())), Readiness::Ready)
        } else {
            (Poll::Pending, Readiness::Asleep)
        };
        assert_eq!(polled.map_err(|error| error.kind()), expected);
        if expected.is_ready() {
            self.parked.retain(|&other| other != index);
        } else if !self.parked.contains(&index) {
            self.parked.push(index);
        }
    }

    /// Returns what the call wants, its future, and the task that asked for readiness.
    pub fn call(&mut self, pick: usize, wants: u32) -> (u32, BoxFuture<'static, Answer>, Probe) {
        let Handle { mut face, probe, .. } = self.take(pick);
        let call = move || (face.call(wants), face);
        let ((wants, future), face) = match self.threads {
            Some(threads) => threads.on(pick % HANDLES, call),
            None => call(),
        };
        self.handles[pick % HANDLES].face = face;
        (wants, future, probe)
    }

    pub fn replace(&mut self, pick: usize) {
        self.take(pick);
    }

    pub fn drop_all(&mut self) {
        self.parked.clear();
        self.handles.clear();
    }

    pub fn any_sleeps(&self) -> bool {
        self.handles.iter().any(|handle| handle.readiness == Readiness::Asleep)
    }

    /// Checks which handles get permits, and when. How many get one is a heuristic, and is not
    /// checked.
    pub fn check_wake_ups(&mut self, lately: Lately) {
        let may_have_taken_permit = self.handles.iter().any(|h| h.readiness == Readiness::Woken);
        let (mut older_sleeps, mut any_woke) = (false, false);
        for &index in &self.parked {
            let Handle { probe, readiness, .. } = &mut self.handles[index];
            if *readiness != Readiness::Asleep {
                continue;
            }
            if probe.is_woken() {
                assert!(lately.had_capacity, "a handle was woken for a full queue");
                assert!(!older_sleeps, "a handle was woken ahead of an older one");
                *readiness = if lately.was_idle { Readiness::Woken } else { Readiness::Permitted };
                any_woke = true;
            } else {
                older_sleeps = true;
            }
        }
        let is_owed = lately.capacity_was_freed && older_sleeps;
        assert!(
            !is_owed || any_woke || may_have_taken_permit,
            "no permit was issued for freed capacity"
        );
    }

    /// Drops a handle, and replaces it with a clone.
    fn take(&mut self, pick: usize) -> Handle {
        let index = pick % HANDLES;
        self.parked.retain(|&other| other != index);
        let clone = Handle::new(self.handles[index].face.clone());
        mem::replace(&mut self.handles[index], clone)
    }
}

impl Handle {
    fn new(face: Face) -> Self {
        Self { face, probe: Probe::default(), readiness: Readiness::Unasked }
    }
}

impl Face {
    fn call(&mut self, wants: u32) -> (u32, BoxFuture<'static, Answer>) {
        let (wants, future) = match self {
            Self::Single(clock) => (1, clock.call(()).map_ok(|value| value..=value).boxed()),
            Self::Ranges(ranges) => {
                (wants, ranges.call(count(wants)).map_ok(|r| r.first()..=r.last()).boxed())
            }
        };
        (wants, future.map_err(|error| error.kind()).boxed())
    }
}
