//! Promise 11: built anywhere, and used from any runtime.

use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use futures::executor::{LocalPool, block_on};
use futures::task::LocalSpawnExt;
use tokio::runtime::{Builder, Runtime};
use tokio::task::yield_now;
use tokio_test::{assert_pending, assert_ready_ok, task};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_coalesce::{Coalesce, CoalesceLayer, Count, Error, ErrorKind, Range};

use crate::support::*;

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

/// The clock is paused, so the timeout fires as soon as nothing else can happen.
fn fresh_on(runtime: &Runtime, clock: &Coalesce<u64>) -> Result<u64, Error> {
    let call = async { tokio::time::timeout(Duration::from_secs(1), clock.fresh()).await };
    runtime.block_on(call).expect("the call hangs")
}

/// Makes a call, and drives `runtime` until the request is sent.
fn call_on(runtime: &Runtime, clock: &Coalesce<u64>) -> Call {
    let _entered = runtime.enter();
    let call = waiting(clock.clone().call(()));
    runtime.block_on(yield_now());
    call
}

#[test]
fn static_client_works_from_one_runtime_after_another() {
    static CLOCK: LazyLock<Coalesce<u64>> =
        LazyLock::new(|| CoalesceLayer::new().layer(Counter::default()));
    for n in 1..=3 {
        assert_eq!(fresh_on(&runtime(), &CLOCK).unwrap(), n);
    }
}

#[test]
fn worker_is_taken_over_from_a_runtime_that_is_no_longer_driven() {
    let clock = CoalesceLayer::new().layer(Counter::default());
    let runtimes = [runtime(), runtime()];
    for (n, runtime) in (1..=6).zip(runtimes.iter().cycle()) {
        assert_eq!(fresh_on(runtime, &clock).unwrap(), n);
    }
    runtimes[0].block_on(yield_now());
    assert_eq!(runtimes.map(|runtime| runtime.metrics().num_alive_tasks()), [0, 1]);
}

#[test]
fn superseded_task_does_not_disturb_its_successor() {
    for drive_old in [false, true] {
        let (upstream, service) = Script::new();
        let clock = CoalesceLayer::new().layer(service);
        let (old, new) = (runtime(), runtime());
        drop(call_on(&old, &clock));
        let call = call_on(&new, &clock);
        if drive_old {
            old.block_on(yield_now());
        } else {
            drop(old);
        }
        upstream.grant(2..=2);
        new.block_on(yield_now());
        assert_eq!(value(call), 2);
        assert_eq!(upstream.counts(), [1, 1]);
    }
}

#[test]
fn worker_stays_on_a_multi_thread_runtime() {
    let (threads, seen) = mpsc::channel();
    let mut counter = Counter::default();
    let clock = CoalesceLayer::new().layer(service_fn(move |count| {
        threads.send(std::thread::current().name().map(str::to_owned)).unwrap();
        counter.call(count)
    }));
    let pool = |name| Builder::new_multi_thread().worker_threads(1).thread_name(name).build();
    let runtimes = [pool("first").unwrap(), runtime(), pool("second").unwrap()];
    for runtime in &runtimes {
        runtime.block_on(clock.fresh()).unwrap();
    }
    assert_eq!(seen.try_iter().flatten().collect::<Vec<_>>(), ["first"; 3]);
}

#[test]
fn one_task_serves_call_after_call() {
    let (tasks, seen) = mpsc::channel();
    let mut counter = Counter::default();
    let clock = CoalesceLayer::new().layer(service_fn(move |count| {
        tasks.send(tokio::task::id()).unwrap();
        counter.call(count)
    }));
    let runtime = runtime();
    for _ in 0..2 {
        fresh_on(&runtime, &clock).unwrap();
    }
    assert_eq!(seen.recv().unwrap(), seen.recv().unwrap());
}

#[test]
fn call_outside_a_runtime_fails_in_its_future_and_a_later_one_works() {
    let mut clock = CoalesceLayer::new().layer(Counter::default());
    assert_ready_ok!(task::spawn(clock.ready()).poll());
    let error = tokio_test::assert_ready_err!(task::spawn(clock.call(())).poll());
    assert_eq!(error.kind(), ErrorKind::Runtime);
    assert!(error.to_string().starts_with("no tokio runtime"));
    assert_eq!(fresh_on(&runtime(), &clock).unwrap(), 1);
}

