//! Combines clients and faults at random on real servers, in the manner of Jepsen.
//!
//! ```text
//! cargo test --all-features --test chaos -- --ignored --nocapture
//! CHAOS_SEEDS=17,100-199 cargo test --all-features --test chaos -- --ignored --nocapture
//! ```
//!
//! A seed determines a [`Scenario`]. It does not determine the timing of threads and servers, so a
//! failure may need a few runs to appear again. [`run`] has the checks.

#![cfg(target_os = "linux")]

#[path = "../soak/checker.rs"]
mod checker;
#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code, reason = "the soak test records more")]
#[path = "../soak/history.rs"]
mod history;

mod clients;
mod faults;
mod refusals;
mod resources;
mod run;
mod scenario;
mod setups;

use std::sync::Mutex;
use std::{env, thread};

use common::ledger;
use scenario::{Action, Kind, Scenario};

const COMMAND: &str = "cargo test --all-features --test chaos -- --ignored --nocapture";
const DEFAULT_SEEDS: &str = "0-62";
/// A scenario spends most of its time waiting.
const CONCURRENT_SCENARIOS: usize = 3;

#[test]
#[ignore = "needs Debian's redis-server, postgresql, pgbouncer and etcd-server"]
fn scenarios_keep_values_safe_and_recover() {
    let list = env::var("CHAOS_SEEDS").unwrap_or(DEFAULT_SEEDS.into());
    let seeds = parse(&list).expect("write CHAOS_SEEDS as seeds and ranges, such as 17,100-199");
    let (scenarios, skipped): (Vec<_>, Vec<_>) =
        seeds.into_iter().map(Scenario::draw).partition(|it| it.kind.is_installed());
    for scenario in &skipped {
        println!("seed {}: SKIPPED, because pd-server is not on the PATH", scenario.seed);
    }
    assert!(!scenarios.is_empty(), "no scenario can run");

    let (waiting, failures) = (Mutex::new(scenarios.iter()), Mutex::new(Vec::new()));
    let next = || waiting.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..CONCURRENT_SCENARIOS {
            scope.spawn(|| {
                for scenario in std::iter::from_fn(next).filter(|scenario| !passes(scenario)) {
                    failures.lock().unwrap().push(scenario.seed);
                }
            });
        }
    });
    let failures = failures.into_inner().unwrap();
    let (failed, skipped) = (failures.len(), skipped.len());
    println!("scenarios: {} passed, {failed} failed, {skipped} skipped", scenarios.len() - failed);
    assert!(failures.is_empty(), "these seeds failed: {failures:?}");
}

#[test]
fn default_seeds_draw_every_fault_and_mostly_default_settings() {
    let scenarios = parse(DEFAULT_SEEDS).unwrap().into_iter().map(Scenario::draw);
    let scenarios = Vec::from_iter(scenarios.filter(|it| it.kind != Kind::Pd));
    let defaults = Vec::from_iter(scenarios.iter().filter(|it| it.has_default_settings));
    assert!(2 * defaults.len() >= scenarios.len(), "{} have default settings", defaults.len());

    let drawn: Vec<Action> =
        defaults.iter().flat_map(|it| &it.faults).map(|it| it.action).collect();
    for scenario in &scenarios {
        for action in scenario.kind.actions(scenario.is_hybrid) {
            assert!(drawn.contains(&action), "no scenario with default settings has {action:?}");
        }
    }
    for kind in [Kind::Redis, Kind::RedisSentinel, Kind::RedisCluster] {
        assert!(defaults.iter().any(|it| it.kind == kind && !it.clock_ahead.is_zero()), "{kind:?}");
    }
}

/// Runs a scenario on a thread of its own, whose name puts the seed into any panic message.
fn passes(scenario: &Scenario) -> bool {
    let Scenario { seed, kind, .. } = scenario;
    let settings = if scenario.has_default_settings { "default" } else { "tuned" };
    let result = thread::scope(|scope| {
        let thread = thread::Builder::new().name(format!("seed {seed}"));
        thread.spawn_scoped(scope, || setups::run(scenario)).unwrap().join()
    });
    match &result {
        Ok(summary) => println!("seed {seed}: {kind:?}, {settings}: {summary}"),
        Err(_) => println!(
            "seed {seed}: FAILED\n{scenario:#?}\nrun it again: CHAOS_SEEDS={seed} {COMMAND}"
        ),
    }
    result.is_ok()
}

fn parse(list: &str) -> Option<Vec<u64>> {
    let mut seeds = Vec::new();
    for item in list.split(',') {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        seeds.extend(first.trim().parse::<u64>().ok()?..=last.trim().parse().ok()?);
    }
    Some(seeds)
}
