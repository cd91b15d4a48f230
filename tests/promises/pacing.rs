//! The latency of calls with several requests in flight, in round trips. The clock is paused and
//! the arrivals are seeded, so every figure is exact.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, sleep, sleep_until};
use tower::{Layer, Service, service_fn};
use tower_coalesce::{Coalesce, CoalesceLayer, Count};

use crate::support::*;

/// A round trip is long, since Tokio's timer has ticks of a millisecond.
fn round_trips(round_trips: f64) -> Duration {
    Duration::from_millis((round_trips * 10_000.0).round() as u64)
}

/// The time that the nth request takes to the store, and its reply back.
type Network = fn(u32, &mut Rng) -> [f64; 2];

const STEADY: Network = |_, _| [0.5, 0.5];
const STALLING: Network = |nth, _| [0.5, if nth % 250 == 0 { 49.5 } else { 0.5 }];
const JITTERY: Network = |_, random| [random.f64(), random.f64()];

fn coalescer(max_in_flight: usize, network: Network) -> Coalesce<u64> {
    let (counter, mut random, mut nth) = (Counter::default(), Rng::with_seed(1), 0);
    let upstream = service_fn(move |count: Count| {
        nth += 1;
        let ([there, back], mut counter) = (network(nth, &mut random), counter.clone());
        async move {
            sleep(round_trips(there)).await;
            let reply = counter.call(count).await;
            sleep(round_trips(back)).await;
            reply
        }
    });
    CoalesceLayer::new().max_in_flight(limit(max_in_flight)).layer(upstream)
}

/// The times of independent arrivals, for phases of a rate a round trip and a length.
fn poisson(phases: &[(f64, f64)]) -> Vec<f64> {
    let (mut random, mut times, mut end) = (Rng::with_seed(2), Vec::new(), 0.0);
    for (rate, length) in phases {
        let mut time = end;
        end += length;
        loop {
            time -= (1.0 - random.f64()).ln() / rate;
            if time >= end {
                break;
            }
            times.push(time);
        }
    }
    times
}

/// What each call got, and how long it took, in order of arrival.
struct Run {
    values: Vec<u64>,
    waits: Vec<f64>,
}

impl Run {
    /// Every call must succeed.
    fn new(max_in_flight: usize, network: Network, arrivals: &[f64]) -> Self {
        let mut clock = coalescer(max_in_flight, network);
        let calls = simulate(async {
            let (start, mut calls) = (Instant::now(), Vec::new());
            for &arrival in arrivals {
                sleep_until(start + round_trips(arrival)).await;
                let (began, call) = (Instant::now(), clock.call(()));
                calls.push(tokio::spawn(async move {
                    (call.await.unwrap(), began.elapsed().div_duration_f64(round_trips(1.0)))
                }));
            }
            outputs(calls).await
        });
        let (values, waits) = calls.into_iter().unzip();
        let run = Self { values, waits };
        let (mean, p99, max) = (run.mean(), run.p99(), run.max());
        println!("{max_in_flight} in flight: mean {mean:.3}, p99 {p99:.3}, max {max:.3}");
        run
    }

    fn at_50_a_round_trip(max_in_flight: usize, network: Network, length: f64) -> Self {
        Self::new(max_in_flight, network, &poisson(&[(50.0, length)]))
    }

    fn mean(&self) -> f64 {
        self.waits.iter().sum::<f64>() / self.waits.len() as f64
    }

    fn p99(&self) -> f64 {
        let mut waits = self.waits.clone();
        waits.sort_by(f64::total_cmp);
        waits[waits.len() * 99 / 100]
    }

    fn max(&self) -> f64 {
        self.waits.iter().copied().fold(0.0, f64::max)
    }
}

#[test]
fn one_in_flight_costs_half_a_round_trip() {
    let run = Run::at_50_a_round_trip(1, STEADY, 50.0);
    assert!((1.47..=1.53).contains(&run.mean()) && run.max() <= 2.0);
}