#[test]
fn call_outside_a_runtime_uses_a_worker_that_exists() {
    let mut clock = CoalesceLayer::new().layer(Counter::default());
    let runtime = runtime();
    fresh_on(&runtime, &clock).unwrap();
    let call = waiting(clock.call(()));
    runtime.block_on(yield_now());
    assert_eq!(value(call), 2);
}

#[test]
fn shutdown_fails_the_callers_of_that_moment_and_keeps_the_mark() {
    let (upstream, service) = Script::new();
    let clock = CoalesceLayer::new().max_queued(limit(1)).finish_abandoned(true).layer(service);
    let old = runtime();
    let _answered = call_on(&old, &clock);
    upstream.grant(100..=100);
    let [in_flight, queued] = [(); 2].map(|()| call_on(&old, &clock));
    let mut parked = Handle { clock: clock.clone(), task: task::spawn(()) };
    assert_pending!(parked.poll_ready());

    drop(old);
    for error in [in_flight, queued].map(error) {
        assert_eq!(error.kind(), ErrorKind::Runtime);
        assert!(error.to_string().ends_with("shut down"));
    }
    assert_eq!(upstream.in_flight(), None);
    assert!(parked.task.is_woken());
    assert_ready_ok!(parked.poll_ready());

    let new = runtime();
    let call = call_on(&new, &clock);
    upstream.grant(50..=50);
    new.block_on(yield_now());
    assert_eq!(error(call).kind(), ErrorKind::Regressed);
}

#[test]
fn call_in_the_context_of_a_dead_runtime_fails() {
    let clock = CoalesceLayer::new().layer(Counter::default());
    let dead = runtime().handle().clone();
    let entered = dead.enter();
    let error = tokio_test::assert_ready_err!(task::spawn(clock.fresh()).poll());
    assert_eq!(error.kind(), ErrorKind::Runtime);
    drop(entered);
    assert_eq!(fresh_on(&runtime(), &clock).unwrap(), 1);
}

#[test]
fn upstream_is_dropped_with_the_last_handle_whether_or_not_a_worker_ran() {
    let (unused, service) = Script::new();
    drop(CoalesceLayer::new().layer(service));
    assert!(unused.is_dropped());

    let (used, service) = Script::new();
    let runtime = runtime();
    let call = call_on(&runtime, &CoalesceLayer::new().layer(service));
    used.grant(1..=1);
    runtime.block_on(yield_now());
    assert!(used.is_dropped());
    assert_eq!(runtime.metrics().num_alive_tasks(), 0);
    assert_eq!(value(call), 1);
}

#[test]
fn pair_runs_on_another_executor_with_an_upstream_that_is_not_send() {
    let next = std::rc::Rc::new(std::cell::Cell::new(1_u64));
    let (clock, worker) = CoalesceLayer::new().pair(service_fn(move |count: Count| {
        let next = next.clone();
        async move { Range::starting_at(next.replace(next.get() + u64::from(count)), count) }
    }));
    let mut pool = LocalPool::new();
    let worker = pool.spawner().spawn_local_with_handle(worker).unwrap();
    let got = pool.run_until(futures::future::try_join_all((0..3).map(|_| clock.fresh())));
    assert_eq!(got.unwrap(), [1, 2, 3]);
    assert_eq!(clock.stats().requests, 1);
    drop(clock);
    pool.run();
    block_on(worker);
}

#[test]
fn worker_stays_with_a_call_that_waits_on_another_current_thread_runtime() {
    let (_upstream, service) = Script::new();
    let clock = CoalesceLayer::new().layer(service);
    let runtimes = [runtime(), runtime()];
    let _calls = runtimes.each_ref().map(|runtime| call_on(runtime, &clock));
    assert_eq!(runtimes.map(|runtime| runtime.metrics().num_alive_tasks()), [1, 0]);
}

#[test]
fn abandoned_request_moves_with_the_worker_between_current_thread_runtimes() {
    let (upstream, service) = Script::new();
    let clock = CoalesceLayer::new().finish_abandoned(true).layer(service);
    let (old, new) = (runtime(), runtime());
    drop(call_on(&old, &clock));
    let _call = call_on(&new, &clock);
    assert_eq!(upstream.counts(), [1]);
    upstream.grant(7..=7);
    new.block_on(yield_now());
    assert_eq!(clock.latest(), Some(7));
}
