//! No quadratic path: ten times the callers cost about ten times the wake-ups and worker turns.

use std::cell::Cell;
use std::future::{pending, ready};
use std::rc::Rc;

use tower::{BoxError, Service, service_fn};
use tower_coalesce::{Coalesce, CoalesceLayer, Count, Range};

use crate::support::*;

/// A worker and its callers, each a task of one fair scheduler.
struct Load {
    scheduler: Scheduler,
    worker: usize,
    clock: Coalesce<u64>,
    served: Rc<Cell<usize>>,
}

impl Load {
    fn new<S>(max_queued: usize, upstream: S) -> Self
    where
        S: Service<Count, Response = Range<u64>, Error: Into<BoxError>> + 'static,
    {
        let (clock, worker) = CoalesceLayer::new().max_queued(limit(max_queued)).pair(upstream);
        let mut scheduler = Scheduler::default();
        Self { worker: scheduler.spawn(worker), scheduler, clock, served: Rc::default() }
    }

    /// Starts with one unanswered request, `n` queued calls and `n` parked handles.
    fn stalled(n: usize) -> (Self, Vec<usize>, Vec<usize>) {
        let mut load = Self::new(n, service_fn(|_| pending::<Result<_, BoxError>>()));
        load.callers(1);
        let (queued, parked) = (load.callers(n), load.callers(n));
        assert_eq!(load.calls(), 1 + n);
        (load, queued, parked)
    }

    fn one_value_a_reply(max_queued: usize) -> Self {
        let mut counter = 0_u64..;
        let reply = move |_| ready(Range::starting_at(counter.next().unwrap(), Count::ONE));
        Self::new(max_queued, service_fn(reply))
    }

    fn callers(&mut self, n: usize) -> Vec<usize> {
        let spawn = |_| {
            let (clock, served) = (self.clock.clone(), self.served.clone());
            self.scheduler.spawn(async move {
                clock.fresh().await.unwrap();
                served.set(served.get() + 1);
            })
        };
        let callers = (0..n).map(spawn).collect();
        self.scheduler.run();
        callers
    }

    fn calls(&self) -> usize {
        self.clock.stats().calls as usize
    }
}

#[track_caller]
fn assert_linear(scenario: impl Fn(usize) -> Load) {
    let [small, large] = [300, 3_000].map(|n| {
        let Load { scheduler, worker, .. } = scenario(n);
        [scheduler.wake_ups(), scheduler.turns(worker)]
    });
    let report = format!("wake-ups and worker turns: {small:?} at N, {large:?} at 10 N");
    println!("{report}");
    assert!(large[0] <= 12 * small[0] && large[1] <= 12 * small[1], "{report}");
}

#[test]
fn cancelling_all_at_once_before_many_parked_handles_is_linear() {
    assert_linear(|n| {
        let (mut load, queued, _) = Load::stalled(n);
        queued.into_iter().for_each(|caller| load.scheduler.cancel(caller));
        load.scheduler.run();
        assert_eq!(load.calls(), 1 + 2 * n);
        load
    });
}

#[test]
fn cancelling_one_by_one_before_many_parked_handles_is_linear() {
    assert_linear(|n| {
        let (mut load, queued, _) = Load::stalled(n);
        for caller in queued {
            load.scheduler.cancel(caller);
            load.scheduler.run();
        }
        assert_eq!(load.calls(), 1 + 2 * n);
        load
    });
}

#[test]
fn cancelling_the_handles_that_were_just_woken_too_is_linear() {
    assert_linear(|n| {
        let (mut load, queued, parked) = Load::stalled(n);
        for (caller, woken) in queued.into_iter().zip(parked.into_iter().step_by(2)) {
            load.scheduler.cancel(caller);
            load.scheduler.cancel(woken);
            load.scheduler.run();
        }
        assert_eq!(load.calls(), 1 + n + n / 2);
        load
    });
}

#[test]
fn one_value_a_reply_is_linear() {
    assert_linear(|n| {
        let mut load = Load::one_value_a_reply(n);
        load.callers(n);
        assert_eq!(load.served.get(), n);
        load
    });
}

#[test]
fn one_value_a_reply_is_linear_with_most_callers_parked() {
    for max_queued in [1, 8] {
        assert_linear(|n| {
            let mut load = Load::one_value_a_reply(max_queued);
            load.callers(n);
            assert_eq!(load.served.get(), n);
            load
        });
    }
}

#[test]
fn one_value_a_reply_is_linear_with_a_long_queue_and_most_callers_parked() {
    assert_linear(|n| {
        let mut load = Load::one_value_a_reply(n / 10);
        load.callers(n);
        assert_eq!(load.served.get(), n);
        load
    });
}
