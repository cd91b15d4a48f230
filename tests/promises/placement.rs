//! Promise 11: which runtime runs the worker, and how the layer shares a thread.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use futures::executor::block_on;
use tokio::runtime::{Builder, Runtime};
use tokio::task::yield_now;
use tokio::time::sleep;
use tower::{Layer, Service, ServiceBuilder, ServiceExt};
use tower_coalesce::{Coalesce, CoalesceLayer, ErrorKind};

use crate::support::*;

/// A coalescer with a timeout beneath it, and the name of the thread that sends each request.
fn watched() -> (Coalesce<u64>, mpsc::Receiver<String>) {
    let (sent, threads) = mpsc::channel();
    let clock = ServiceBuilder::new()
        .layer(CoalesceLayer::new())
        .timeout(Duration::from_secs(60))
        .service(delayed(move |_| {
            sent.send(thread::current().name().unwrap_or_default().to_owned()).unwrap();
            turns(1)
        }));
    (clock, threads)
}

#[test]
fn call_from_a_runtime_without_timers_leaves_the_worker_where_it_is() {
    watchdog(|| {
        let (clock, threads) = watched();
        let home = pool("home");
        let bare = Builder::new_multi_thread().worker_threads(1).build().unwrap();
        for runtime in [&home, &bare, &home] {
            runtime.block_on(clock.fresh()).unwrap();
        }
        assert_eq!(threads.try_iter().collect::<Vec<_>>(), ["home"; 3]);
    });
}

#[test]
fn call_from_a_short_lived_runtime_does_not_move_the_worker() {
    watchdog(|| {
        let (clock, threads) = watched();
        let home = pool("home");
        home.block_on(clock.fresh()).unwrap();
        pool("passing").block_on(clock.fresh()).unwrap();
        block_on(clock.fresh()).unwrap();
        drop(home);
        pool("successor").block_on(clock.fresh()).unwrap();
        assert_eq!(threads.try_iter().collect::<Vec<_>>(), ["home", "home", "home", "successor"]);
    });
}

#[test]
fn multi_thread_caller_takes_over_from_an_idle_runtime_with_a_request_in_flight() {
    watchdog(|| {
        // The first request waits for a timer of the idle runtime.
        let mut clock = CoalesceLayer::new().layer(delayed(|_| sleep(Duration::from_millis(1))));
        let (idle, long_lived) = (paused(), pool("long_lived"));
        let early = {
            let _entered = idle.enter();
            clock.call(())
        };
        idle.block_on(yield_now());
        assert_eq!(clock.stats().requests, 1);

        let late = long_lived.block_on(clock.fresh()).unwrap();
        assert!(block_on(early).unwrap() < late);
        assert!(long_lived.block_on(clock.fresh()).unwrap() > late);
    });
}

#[test]
fn plain_thread_can_be_the_first_to_call_what_was_built_in_a_multi_thread_runtime() {
    watchdog(|| {
        let home = pool("home");
        let (clock, threads) = home.block_on(async { watched() });
        assert_eq!(block_on(clock.fresh()).unwrap(), 1);
        assert_eq!(threads.recv().unwrap(), "home");
    });
}

#[test]
fn task_that_retries_at_once_on_a_closed_coalescer_lets_others_run() {
    for way in ["fresh", "ready", "call", "range", "exact"] {
        let (mut clock, _) = CoalesceLayer::new().pair(Counter::default());
        let runtime = paused();
        let other_ran = Arc::new(AtomicBool::new(false));
        let flag = other_ran.clone();
        let retrying = runtime.spawn(async move {
            tokio::spawn(async move { flag.store(true, Ordering::SeqCst) });
            for _ in 0..1_000 {
                let error = match way {
                    "fresh" => clock.fresh().await.unwrap_err(),
                    "ready" => clock.ready().await.unwrap_err(),
                    "call" => clock.call(()).await.unwrap_err(),
                    "range" => clock.ranges().fresh(count(2)).await.unwrap_err(),
                    _ => clock.ranges().fresh_exact(count(2)).await.unwrap_err(),
                };
                assert_eq!(error.kind(), ErrorKind::Closed);
            }
            other_ran.load(Ordering::SeqCst)
        });
        assert!(runtime.block_on(retrying).unwrap(), "a loop of `{way}` never yields");
    }
}

fn current_thread() -> Runtime {
    Builder::new_current_thread().enable_time().build().unwrap()
}

#[test]
fn idle_runtime_with_a_call_waiting_holds_up_no_other() {
    watchdog(|| {
        let home = pool("home");
        let (mut clock, threads) = home.block_on(async { watched() });
        let idle = current_thread();
        let early = {
            let _entered = idle.enter();
            clock.call(())
        };
        let late = current_thread().block_on(clock.fresh()).unwrap();
        assert!(block_on(early).unwrap() < late);
        assert!(threads.try_iter().all(|thread| thread == "home"));
    });
}

#[test]
fn plain_thread_is_served_after_a_runtime_that_is_now_idle() {
    watchdog(|| {
        let home = pool("home");
        let (clock, _threads) = home.block_on(async { watched() });
        let idle = current_thread();
        assert_eq!(idle.block_on(clock.fresh()).unwrap(), 1);
        assert_eq!(block_on(clock.fresh()).unwrap(), 2);
    });
}

#[test]
fn first_call_from_a_current_thread_runtime_without_timers_is_served() {
    watchdog(|| {
        let home = pool("home");
        let (clock, threads) = home.block_on(async { watched() });
        let bare = Builder::new_current_thread().build().unwrap();
        assert_eq!(bare.block_on(clock.fresh()).unwrap(), 1);
        assert_eq!(threads.recv().unwrap(), "home");
    });
}

#[test]
fn multi_thread_caller_comes_before_the_runtime_that_built_the_layer() {
    watchdog(|| {
        let home = pool("home");
        let (clock, threads) = home.block_on(async { watched() });
        pool("caller").block_on(clock.fresh()).unwrap();
        current_thread().block_on(clock.fresh()).unwrap();
        assert_eq!(threads.try_iter().collect::<Vec<_>>(), ["caller", "home"]);
    });
}

#[test]
fn current_thread_caller_is_served_once_the_runtime_that_built_the_layer_has_shut_down() {
    watchdog(|| {
        for calls_at_home in [0, 1] {
            let home = pool("home");
            let (clock, _threads) = home.block_on(async { watched() });
            (0..calls_at_home).for_each(|_| _ = block_on(clock.fresh()).unwrap());
            drop(home);
            assert_eq!(block_on(clock.fresh()).unwrap_err().kind(), ErrorKind::Runtime);
            assert_eq!(current_thread().block_on(clock.fresh()).unwrap(), calls_at_home + 1);
        }
    });
}
