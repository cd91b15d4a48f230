//! Promise 10 under overload: parked handles get their turn, cheaply, and the bound holds.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::task::{Context, Waker};
use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::sleep;
use tokio_test::{assert_pending, assert_ready_ok, task};
use tower::load_shed::LoadShed;
use tower::{Layer, Service, ServiceBuilder, ServiceExt};
use tower_coalesce::{Coalesce, CoalesceLayer, Count};

use crate::support::*;

const ROUND_TRIP: Duration = Duration::from_millis(10);

fn small<S>() -> CoalesceLayer<S> {
    CoalesceLayer::new().max_batch(count(10)).max_queued(limit(40))
}

/// Tokio polls the future in `block_on` after the spawned tasks, so that future loses every race
/// for capacity.
#[test]
fn main_future_gets_its_share_beside_spawned_loopers() {
    for upstream in [delayed(|_| sleep(ROUND_TRIP)), delayed(|_| turns(1))] {
        let clock = small().layer(upstream);
        let requests = simulate(async {
            for clock in vec![clock.clone(); 100] {
                tokio::spawn(async move {
                    while clock.stats().requests < 2_000 {
                        clock.fresh().await.unwrap();
                    }
                });
            }
            clock.fresh().await.unwrap();
            turns(1).await;
            let before = clock.stats().requests;
            try_join_all((0..100).map(|_| clock.fresh())).await.unwrap();
            clock.stats().requests - before
        });
        assert!(requests < 100, "{requests} requests");
    }
}

#[test]
fn rival_that_takes_the_capacity_as_each_request_is_sent_starves_nobody() {
    // The upstream's `call` is the first moment at which another core could see the free capacity.
    let rival = Arc::new(Mutex::new(None::<Coalesce<u64>>));
    let mut taken = Vec::new();
    let (clock, worker) = small().pair(delayed({
        let rival = rival.clone();
        move |_| {
            let mut rival = rival.lock().unwrap().clone().unwrap();
            while rival.poll_ready(&mut Context::from_waker(Waker::noop())).is_ready() {
                taken.push(rival.call(()));
            }
            turns(1)
        }
    }));
    *rival.lock().unwrap() = Some(clock.clone());
    let _full = [(); 40].map(|()| clock.clone().call(()));
    let mut parked: Vec<_> = (0..30).map(|_| waiting(clock.fresh())).collect();

    let mut worker = task::spawn(worker);
    while !parked.is_empty() {
        assert!(clock.stats().requests < 20, "{} callers starve", parked.len());
        assert_pending!(worker.poll());
        parked.retain_mut(|caller| {
            !caller.is_woken() || caller.poll().map(Result::unwrap).is_pending()
        });
    }
}

/// The worker and the callers take turns to run until they are idle, with one reply per round.
fn polls_on_an_executor_of_their_own(callers: usize) -> usize {
    let mut rig = Rig::with(small());
    let mut scheduler = Scheduler::default();
    let served = Rc::new(Cell::new(0));
    for _ in 0..callers {
        let (clock, served) = (rig.clock.clone(), served.clone());
        scheduler.spawn(async move {
            clock.fresh().await.unwrap();
            served.set(served.get() + 1);
        });
    }
    scheduler.run();
    for first in (1..=callers as u64).step_by(10) {
        rig.grant(first..=first + 9);
        scheduler.run();
    }
    assert_eq!(served.get(), callers);
    (0..callers).map(|caller| scheduler.turns(caller)).sum()
}

#[test]
fn polls_are_linear_when_the_worker_has_another_executor() {
    for callers in [500, 5_000] {
        let polls = polls_on_an_executor_of_their_own(callers);
        assert!(polls <= 4 * callers, "{polls} polls for {callers} callers");
    }
}

/// Returns the longest queue, when many handles are parked and each pauses between `ready` and
/// `call`.
fn longest_queue(callers: usize, most_granted: Count) -> u64 {
    let upstream = delayed(|_| sleep(ROUND_TRIP)).map_request(move |n: Count| n.min(most_granted));
    let mut clock = small().layer(upstream);
    simulate(async {
        let _full = [(); 50].map(|()| clock.call(()));
        let callers = vec![clock; callers].into_iter().map(|mut clock| {
            tokio::spawn(async move {
                clock.ready().await.unwrap();
                sleep(Duration::from_millis(1)).await;
                let call = clock.call(());
                let queued = clock.stats().queued;
                call.await.unwrap();
                queued
            })
        });
        outputs(callers).await.into_iter().max().unwrap()
    })
}

