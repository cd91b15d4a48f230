//! Races around a worker that the layer starts, moves and loses.

use std::sync::Mutex;

use tower_layer::Layer as _;

use super::*;
use crate::worker::runtime::Id::{self, CurrentThread, MultiThread};
use crate::worker::runtime::{Task, enter};

fn layered(layer: Layer) -> (Arc<Oracle>, Coalesce<u64>) {
    let (oracle, upstream) = Oracle::new();
    (oracle, layer.layer(upstream))
}

/// Enters a current-thread runtime that runs its task only when the model does.
fn enter_idle() -> Arc<Mutex<Option<Task>>> {
    let slot = Arc::new(Mutex::new(None));
    let spawned = slot.clone();
    enter(CurrentThread(0), move |task| *spawned.lock().unwrap() = Some(task));
    slot
}

/// Loom waits for the thread, so a task that never ends fails the model.
fn drive(task: Task) {
    thread::spawn(|| block_on(task));
}

/// A runtime that shuts down after one turn.
fn drive_once(mut task: Task) {
    thread::spawn(move || _ = poll_once(&mut task));
}

#[test]
fn racing_first_calls_start_one_worker() {
    model_with_preemptions(3, |layer| {
        let (_, mut clock) = layered(layer);
        let mut other = clock.clone();
        let caller = thread::spawn(move || (enter_idle(), other.call(())));
        let (own_task, mut own) = (enter_idle(), clock.call(()));
        let (their_task, mut theirs) = caller.join().unwrap();

        let tasks = [own_task, their_task].map(|slot| slot.lock().unwrap().take());
        let ([Some(mut task), None] | [None, Some(mut task)]) = tasks else {
            panic!("not one worker")
        };
        assert!(poll_once(&mut task).is_pending());
        let values = [&mut own, &mut theirs].map(|call| poll_once(call).map(Result::unwrap));
        assert!(matches!(values, [Poll::Ready(a), Poll::Ready(b)] if a != b));
    });
}

#[test]
fn call_racing_a_shutdown_resolves_and_a_later_one_is_served() {
    fn race(layer: Layer, runtime: Id) {
        let (oracle, mut clock) = layered(layer);
        enter(runtime, drive_once);
        drop(clock.call(()));
        enter(runtime, drive);
        if let Err(error) = block_on(clock.fresh()) {
            assert_eq!(error.kind(), ErrorKind::Runtime);
            fresh(&clock);
        }
        oracle.assert_within_limit();
    }
    model(|layer| race(layer, CurrentThread(0)));
    model(|layer| race(layer, MultiThread(0)));
}

#[test]
fn superseded_task_ends_and_leaves_its_successor_working() {
    model(|layer| {
        let (oracle, mut clock) = layered(layer);
        enter(CurrentThread(0), drive);
        drop(clock.call(()));
        enter(CurrentThread(1), drive);
        fresh(&clock);
        oracle.assert_within_limit();
    });
}

#[test]
fn shutdown_of_a_superseded_task_fails_no_later_call() {
    model(|layer| {
        let (_, mut clock) = layered(layer);
        let old = enter_idle();
        drop(clock.call(()));
        enter(CurrentThread(1), drive);
        let call = clock.call(());
        let old = old.lock().unwrap().take().unwrap();
        drive_once(old);
        block_on(call).unwrap();
    });
}

#[test]
fn multi_thread_caller_takes_over_from_a_runtime_in_its_last_turn() {
    model(|layer| {
        let (oracle, mut clock) = layered(layer);
        let idle = enter_idle();
        let earlier = clock.call(());
        let mut old = idle.lock().unwrap().take().unwrap();
        let other = oracle.clone();
        let last_turn = thread::spawn(move || {
            // Requests from this thread need its runtime, so they never finish.
            other.hangs_on.lock().unwrap().replace(thread::current().id());
            let _ = poll_once(&mut old);
            old
        });
        enter(MultiThread(0), drive);
        assert!(fresh(&clock) > block_on(earlier).unwrap());
        drop(last_turn.join().unwrap());
        oracle.assert_within_limit();
    });
}

#[test]
fn worker_ends_up_on_the_multi_thread_runtime_when_both_kinds_race_to_call() {
    model(|layer| {
        let (_, mut clock) = layered(layer);
        let mut other = clock.clone();
        let caller = thread::spawn(move || (enter_idle(), other.call(())));
        enter(MultiThread(0), drive);
        let own = clock.call(());
        let (idle, theirs) = caller.join().unwrap();
        assert_ne!(block_on(own).unwrap(), block_on(theirs).unwrap());
        let old = idle.lock().unwrap().take();
        drop(old);
    });
}

#[test]
fn idle_runtime_and_plain_thread_start_one_worker_on_the_build_runtime() {
    model_with_preemptions(3, |layer| {
        let on_build_runtime = Arc::new(Mutex::new(Vec::new()));
        let spawned = on_build_runtime.clone();
        enter(MultiThread(0), move |task| spawned.lock().unwrap().push(task));
        let (_, mut clock) = layered(layer);
        let mut other = clock.clone();
        let plain = thread::spawn(move || other.call(()));
        let idle = enter_idle();
        let calls = [clock.call(()), plain.join().unwrap()];

        let mut tasks = std::mem::take(&mut *on_build_runtime.lock().unwrap());
        assert!(tasks.len() == 1 && idle.lock().unwrap().is_none());
        assert!(poll_once(&mut tasks[0]).is_pending());
        let values = calls.map(|mut call| poll_once(&mut call).map(Result::unwrap));
        assert!(matches!(values, [Poll::Ready(a), Poll::Ready(b)] if a != b));
    });
}

#[test]
fn call_racing_the_shutdown_of_the_build_runtime_resolves_and_a_later_one_is_served() {
    model(|layer| {
        let build_runtime = enter(MultiThread(0), drive);
        let (oracle, clock) = layered(layer);
        let stopper = thread::spawn(move || build_runtime.shut_down());
        enter(CurrentThread(0), drive);
        if let Err(error) = block_on(clock.fresh()) {
            assert_eq!(error.kind(), ErrorKind::Runtime);
        }
        stopper.join().unwrap();
        fresh(&clock);
        oracle.assert_within_limit();
    });
}
