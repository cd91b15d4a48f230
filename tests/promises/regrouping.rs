//! Promise 4: holding a request for callers who were just answered never costs much.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use futures::future::try_join_all;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep};
use tower::{Layer, Service};
use tower_coalesce::{Coalesce, CoalesceLayer};

use crate::support::*;

/// Tokio 1.49 never delivers a deferred wake-up on a thread that is in `block_in_place`.
#[test]
fn callers_who_block_in_place_all_finish() {
    watchdog(|| {
        let clock = CoalesceLayer::new().layer(delayed(|_| sleep(Duration::from_millis(1))));
        let runtime = pool("callers");
        let callers = (0..32).map(|caller| {
            let clock = clock.clone();
            runtime.spawn(async move {
                for call in caller..caller + 100 {
                    if call % 20 == 0 {
                        block_in_place(|| Handle::current().block_on(clock.fresh())).unwrap();
                    } else {
                        clock.fresh().await.unwrap();
                    }
                }
            })
        });
        runtime.block_on(try_join_all(callers)).unwrap();
        assert_eq!(clock.stats().calls, 3_200);
    });
}

#[test]
fn hold_does_not_wait_for_a_task_that_keeps_its_thread() {
    // The reply comes from a plain thread, because the blocked thread may own the timers.
    let round_trip = |_| {
        let (reply, replied) = oneshot::channel();
        thread::spawn(|| {
            thread::sleep(Duration::from_millis(3));
            reply.send(())
        });
        async { replied.await.unwrap() }
    };
    watchdog(move || {
        let runtime = pool("callers");
        for stranger in (0..4).cycle().take(12) {
            let mut clock = CoalesceLayer::new().layer(delayed(round_trip));
            let (served, others) = mpsc::channel();
            let mut others = Some(others);
            let callers = runtime.spawn(async move {
                // The four calls queue behind this one, and so share a request.
                let ahead = clock.call(());
                let callers = [0, 1, 2, 3].map(|caller| {
                    let (call, clock, served) = (clock.call(()), clock.clone(), served.clone());
                    let others = others.take_if(|_| caller == stranger);
                    tokio::spawn(async move {
                        call.await.unwrap();
                        let Some(others) = others else {
                            return served.send(clock.fresh().await.unwrap()).unwrap();
                        };
                        turns(1).await;
                        assert_eq!(others.iter().take(3).count(), 3);
                    })
                });
                drop(ahead);
                try_join_all(callers).await.unwrap();
            });
            runtime.block_on(callers).unwrap();
        }
    });
}

#[test]
fn lone_call_is_sent_within_two_turns_although_answers_are_unread() {
    let runtime = Builder::new_current_thread().build().unwrap();
    let turn = Arc::new(AtomicUsize::new(0));
    for task in 0..8 {
        let turn = turn.clone();
        runtime.spawn(async move {
            loop {
                turn.fetch_add(usize::from(task == 0), Ordering::SeqCst);
                // Simulates a long computation.
                thread::sleep(Duration::from_micros(10));
                turns(1).await;
            }
        });
    }
    let now = move || turn.load(Ordering::SeqCst);
    let (sent, departures) = mpsc::channel();
    let mut clock = CoalesceLayer::new().layer(delayed({
        let now = now.clone();
        move |_| {
            sent.send(now()).unwrap();
            turns(50)
        }
    }));

    let caller = runtime.spawn(async move {
        let [read, _unread] = [(); 2].map(|()| [(); 4].map(|()| clock.call(())));
        try_join_all(read).await.unwrap();
        let called = now();
        clock.fresh().await.unwrap();
        called
    });
    let called = runtime.block_on(caller).unwrap();
    let held = departures.try_iter().nth(1).unwrap() - called;
    assert!(held <= 2, "held for {held} turns");
}

/// Returns the send time and count of each request, while three callers loop and sleep after every
/// tenth call.
fn simulated_history() -> Vec<(Duration, u32)> {
    let (sent, history) = mpsc::channel();
    simulate(async {
        let start = Instant::now();
        let clock = CoalesceLayer::new().layer(delayed(move |count| {
            sent.send((start.elapsed(), count.get())).unwrap();
            sleep(Duration::from_millis(10))
        }));
        let caller = |clock: Coalesce<u64>, nap| async move {
            for call in 1..=100 {
                clock.fresh().await.unwrap();
                if call % 10 == 0 {
                    sleep(Duration::from_millis(nap)).await;
                }
            }
        };
        outputs([3, 14, 25].map(|nap| tokio::spawn(caller(clock.clone(), nap)))).await;
    });
    history.try_iter().collect()
}

#[test]
fn run_on_a_paused_clock_is_the_same_every_time() {
    let histories: HashSet<_> = (0..30).map(|_| simulated_history()).collect();
    assert_eq!(histories.len(), 1);
    assert_eq!(histories.iter().flatten().map(|&(_, count)| count).sum::<u32>(), 300);
}

/// The counts of the last requests, when two groups of looping callers start out of step.
fn settled_counts(layer: CoalesceLayer<Delayed>) -> Vec<u32> {
    let (sent, counts) = mpsc::channel();
    let clock = layer.layer(delayed(move |count| {
        sent.send(count.get()).unwrap();
        sleep(Duration::from_millis(10))
    }));
    simulate(async {
        for start in [0, 0, 0, 5, 5, 5, 5, 5] {
            let clock = clock.clone();
            tokio::spawn(async move {
                sleep(Duration::from_millis(start)).await;
                while clock.fresh().await.is_ok() {}
            });
        }
        sleep(Duration::from_millis(195)).await;
    });
    counts.try_iter().skip(16).collect()
}

#[test]
fn looping_callers_are_merged_unless_regrouping_is_off() {
    assert_eq!(settled_counts(CoalesceLayer::new()), [8; 4]);
    assert_eq!(settled_counts(CoalesceLayer::new().regroup(false)), [3, 5, 3, 5]);
}

#[test]
fn without_regrouping_a_request_is_sent_in_the_turn_that_takes_the_reply() {
    let mut rig = Rig::with(CoalesceLayer::new().regroup(false));
    let _answered: [_; 8] = rig.calls();
    rig.run();
    let _next = rig.call();
    rig.upstream.grant(1..=8);
    rig.worker.turn();
    assert_eq!(rig.upstream.counts(), [8, 1]);
}
