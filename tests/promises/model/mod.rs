//! Random sequences of everything, played against the layer and a naive model of the promises.

mod naive;
mod steps;
mod world;

use proptest::collection::vec;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use world::World;

#[test]
fn layer_does_what_a_naive_model_of_the_promises_does() {
    // `PROPTEST_CASES` asks for a longer run.
    let config = Config {
        cases: Config::default().cases.max(600),
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let scenarios = (steps::settings(), vec(steps::step(), 0..120));
    let outcome = TestRunner::new(config).run(&scenarios, |(settings, steps)| {
        let mut world = World::new(settings);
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
