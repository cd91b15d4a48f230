//! Races around a worker that has answered more callers than it may wake in one poll.

use std::sync::mpsc;

use tokio_test::task::{self, Spawn};
use tower_layer::Layer as _;

use super::*;
use crate::worker::runtime::Id::{self, CurrentThread, MultiThread};
use crate::worker::runtime::{Task, enter};

type Call = Spawn<ResponseFuture<u64>>;

/// Enters a runtime that hands its tasks to the model.
fn enter_manual(runtime: Id) -> mpsc::Receiver<Task> {
    let (spawned, tasks) = mpsc::channel();
    enter(runtime, move |task| spawned.send(task).unwrap());
    tasks
}

/// Answers three calls on a multi-thread runtime, and stops when only the first has been woken.
fn partly_woken(clock: &mut Coalesce<u64>) -> (Task, [Call; 3]) {
    let tasks = enter_manual(MultiThread(0));
    let mut calls = [(); 3].map(|()| task::spawn(clock.call(())));
    assert!(calls.iter_mut().all(|call| call.poll().is_pending()));
    let mut task = tasks.try_recv().unwrap();
    assert!(poll_once(&mut task).is_pending());
    assert_eq!(calls.each_ref().map(Spawn::is_woken), [true, false, false]);
    (task, calls)
}

fn assert_woken_with_a_value(mut call: Call) {
    assert!(call.is_woken() && matches!(call.poll(), Poll::Ready(Ok(_))));
}

#[test]
fn shutdown_wakes_the_answered_callers_while_a_superseded_task_holds_the_worker() {
    model_with_preemptions(4, |layer| {
        let mut clock = layer.layer(Oracle::new().1);
        let old = enter_manual(CurrentThread(0));
        drop(clock.call(()));
        let (task, calls) = partly_woken(&mut clock);
        let mut old = old.try_recv().unwrap();
        let superseded = thread::spawn(move || assert!(poll_once(&mut old).is_ready()));
        drop(task);
        calls.into_iter().for_each(assert_woken_with_a_value);
        superseded.join().unwrap();
    });
}

#[test]
fn call_racing_the_wake_ups_of_an_earlier_batch_is_woken() {
    model(|layer| {
        let mut clock = layer.regroup(false).layer(Oracle::new().1);
        let (task, calls) = partly_woken(&mut clock);
        let worker = thread::spawn(|| block_on(task));
        assert_eq!(fresh(&clock), 4);
        drop(clock);
        worker.join().unwrap();
        calls.into_iter().for_each(assert_woken_with_a_value);
    });
}

#[test]
fn callers_that_finish_or_cancel_during_the_wake_ups_strand_nobody() {
    model(|layer| {
        let mut clock = layer.regroup(false).layer(Oracle::new().1);
        let (task, [first, cancelled, last]) = partly_woken(&mut clock);
        let mut task = task::spawn(task);
        let other = thread::spawn(|| {
            drop(cancelled);
            block_on(first.into_inner()).unwrap()
        });
        assert!(task.poll().is_pending());
        while task.is_woken() {
            assert!(task.poll().is_pending());
        }
        assert_woken_with_a_value(last);
        assert_eq!(other.join().unwrap(), 1);
    });
}
