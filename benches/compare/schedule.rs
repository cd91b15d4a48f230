//! Chooses the case that gets the next round.
//!
//! Cases take turns, so changes in the machine's speed during the run affect all of them alike.

use std::time::{Duration, Instant};

use crate::results::Results;
use crate::servers::Servers;
use crate::trial;

/// Enough for an interval that leaves out the best round and the worst.
const FEWEST_ROUNDS: usize = 9;
/// A case is settled once the ends of its interval are within this factor of each other.
const SETTLED: f64 = 1.04;
/// How many of the unsettled cases get a round before they are ranked again.
const PASS: usize = 12;

/// Gives each case its number of `rounds`.
pub fn evenly(all: &mut [Results], servers: &Servers, rounds: impl Fn(&Results) -> usize) {
    let (start, passes) = (Instant::now(), all.iter().map(&rounds).min().unwrap_or(0));
    for pass in 1..=passes {
        for results in &mut *all {
            while results.rounds() < rounds(results) * pass / passes {
                play_round(results, servers);
            }
        }
        eprintln!("pass {pass} of {passes} done after {:.0?}", start.elapsed());
    }
}

/// Gives each case a few rounds, and the rest of `time` to those with the widest intervals. The
/// ratio itself plays no part, so a poor one is not run again in hope of a better.
pub fn by_spread(all: &mut [Results], servers: &Servers, time: Duration) {
    let start = Instant::now();
    evenly(all, servers, |results| FEWEST_ROUNDS * if results.case.is_headline() { 2 } else { 1 });

    eprintln!("adding rounds where the spread is wide, until {time:?} at most");
    let mut open: Vec<_> = all.iter_mut().collect();
    loop {
        open.retain(|results| results.width() > SETTLED);
        if open.is_empty() || start.elapsed() >= time {
            return;
        }
        open.sort_by(|a, b| gain(b).total_cmp(&gain(a)));
        open.iter_mut().take(PASS).for_each(|results| play_round(results, servers));
    }
}

/// Proportional to how much a second spent on this case would narrow its interval.
fn gain(results: &Results) -> f64 {
    results.width().ln() / results.time.as_secs_f64()
}

/// Runs each contestant once, on the same arrivals.
fn play_round(results: &mut Results, servers: &Servers) {
    let (start, seed) = (Instant::now(), results.rounds() as u64);
    // Shuffle, so that no contestant always runs after the same other contestant.
    fastrand::Rng::with_seed(seed).shuffle(&mut results.trials);
    for (who, trials) in &mut results.trials {
        trials.push(trial::run(results.case, *who, servers, seed));
    }
    results.time += start.elapsed();
}
