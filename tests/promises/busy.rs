//! Large batches on a multi-thread runtime that has no idle thread.

use std::panic::resume_unwind;
use std::sync::mpsc;
use std::task::Context;

use futures::FutureExt;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio_test::assert_pending;
use tower::{Layer, Service};
use tower_coalesce::future::ResponseFuture;
use tower_coalesce::{Coalesce, CoalesceLayer};

use crate::support::*;

/// While the worker runs on this runtime, no other thread can be idle.
fn one_thread() -> Runtime {
    Builder::new_multi_thread().worker_threads(1).build().unwrap()
}

/// Blocks one thread of `runtime` until the result is dropped.
fn occupy(runtime: &Runtime) -> mpsc::Sender<()> {
    let ((started, has_started), (release, released)) = (mpsc::channel(), mpsc::channel());
    runtime.spawn(async move {
        started.send(()).unwrap();
        released.recv().unwrap_err();
    });
    has_started.recv().unwrap();
    release
}

/// A coalescer whose first request waits until the script makes the upstream ready.
fn unready(runtime: &Runtime, callers: usize) -> (Script, Coalesce<u64>) {
    let (upstream, service) = Script::new();
    upstream.set_ready(false);
    let _entered = runtime.enter();
    (upstream, CoalesceLayer::new().max_batch(count(callers as u32)).layer(service))
}

/// Waits until all `callers` have called, and answers them with one reply.
fn answer_all(upstream: &Script, clock: &Coalesce<u64>, callers: usize) {
    let wait_until = |condition: &dyn Fn() -> bool| {
        while !condition() {
            std::thread::yield_now();
        }
    };
    wait_until(&|| clock.stats().queued == callers as u64);
    upstream.set_ready(true);
    wait_until(&|| upstream.in_flight().is_some());
    upstream.grant(1..=callers as u64);
}

#[test]
fn large_batch_does_not_overflow_into_the_global_queue() {
    const CALLERS: usize = 2_000;
    watchdog(|| {
        let runtime = one_thread();
        let (upstream, clock) = unready(&runtime, CALLERS);
        let caller = |clock: Coalesce<u64>| {
            runtime.spawn(async move {
                clock.fresh().await.unwrap();
                Handle::current().metrics().global_queue_depth()
            })
        };
        let callers: Vec<_> = (0..CALLERS).map(|_| caller(clock.clone())).collect();
        answer_all(&upstream, &clock, CALLERS);
        assert_eq!(callers.into_iter().map(|it| runtime.block_on(it).unwrap()).max(), Some(0));
    });
}

#[test]
fn task_that_blocks_its_thread_delays_the_rest_of_its_batch_only_until_another_thread_is_free() {
    const CALLERS: usize = 1_000;
    // The first and the last to be woken in the worker's first poll, and one from a later poll.
    for blocking in [1, 128, 500] {
        watchdog(move || {
            let runtime = pool("pool");
            let other_thread = occupy(&runtime);
            let (upstream, clock) = unready(&runtime, CALLERS);
            let (served, values) = mpsc::channel();
            let (unblock, unblocked) = tokio::sync::watch::channel(());
            for _ in 0..CALLERS {
                let (clock, served, mut unblocked) =
                    (clock.clone(), served.clone(), unblocked.clone());
                runtime.spawn(async move {
                    let value = clock.fresh().await.unwrap();
                    served.send(value).unwrap();
                    if value == blocking {
                        futures::executor::block_on(unblocked.changed()).unwrap_err();
                    }
                });
            }
            answer_all(&upstream, &clock, CALLERS);
            let first = 1 + values.iter().position(|value| value == blocking).unwrap();
            assert!(first < CALLERS / 2 + 128);
            drop(other_thread);
            assert_eq!(values.iter().take(CALLERS - first).count(), CALLERS - first);
            drop(unblock);
        });
    }
}

#[derive(Clone, Copy, Debug)]
enum Interruption {
    RuntimeShutsDown,
    LastHandleIsDropped,
    Upstream(Fault),
    WakersPanic,
}

#[test]
fn every_answered_caller_is_woken_once_whatever_interrupts_the_wake_ups() {
    use Interruption::*;
    let faults = [Fault::ErrorInPollReady, Fault::PanicInPollReady, Fault::PanicInCall];
    let others = [RuntimeShutsDown, LastHandleIsDropped, WakersPanic];
    for interruption in faults.map(Upstream).into_iter().chain(others) {
        watchdog(move || interrupt_wake_ups(interruption));
    }
}

fn interrupt_wake_ups(interruption: Interruption) {
    // Enough for more polls than Tokio runs before it notices a shutdown.
    const CALLERS: usize = 20_000;
    let runtime = one_thread();
    let (upstream, mut clock) = unready(&runtime, CALLERS);
    let (woke, woken) = mpsc::channel();
    let (resume, resumed) = tokio::sync::watch::channel(());
    let call = |number| -> ResponseFuture<u64> {
        let (woke, resumed) = (woke.clone(), resumed.clone());
        let waker = hooked(move |event| {
            if event == Event::Wake {
                woke.send(number).unwrap();
                if number == 0 {
                    futures::executor::block_on(resumed.clone().changed()).unwrap_err();
                } else if matches!(interruption, Interruption::WakersPanic) && number % 100 == 0 {
                    resume_unwind(Box::new("waker"));
                }
            }
        });
        let mut call = clock.call(());
        assert_pending!(call.poll_unpin(&mut Context::from_waker(&waker)));
        call
    };
    let calls: Vec<_> = (0..CALLERS).map(call).collect();
    drop(woke);
    answer_all(&upstream, &clock, CALLERS);

    // The worker now waits inside the first caller's waker.
    assert_eq!(woken.recv(), Ok(0));
    let mut _next_call = None;
    match interruption {
        Interruption::RuntimeShutsDown => runtime.shutdown_background(),
        Interruption::LastHandleIsDropped => drop(clock),
        Interruption::Upstream(fault) => {
            upstream.inject(fault);
            _next_call = Some(clock.call(()));
        }
        Interruption::WakersPanic => {}
    }
    drop(resume);
    assert!(woken.iter().eq(1..CALLERS), "{interruption:?}");
    let values = calls.into_iter().map(|call| call.now_or_never().unwrap().unwrap());
    assert!(values.eq(1..=CALLERS as u64), "{interruption:?}");
}
