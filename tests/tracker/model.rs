//! Random sequences of holds, horizons and replies, checked against plain lists.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::task::Poll;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tokio_test::task::{self, Spawn};
use tower::Service;
use tower_coalesce::{CoalesceLayer, Error, ErrorKind, Held, Tracker};

use crate::support::{self, Outage, Rig, limit};

#[derive(Clone, Copy, Debug)]
enum Action {
    StartHold,
    PollHold,
    CancelHold,
    DropHeld,
    StartHorizon,
    PollHorizon,
    CancelHorizon,
    /// A call on the coalescer that bypasses the tracker.
    Untracked,
    /// The upstream allocates for a request. Its reply may overtake others, or be overtaken.
    Allocate,
    Reply,
    ShortReply,
    Fail,
}

fn action() -> impl Strategy<Value = Action> {
    use Action::*;
    prop_oneof![
        4 => Just(StartHold), 6 => Just(PollHold), 1 => Just(CancelHold), 5 => Just(DropHeld),
        4 => Just(StartHorizon), 3 => Just(PollHorizon), 1 => Just(CancelHorizon),
        1 => Just(Untracked), 2 => Just(Allocate), 7 => Just(Reply), 1 => Just(ShortReply),
        1 => Just(Fail),
    ]
}

type Call<T> = Spawn<Pin<Box<dyn Future<Output = Result<T, Error>>>>>;

struct World {
    rig: Rig,
    tracker: Tracker<u64>,
    counter: u64,
    /// The first value of each request that has been allocated but not answered.
    allocated: BTreeMap<usize, u64>,
    untracked: Vec<support::Call>,
    held: Vec<Held<u64>>,
    /// Each with `highest_seen` from when it started.
    holds: Vec<(Call<Held<u64>>, u64)>,
    /// Each with `counter` from when it started.
    horizons: Vec<(Call<u64>, u64)>,
    last_horizon: u64,
    /// The highest value that a hold or a horizon has returned.
    highest_seen: u64,
}

impl World {
    fn new(max_in_flight: usize, max_queued: usize) -> Self {
        let rig = Rig::several(max_in_flight, CoalesceLayer::new().max_queued(limit(max_queued)));
        Self {
            tracker: Tracker::new(rig.clock.clone()),
            rig,
            counter: 0,
            allocated: BTreeMap::new(),
            untracked: Vec::new(),
            held: Vec::new(),
            holds: Vec::new(),
            horizons: Vec::new(),
            last_horizon: 0,
            highest_seen: 0,
        }
    }

    fn act(&mut self, action: Action, index: Index) {
        let pick = |len: usize| (len > 0).then(|| index.index(len));
        let (tracker, alive) = (self.tracker.clone(), self.rig.upstream.alive());
        let request = pick(alive.len()).map(|at| alive[at]);
        match action {
            Action::StartHold => {
                let call = task::spawn(Box::pin(async move { tracker.hold().await }) as _);
                self.holds.push((call, self.highest_seen));
                self.poll_hold(self.holds.len() - 1);
            }
            Action::StartHorizon => {
                let call = task::spawn(Box::pin(async move { tracker.horizon().await }) as _);
                self.horizons.push((call, self.counter));
                let has_ended = self.poll_horizon(self.horizons.len() - 1);
                assert!(has_ended || self.held.is_empty(), "the horizon waits");
            }
            Action::PollHold => _ = pick(self.holds.len()).map(|at| self.poll_hold(at)),
            Action::PollHorizon => _ = pick(self.horizons.len()).map(|at| self.poll_horizon(at)),
            Action::CancelHold => _ = pick(self.holds.len()).map(|at| self.holds.remove(at)),
            Action::DropHeld => _ = pick(self.held.len()).map(|at| self.held.remove(at)),
            Action::CancelHorizon => {
                _ = pick(self.horizons.len()).map(|at| self.horizons.remove(at));
            }
            Action::Untracked => self.untracked.push(task::spawn(self.rig.clock.call(()))),
            Action::Allocate => _ = request.map(|request| self.allocate(request)),
            Action::Reply | Action::ShortReply => {
                let Some(request) = request else { return };
                let (first, last) = self.allocate(request);
                let last = if matches!(action, Action::Reply) { last } else { first };
                self.rig.upstream.grant_to(request, first..=last);
            }
            Action::Fail => {
                let Some(request) = request else { return };
                self.rig.upstream.reply(request, Err(Outage(1).into()));
            }
        }
        self.rig.run();
    }

    fn allocate(&mut self, request: usize) -> (u64, u64) {
        let count = u64::from(self.rig.upstream.counts()[request]);
        let first = *self.allocated.entry(request).or_insert_with(|| {
            self.counter += count;
            self.counter - count + 1
        });
        (first, first + count - 1)
    }

    fn poll_hold(&mut self, at: usize) {
        let Poll::Ready(answer) = self.holds[at].0.poll() else { return };
        drop(self.holds.remove(at));
        let Some(held) = unless_outage(answer) else { return };
        assert!(held.value() >= self.last_horizon, "the horizon had passed {held:?}");
        self.highest_seen = self.highest_seen.max(held.value());
        self.held.push(held);
    }

    /// Returns whether the call has ended.
    fn poll_horizon(&mut self, at: usize) -> bool {
        let Poll::Ready(answer) = self.horizons[at].0.poll() else { return false };
        let (_, counter_at_start) = self.horizons.remove(at);
        let Some(horizon) = unless_outage(answer) else { return true };
        assert!(horizon >= self.last_horizon, "the horizon fell to {horizon}");

        let held = || self.held.iter().map(Held::value);
        assert!(held().all(|value| horizon <= value), "{horizon} is above {:?}", self.held);
        let lowest = held().chain(self.holds.iter().map(|(_, seen)| *seen)).min();
        assert!(horizon >= lowest.unwrap_or(counter_at_start + 1), "{horizon} lags");
        assert!(horizon <= self.counter, "{horizon} was never granted");
        (self.last_horizon, self.highest_seen) = (horizon, self.highest_seen.max(horizon));
        true
    }
}

fn unless_outage<T>(answer: Result<T, Error>) -> Option<T> {
    answer.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::Upstream)).ok()
}

/// `PROPTEST_CASES` asks for a longer run.
#[test]
fn tracker_agrees_with_a_list_of_its_holds() {
    let config =
        Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let scenarios = (1..=4_usize, 1..=8_usize, vec((action(), any::<Index>()), 0..600));
    let outcome = TestRunner::new(config).run(&scenarios, |(max_in_flight, max_queued, steps)| {
        let mut world = World::new(max_in_flight, max_queued);
        steps.into_iter().for_each(|(action, index)| world.act(action, index));
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}