#[test]
fn two_in_flight_halve_that() {
    assert!(Run::at_50_a_round_trip(2, STEADY, 100.0).mean() <= 1.30);
}

#[test]
fn four_in_flight_are_spread_over_the_round_trip() {
    let run = Run::at_50_a_round_trip(4, STEADY, 300.0);
    assert!(run.mean() <= 1.16 && run.p99() <= 1.45);
}

#[test]
fn stall_holds_up_everybody_with_one_in_flight() {
    assert!(Run::at_50_a_round_trip(1, STALLING, 300.0).p99() > 45.0);
}

#[test]
fn stall_holds_up_few_with_four_in_flight_and_does_not_disturb_pacing() {
    let run = Run::at_50_a_round_trip(4, STALLING, 300.0);
    assert!(run.p99() <= 2.0);

    // The callers of the five round trips after the first stall has ended.
    let stalled = run.waits.iter().position(|&wait| wait >= 50.0).expect("no request stalled");
    let after = run.waits[stalled + 50 * 50..][..5 * 50].iter().sum::<f64>() / 250.0;
    println!("mean {after:.3} after a stall");
    assert!(after <= 1.2);
}

#[test]
fn eight_that_overtake_each_other_raise_no_alarm_and_waste_nothing() {
    let mut run = Run::at_50_a_round_trip(8, JITTERY, 100.0);
    assert!(run.mean() <= 1.25);
    assert!(!run.values.is_sorted(), "no request overtook another");
    run.values.sort_unstable();
    assert!(run.values.iter().copied().eq(1..=run.values.len() as u64));
}

#[test]
fn nobody_waits_over_two_round_trips_when_the_rate_jumps_or_falls_a_hundredfold() {
    for max_in_flight in [2, 4, 8] {
        for low in [0.5, 5.0] {
            let arrivals = poisson(&[(low, 20.0), (100.0 * low, 10.0), (low, 20.0)]);
            assert!(Run::new(max_in_flight, STEADY, &arrivals).max() <= 2.0);
        }
    }
}

#[test]
fn call_is_sent_at_once_while_calls_are_fewer_than_the_slots() {
    for max_in_flight in [2, 4, 8] {
        let rate = max_in_flight as f64 - 0.5;
        let arrivals: Vec<_> = (0..200).map(|call| f64::from(call) / rate).collect();
        assert_eq!(Run::new(max_in_flight, STEADY, &arrivals).max(), 1.0);
    }
}

#[test]
fn call_is_sent_at_once_when_none_is_in_flight_however_busy_it_was() {
    let mut arrivals = poisson(&[(50.0, 20.0)]);
    arrivals.extend([25.0, 30.0]);
    assert!(Run::new(4, STEADY, &arrivals).waits.ends_with(&[1.0, 1.0]));
}

/// Returns the calls that 64 looping callers, who start out of step, finish in `length`.
async fn keep_busy(clock: &Coalesce<u64>, length: f64) -> u64 {
    let (finished, end) = (Arc::new(AtomicU64::new(0)), Instant::now() + round_trips(length));
    let callers = (0..64).map(|caller| {
        let (clock, finished) = (clock.clone(), finished.clone());
        tokio::spawn(async move {
            sleep(round_trips(f64::from(caller) / 64.0)).await;
            while clock.fresh().await.map(|_| Instant::now() <= end).unwrap() {
                finished.fetch_add(1, Ordering::SeqCst);
            }
        })
    });
    outputs(callers).await;
    finished.load(Ordering::SeqCst)
}

#[test]
fn looping_callers_lose_little_to_several_in_flight() {
    let [one, four] = [1, 4].map(|n| simulate(keep_busy(&coalescer(n, STEADY), 100.0)));
    println!("{one} calls with one in flight, {four} with four");
    assert!(one > 64 * 90, "the callers were not regrouped");
    assert!(four * 10 >= one * 9);
}