#[test]
fn bound_holds_when_callers_pause_between_ready_and_call() {
    let queued = longest_queue(10_000, count(10));
    assert!(queued <= 3 * 40, "{queued} queued");
}

#[test]
fn bound_holds_when_replies_are_short() {
    let queued = longest_queue(1_000, count(1));
    assert!(queued <= 3 * 40, "{queued} queued");
}

#[test]
fn bound_holds_in_a_second_stall_for_long_lived_clones_that_shed_load() {
    let mut rig = Rig::queueing(10);
    let mut clones = vec![LoadShed::new(rig.clock.clone()); 5_000];
    let mut call_each = || {
        let mut cx = Context::from_waker(Waker::noop());
        let call = |clone: &mut LoadShed<Coalesce<u64>>| {
            assert_ready_ok!(clone.poll_ready(&mut cx));
            clone.call(())
        };
        Vec::from_iter(clones.iter_mut().map(call))
    };
    let _first_stall = call_each();
    assert_eq!(rig.stats().queued, 10);

    // Every request issues permits to some handles whose load was shed, and they do not use them.
    rig.grant(1..=10);
    for value in 11..1_000 {
        let _call = rig.call();
        rig.grant(value..=value);
    }
    let _second_stall = call_each();
    assert_eq!(rig.stats().queued, 2 * 10 + 1);
}

#[test]
fn bound_holds_and_nobody_starves_when_the_worker_outruns_those_it_wakes() {
    let mut rig = Rig::queueing(100);
    let clock = rig.clock.clone();
    let mut callers: Vec<_> = (0..2_000).map(|_| waiting(clock.fresh())).collect();
    let mut next = 1;
    for _ in 0..20 {
        // Another thread keeps the worker going, while the callers' own is held up.
        for _ in 0..30 {
            let _call = clock.clone().call(());
            rig.grant(next..=next + 999);
            next += 1_000;
        }
        callers.retain_mut(|caller| {
            !caller.is_woken() || caller.poll().map(Result::unwrap).is_pending()
        });
        assert!(rig.stats().queued <= 3 * 100, "{} queued", rig.stats().queued);
    }
    assert_eq!(callers.len(), 0);
}

#[test]
fn shedding_keeps_range_callers_served_at_twice_the_capacity() {
    // By default a request holds 10,000 values.
    const CAPACITY: usize = 100;
    let clock = CoalesceLayer::new().layer(delayed(|_| sleep(ROUND_TRIP)));
    let ranges = ServiceBuilder::new().load_shed().timeout(20 * ROUND_TRIP).service(clock.ranges());
    let outcomes = simulate(async {
        let mut calls = Vec::new();
        sleep(ROUND_TRIP / 2).await;
        for _ in 0..80 {
            calls.extend(
                (0..2 * CAPACITY).map(|_| tokio::spawn(ranges.clone().oneshot(count(100)))),
            );
            sleep(ROUND_TRIP).await;
        }
        outputs(calls).await
    });
    // Twenty round trips, from when an unbounded queue would have outgrown the timeout.
    let late = &outcomes[40 * 2 * CAPACITY..60 * 2 * CAPACITY];
    let served = late.iter().filter(|outcome| outcome.is_ok()).count();
    assert!(served > 20 * CAPACITY * 8 / 10, "{served} served");
}

#[test]
fn default_queue_is_full_at_four_batches_of_values() {
    let mut rig = Rig::with(CoalesceLayer::new().max_batch(count(10)));
    // Nobody is granted more than a batch, so nobody counts for more.
    let _ranges = [10, 10, 1_000, 9].map(|wants| rig.range(wants));
    let last = rig.call();
    let mut parked = rig.parked();
    drop(last);
    assert!(parked.task.is_woken());
    assert_ready_ok!(parked.poll_ready());

    let _last = parked.call();
    let mut parked = rig.parked();
    rig.run();
    assert!(parked.task.is_woken());
    assert_ready_ok!(parked.poll_ready());
}

#[test]
fn max_queued_counts_callers_whatever_they_want() {
    let rig = Rig::with(small());
    let _ranges = [10; 39].map(|wants| rig.range(wants));
    let _last = rig.call();
    assert_pending!(rig.handle().poll_ready());
}
