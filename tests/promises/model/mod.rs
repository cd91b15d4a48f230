//! Random sequences of everything, played against the layer and a naive model of the promises.

mod handles;
mod naive;
mod steps;
mod world;

use std::ops::RangeInclusive;

use proptest::collection::vec;
use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::Threads;
use steps::{Action, Settings};
use world::World;

/// `PROPTEST_CASES` asks for a longer run.
fn cases() -> u32 {
    Config::default().cases.max(300)
}

fn play(cases: u32, max_in_flight: RangeInclusive<usize>, threads: Option<&Threads>) {
    play_from(cases, (steps::settings(max_in_flight), vec(steps::step(), 0..120)), threads);
}

fn play_from(
    cases: u32,
    scenarios: impl Strategy<Value = (Settings, Vec<(Action, bool)>)>,
    threads: Option<&Threads>,
) {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&scenarios, |(settings, steps)| {
        let mut world = World::new(settings, threads);
        for (action, then_run) in steps {
            world.act(action);
            if then_run {
                world.run();
            }
        }
        world.finish();
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn layer_does_what_a_naive_model_of_the_promises_does() {
    play(cases(), 1..=1, None);
}

#[test]
fn layer_does_so_with_several_in_flight() {
    play(cases(), 2..=5, None);
}

#[test]
fn layer_does_so_when_called_from_several_threads() {
    play(cases() / 20, 1..=4, Some(&Threads::new(3)));
}

#[test]
fn layer_does_so_when_unused_permits_accumulate() {
    let tiny = steps::settings(1..=2).prop_map(|it| Settings { max_queued: Some(1), ..it });
    let rounds = vec(steps::unused_permits(), 1..4).prop_map(|rounds| rounds.concat());
    play_from(cases(), (tiny, rounds), None);
}
