//! Races around a worker that the layer starts, moves and loses.

use loom::thread;
use tower_layer::Layer;

use super::runtime::{Task, enter};
use super::*;
use crate::{CoalesceLayer, ErrorKind};

fn layered() -> (Arc<Oracle>, Coalesce<u64>) {
    let (oracle, upstream) = Oracle::new();
    (oracle, CoalesceLayer::new().layer(upstream))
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
    // A third preemption takes minutes.
    model_with_preemptions(2, || {
        let (_, clock) = layered();
        let spawns = Arc::new(AtomicU64::new(0));
        let call = |clock: Coalesce<u64>, spawns: Arc<AtomicU64>| {
            enter(0, move |task| {
                assert_eq!(spawns.fetch_add(1, SeqCst), 0, "a second worker");
                drive(task);
            });
            fresh(&clock)
        };
        let args = (clock.clone(), spawns.clone());
        let other = thread::spawn(move || call(args.0, args.1));
        assert_ne!(call(clock, spawns), other.join().unwrap());
    });
}

#[test]
fn call_racing_a_shutdown_resolves_and_a_later_one_is_served() {
    model(|| {
        let (oracle, mut clock) = layered();
        enter(0, drive_once);
        drop(clock.call(()));
        enter(0, drive);
        if let Err(error) = block_on(clock.fresh()) {
            assert_eq!(error.kind(), ErrorKind::Runtime);
            fresh(&clock);
        }
        assert!(!oracle.overlapped.load(SeqCst));
    });
}

#[test]
fn superseded_task_ends_and_leaves_its_successor_working() {
    model(|| {
        let (oracle, mut clock) = layered();
        enter(0, drive);
        drop(clock.call(()));
        enter(1, drive);
        fresh(&clock);
        assert!(!oracle.overlapped.load(SeqCst));
    });
}

#[test]
fn shutdown_of_a_superseded_task_fails_no_later_call() {
    model(|| {
        let (_, mut clock) = layered();
        let old = std::rc::Rc::new(std::cell::Cell::new(None));
        let slot = old.clone();
        enter(0, move |task| slot.set(Some(task)));
        drop(clock.call(()));
        enter(1, drive);
        let call = clock.call(());
        drive_once(old.take().unwrap());
        block_on(call).unwrap();
    });
}
