mod simulation;

use std::collections::HashSet;
use std::iter::repeat_n;

use fastrand::Rng;

use self::simulation::{Kind, MILLISECOND, Simulation, TIMEOUT};
use super::{Form, Outcome, REMEMBER_FOR};
use crate::store::error::ErrorKind;
use crate::store::failure::Fault;
use crate::store::hybrid;

const PROBLEMS: [Kind; 8] = [
    Kind::Slow,
    Kind::Contended,
    Kind::Missing,
    Kind::Failing,
    Kind::Forbidden,
    Kind::Held,
    Kind::Blocked,
    Kind::Endless,
];

fn healthy(rows: usize) -> impl Iterator<Item = Kind> {
    repeat_n(Kind::Healthy, rows)
}

#[test]
fn every_request_gets_the_result_that_it_would_get_alone() {
    let mut kinds_seen = Vec::new();
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let problems: Vec<_> = PROBLEMS.into_iter().filter(|_| rng.u8(..3) == 0).collect();
        let mut kinds: Vec<_> = healthy(rng.usize(1..150)).collect();
        problems.iter().for_each(|&kind| kinds.extend(repeat_n(kind, rng.usize(1..6))));
        rng.shuffle(&mut kinds);
        let mut sim = Simulation::new(rng.choice([1, 2, 8]).unwrap(), kinds.clone());
        sim.round_trip = rng.choice([1, 20, 70]).unwrap() * MILLISECOND;
        sim.rejects_sharing = rng.u8(..20) == 0;

        let (mut calls, mut respelled) = (0, HashSet::new());
        for _ in 0..rng.usize(1..8) {
            for _ in 0..rng.usize(1..100) {
                let name = format!(
                    "{}{}",
                    if rng.u8(..8) == 0 { "0" } else { "" },
                    rng.usize(..kinds.len())
                );
                if name.len() > 1 && name.starts_with('0') {
                    respelled.insert(name.parse::<usize>().unwrap());
                }
                let count = rng.choice([0, 1, 1, 1, 7, 3000]).unwrap();
                sim.submit(&name, count, rng.choice([None, Some(false), Some(true)]).unwrap());
                calls += usize::from(count > 0);
            }
            sim.run_for(rng.u32(..500) * MILLISECOND);
        }
        sim.settle();

        sim.replies.retain(|(call, ..)| call.count > 0);
        assert_eq!(sim.replies.len(), calls, "seed {seed}");
        let (mut ranges, mut retries) = (Vec::new(), HashSet::new());
        for (call, reply, _) in &sim.replies {
            let (kind, last) = sim.rows[call.row];
            kinds_seen.push(kind);
            match (kind, reply.as_ref().map_err(|failure| failure.fault)) {
                (Kind::Healthy | Kind::Slow | Kind::Contended, Ok(Outcome::Advanced(row))) => {
                    let is_plain = row.kind == hybrid::Kind::Plain;
                    let count = if is_plain { call.count } else { call.count.div_ceil(2) };
                    let (start, end) = (row.last - count as i64, row.last);
                    assert!(call.floor <= start && end <= last, "seed {seed}: {call:?} got {end}");
                    ranges.push((start, end));
                }
                (Kind::Missing, Ok(Outcome::Missing)) => {}
                (Kind::Failing, Err(Fault::Counter(ErrorKind::BadCounter)))
                | (Kind::Forbidden, Err(Fault::Counter(ErrorKind::Denied)))
                | (Kind::Held | Kind::Blocked | Kind::Endless, Err(Fault::Locked)) => {}
                // These rows look locked, and the store retries a request that fails in this way.
                (Kind::Contended | Kind::Forbidden, Err(Fault::Locked)) => {
                    _ = retries.insert(call.row)
                }
                // So does a row that one statement named in two spellings.
                (Kind::Healthy | Kind::Slow, Err(Fault::Locked))
                    if respelled.contains(&call.row) =>
                {
                    _ = retries.insert(call.row)
                }
                other => panic!("seed {seed}: {call:?} got {other:?}"),
            }
        }
        ranges.sort();
        assert!(ranges.windows(2).all(|pair| pair[0].1 <= pair[1].0), "seed {seed}");

        sim.call(retries);
        let is_locked =
            |reply: &super::Reply| reply.as_ref().is_err_and(|it| it.fault == Fault::Locked);
        assert!(!sim.replies.iter().any(|(_, reply, _)| is_locked(reply)), "seed {seed}");
    }
    assert!(PROBLEMS.iter().all(|kind| kinds_seen.contains(kind)));
}

#[test]
fn bad_rows_are_found_once_and_share_again_when_they_are_fixed() {
    for kind in [Kind::Failing, Kind::Blocked, Kind::Forbidden, Kind::Endless] {
        let mut sim = Simulation::new(8, healthy(500).chain([kind; 4]));
        sim.call(0..504);
        assert_eq!(sim.served(), 500, "{kind:?}");
        // Rows that had a slow neighbour are not remembered either, because their own statement was quick.
        sim.call(0..504);
        let shared: Vec<_> = sim.log.iter().filter(|(_, rows, _)| *rows > 1).collect();
        assert_eq!(shared, [&(Form::SkipLocked, 500, true)], "{kind:?}");

        sim.rows.iter_mut().for_each(|row| row.0 = Kind::Healthy);
        sim.call(0..504);
        sim.call(0..504);
        assert_eq!(sim.log, [(Form::SkipLocked, 504, true)], "{kind:?}");
    }
}

