//! A coalescer whose worker, callers and upstream are all stepped by hand.

mod counter;
mod hook;
mod probe;
mod scheduler;
mod script;
mod threads;
mod timing;

use std::error::Error as StdError;
use std::iter;
use std::num::NonZeroUsize;
use std::task::Poll;

use tokio_test::task::{self, Spawn};
use tokio_test::{assert_pending, assert_ready, assert_ready_ok};
use tower::Service;
use tower_coalesce::future::{RangeFuture, ResponseFuture};
use tower_coalesce::{Coalesce, CoalesceLayer, Count, Error, Stats, Worker};

pub use counter::Counter;
pub use hook::{Event, hooked};
pub use probe::Probe;
pub use scheduler::Scheduler;
pub use script::{Fault, Script, Upstream, Use};
pub use threads::{Threads, pool, watchdog};
pub use timing::{Delayed, delayed, outputs, paused, simulate, turns};

pub type Call = Spawn<ResponseFuture<u64>>;

pub fn count(count: u32) -> Count {
    Count::new(count).unwrap()
}

pub fn limit(limit: usize) -> NonZeroUsize {
    NonZeroUsize::new(limit).unwrap()
}

/// An upstream error that is not `Clone`.
#[derive(Debug, PartialEq)]
pub struct Outage(pub u32);

impl std::fmt::Display for Outage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "outage {}", self.0)
    }
}

impl StdError for Outage {}

/// The messages of an error and all its sources.
pub fn error_chain(error: &(dyn StdError + 'static)) -> String {
    let chain = iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

pub struct Rig {
    pub clock: Coalesce<u64>,
    pub upstream: Script,
    pub worker: Driver,
}

/// Polls a worker as an executor would: only when it has been woken.
pub struct Driver {
    task: Spawn<Worker<Upstream>>,
    pub turns: usize,
    pub finished: bool,
}

impl Rig {
    pub fn new() -> Self {
        Self::with(CoalesceLayer::new())
    }

    /// A coalescer that a regression does not close.
    pub fn staying_open() -> Self {
        Self::with(CoalesceLayer::new().close_on_regression(false))
    }

    pub fn with(layer: CoalesceLayer<Upstream>) -> Self {
        Self::on(layer, Script::new())
    }

    /// Allows up to `max_in_flight` requests in flight.
    pub fn several(max_in_flight: usize, layer: CoalesceLayer<Upstream>) -> Self {
        Self::on(layer.max_in_flight(limit(max_in_flight)), Script::allowing(max_in_flight))
    }

    fn on(layer: CoalesceLayer<Upstream>, (upstream, service): (Script, Upstream)) -> Self {
        let (clock, worker) = layer.pair(service);
        let mut worker = Driver { task: task::spawn(worker), turns: 0, finished: false };
        worker.turn();
        Self { clock, upstream, worker }
    }

    pub fn queueing(max_queued: usize) -> Self {
        Self::with(CoalesceLayer::new().max_queued(limit(max_queued)))
    }

    /// Calls through a new clone, and polls the future once.
    #[track_caller]
    pub fn call(&self) -> Call {
        let mut handle = self.handle();
        assert_ready_ok!(handle.poll_ready());
        handle.call()
    }

    #[track_caller]
    pub fn calls<const N: usize>(&self) -> [Call; N] {
        std::array::from_fn(|_| self.call())
    }

    pub fn range(&self, values: u32) -> Spawn<RangeFuture<u64>> {
        waiting(self.clock.ranges().call(count(values)))
    }

    pub fn handle(&self) -> Handle {
        Handle { clock: self.clock.clone(), task: task::spawn(()) }
    }

    #[track_caller]
    pub fn parked(&self) -> Handle {
        let mut handle = self.handle();
        assert_pending!(handle.poll_ready());
        handle
    }

    /// Makes a call, and runs the worker so that it sends the request.
    #[track_caller]
    pub fn in_flight(&mut self) -> Call {
        let call = self.call();
        self.run();
        call
    }

    pub fn run(&mut self) {
        self.worker.run();
    }

    /// Runs the worker before and after granting `values`.
    #[track_caller]
    pub fn grant(&mut self, values: std::ops::RangeInclusive<u64>) {
        self.run();
        self.upstream.grant(values);
        self.run();
    }

    /// Answers one of several requests, by number, and runs the worker.
    #[track_caller]
    pub fn grant_to(&mut self, request: usize, values: std::ops::RangeInclusive<u64>) {
        self.upstream.grant_to(request, values);
        self.run();
    }

    pub fn stats(&self) -> Stats {
        self.clock.stats()
    }
}

impl Driver {
    pub fn turn(&mut self) {
        self.turns += 1;
        self.finished = self.task.poll().is_ready();
    }

    pub fn is_woken(&self) -> bool {
        self.task.is_woken()
    }

    pub fn run(&mut self) {
        let limit = self.turns + 100_000;
        while !self.finished && self.is_woken() {
            assert!(self.turns < limit, "the worker never becomes idle");
            self.turn();
        }
    }
}

/// A handle with a task of its own.
pub struct Handle {
    pub clock: Coalesce<u64>,
    pub task: Spawn<()>,
}

impl Handle {
    pub fn poll_ready(&mut self) -> Poll<Result<(), Error>> {
        self.task.enter(|cx, _| self.clock.poll_ready(cx))
    }

    #[track_caller]
    pub fn call(&mut self) -> Call {
        waiting(self.clock.call(()))
    }
}

#[track_caller]
pub fn waiting<F: Future>(future: F) -> Spawn<F> {
    let mut task = task::spawn(future);
    assert!(task.poll().is_pending(), "the call was answered at once");
    task
}

/// The answer of a pending call, which must have been woken for it.
#[track_caller]
pub fn answer<F: Future>(mut call: Spawn<F>) -> F::Output {
    assert!(call.is_woken(), "the caller was not woken");
    assert_ready!(call.poll())
}

#[track_caller]
pub fn value(call: Call) -> u64 {
    answer(call).unwrap()
}

#[track_caller]
pub fn values(call: Spawn<RangeFuture<u64>>) -> std::ops::RangeInclusive<u64> {
    let range = answer(call).unwrap();
    range.first()..=range.last()
}

#[track_caller]
pub fn error(call: Call) -> Error {
    answer(call).unwrap_err()
}
