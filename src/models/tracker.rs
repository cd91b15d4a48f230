//! Races between holds and horizons, with the worker's turns taken by hand.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;

use super::*;
use crate::Tracker;

type SharedWorker = Arc<loom::sync::Mutex<Worker<Upstream>>>;

fn tracker(layer: Layer) -> (Tracker<u64>, SharedWorker) {
    let (_, clock, worker) = pair(layer.regroup(false));
    (Tracker::new(clock), Arc::new(loom::sync::Mutex::new(worker)))
}

/// Polls the worker on this thread until `call` is answered.
fn serve<T>(worker: &SharedWorker, call: impl Future<Output = Result<T, Error>>) -> T {
    let mut call = pin!(call);
    for _ in 0..8 {
        if let Poll::Ready(answer) = poll_once(&mut call) {
            return answer.unwrap();
        }
        let _ = poll_once(&mut *worker.lock().unwrap());
    }
    panic!("the call is not served");
}

#[test]
fn horizon_does_not_pass_the_first_hold() {
    model(|layer| {
        let (tracker, worker) = tracker(layer);
        let (other, other_worker) = (tracker.clone(), worker.clone());
        let holder = thread::spawn(move || serve(&other_worker, other.hold()));
        let horizons = [(); 2].map(|()| serve(&worker, tracker.horizon()));
        let held = holder.join().unwrap();
        assert!(horizons[0] <= horizons[1] && horizons[1] <= held.value());
        assert_eq!(serve(&worker, tracker.horizon()), held.value());
    });
}

#[test]
fn horizon_neither_falls_nor_passes_a_hold_that_replaces_another() {
    model(|layer| {
        let (tracker, worker) = tracker(layer);
        let old = serve(&worker, tracker.hold());
        let (other, other_worker) = (tracker.clone(), worker.clone());
        let holder = thread::spawn(move || {
            drop(old);
            serve(&other_worker, other.hold())
        });
        let horizons = [(); 2].map(|()| serve(&worker, tracker.horizon()));
        let new = holder.join().unwrap();
        assert!(1 <= horizons[0] && horizons[0] <= horizons[1] && horizons[1] <= new.value());
    });
}

#[test]
fn work_of_a_holder_is_visible_once_the_horizon_has_passed() {
    model(|layer| {
        let (tracker, worker) = tracker(layer);
        let [old, _new] = [(); 2].map(|()| serve(&worker, tracker.hold()));
        let work = Arc::new(loom::sync::atomic::AtomicBool::new(false));
        let done = work.clone();
        let holder = thread::spawn(move || {
            done.store(true, Relaxed);
            drop(old);
        });
        let has_passed = serve(&worker, tracker.horizon()) > 1;
        assert!(!has_passed || work.load(Relaxed));
        holder.join().unwrap();
    });
}