#[test]
fn size_that_fits_the_timeout_is_remembered_for_a_while() {
    let mut sim = Simulation::new(8, [Kind::Slow; 3072]);
    sim.call(0..3072);
    assert!(sim.served() == 3072 && sim.failed_statements() > 0);
    sim.call(0..3072);
    assert_eq!((sim.served(), sim.failed_statements()), (3072, 0));

    sim.run_for(2 * REMEMBER_FOR);
    sim.call([0]);
    assert!(sim.scheduler.histories.is_empty());
}

#[test]
fn rows_with_problems_leave_connections_for_the_others() {
    for kind in [Kind::Blocked, Kind::Endless] {
        let mut sim = Simulation::new(8, healthy(1).chain([kind; 40]));
        sim.call(1..41);
        (1..41).for_each(|row| sim.submit(&row.to_string(), 1, None));
        sim.run_for(300 * MILLISECOND);
        sim.call([0]);
        let (_, _, latency) = sim.replies.iter().find(|(call, ..)| call.row == 0).unwrap();
        assert_eq!(*latency, sim.round_trip, "{kind:?}");
    }
}

#[test]
fn failing_row_that_is_called_in_a_loop_is_sent_a_few_times_a_second() {
    let mut sim = Simulation::new(8, [Kind::Failing]);
    (0..50).for_each(|_| sim.call([0]));
    assert!((5 * TIMEOUT..7 * TIMEOUT).contains(&sim.now), "{:?}", sim.now);
}

#[test]
fn held_rows_are_polled_together() {
    let mut sim = Simulation::new(8, [Kind::Held; 2000]);
    sim.call(0..2000);
    assert_eq!((sim.replies.len(), sim.served()), (2000, 0));
    assert!(sim.log.len() < 600, "{} statements", sim.log.len());
}

#[test]
fn lock_on_the_whole_table_splits_no_statement() {
    let mut sim = Simulation::new(8, healthy(1000));
    sim.is_table_locked = true;
    (0..1000).for_each(|row| sim.submit(&row.to_string(), 1, None));
    sim.run_for(TIMEOUT / 2);
    sim.is_table_locked = false;
    sim.settle();
    assert_eq!(sim.served(), 1000);
    assert!(sim.log.iter().all(|(_, rows, _)| *rows == 1000), "{:?}", sim.log);
}

#[test]
fn contended_rows_take_one_turn_together() {
    let mut sim = Simulation::new(8, [Kind::Contended; 100]);
    sim.round_trip = 40 * MILLISECOND;
    sim.call(0..100);
    assert_eq!(sim.log, [(Form::SkipLocked, 100, true), (Form::WaitForLocks, 100, true)]);

    // The first call is sent at once. All that arrive during its turn share the next turn.
    sim.run_for(10 * MILLISECOND);
    sim.log.clear();
    for row in 0..50 {
        sim.submit(&row.to_string(), 1, None);
        sim.run_for(MILLISECOND);
    }
    sim.settle();
    assert_eq!(sim.log, [(Form::Simple, 1, true), (Form::WaitForLocks, 49, true)]);
}

#[test]
fn table_that_rejects_a_shared_statement_gets_no_second_one() {
    let mut sim = Simulation::new(8, healthy(200));
    sim.rejects_sharing = true;
    sim.call(0..100);
    assert_eq!((sim.served(), sim.failed_statements()), (100, 1));
    sim.call(100..200);
    assert_eq!((sim.served(), sim.failed_statements()), (100, 0));
}

#[test]
fn statement_that_never_finishes_stops_blocking_other_contended_rows() {
    let mut sim = Simulation::new(2, [Kind::Contended; 2]);
    sim.round_trip = 40 * MILLISECOND;
    sim.call(0..2);
    sim.run_for(10 * MILLISECOND);
    sim.submit("0", 1, None);
    let _frozen = sim.scheduler.next(sim.now).unwrap();
    sim.call([1]);
    assert!(sim.served() == 1 && sim.replies[0].2 >= TIMEOUT);
}

#[test]
fn new_requests_do_not_overtake_those_that_wait_for_contended_rows() {
    let mut sim = Simulation::new(8, [Kind::Contended; 400]);
    sim.round_trip = 40 * MILLISECOND;
    sim.call(0..400);
    sim.replies.clear();
    for row in 0..400 {
        sim.submit(&row.to_string(), 1, None);
        sim.run_for(MILLISECOND);
    }
    sim.settle();
    // A turn takes 60 ms, and a request waits for at most one turn before its own.
    let longest = sim.replies.iter().map(|(_, _, latency)| *latency).max().unwrap();
    assert!(sim.served() == 400 && longest < 130 * MILLISECOND, "{longest:?}");
}
