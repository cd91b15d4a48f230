use std::future::{poll_fn, ready};
use std::io;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use futures::FutureExt;
use tokio_test::task;
use tower::BoxError;
use tower_coalesce::{Coalesce, ErrorKind, Sequences};

use crate::support::{Get, Scripted, answer, marked};

#[test]
fn concurrent_callers_share_one_open_and_other_keys_do_not_wait_for_it() {
    let script = Scripted::new();
    let [first, other, second] = ["a", "b", "a"].map(|key| script.waiting(key));
    let [a, b] = script.opens();
    b.send(Ok(marked(2))).unwrap();
    assert_eq!(answer(other).unwrap(), Some(2));
    assert!(!first.is_woken());

    a.send(Ok(marked(1))).unwrap();
    assert_eq!([first, second].map(|get| answer(get).unwrap()), [Some(1); 2]);
    assert_eq!([script.mark("a"), script.mark("b")], [Some(1), Some(2)]);
    let [] = script.opens();
}

#[test]
fn open_outlasts_callers_who_leave_or_are_never_polled_again() {
    let script = Scripted::new();
    let [starter, _stuck, waiter, _stuck_too] = ["a"; 4].map(|key| script.waiting(key));
    drop(starter);
    let [open] = script.opens();
    open.send(Ok(marked(1))).unwrap();
    assert_eq!(answer(waiter).unwrap(), Some(1));
}

/// The second caller is polled from within the first one's poll, as another thread might be.
#[test]
fn wake_up_during_one_callers_poll_reaches_the_others() {
    let second = Arc::new(Mutex::new(None::<Get>));
    let shared = second.clone();
    let map = Sequences::new(move |()| {
        let mut second = Some(shared.clone());
        poll_fn(move |cx| {
            let Some(second) = second.take() else {
                return Poll::Ready(Ok::<_, BoxError>(marked(1)));
            };
            cx.waker().wake_by_ref();
            assert!(second.lock().unwrap().as_mut().unwrap().poll().is_pending());
            Poll::Pending
        })
    });
    let clone = map.clone();
    *second.lock().unwrap() = Some(task::spawn(async move { clone.get(&()).await }.boxed()));

    assert!(map.get(&()).now_or_never().is_none());
    assert_eq!(answer(second.lock().unwrap().take().unwrap()).unwrap(), Some(1));
}

#[test]
fn open_that_everybody_left_is_dropped_and_the_next_caller_begins_another() {
    let script = Scripted::new();
    drop(["a"; 2].map(|key| script.waiting(key)));
    let [abandoned] = script.opens();
    assert!(abandoned.is_closed());

    let caller = script.waiting("a");
    let [open] = script.opens();
    open.send(Ok(marked(2))).unwrap();
    assert_eq!(answer(caller).unwrap(), Some(2));
}

#[test]
fn failure_or_panic_reaches_only_those_who_waited_for_it() {
    for kind in [ErrorKind::Upstream, ErrorKind::Panicked] {
        let script = Scripted::new();
        let [first, slow, other] = ["a", "a", "b"].map(|key| script.waiting(key));
        let [a, b] = script.opens();
        match kind {
            ErrorKind::Upstream => a.send(Err(io::Error::other("no answer").into())).unwrap(),
            _ => drop(a),
        }
        let error = answer(first).unwrap_err();
        assert_eq!(error.kind(), kind);
        assert!(format!("{error:#}").contains("no answer"), "{error:#}");
        assert_eq!(error.find::<io::Error>().is_some(), kind == ErrorKind::Upstream);

        // One caller has yet to collect the failure.
        let later = script.waiting("a");
        assert_eq!(answer(slow).unwrap_err().kind(), kind);
        let [again] = script.opens();
        for (open, caller) in [(again, later), (b, other)] {
            open.send(Ok(marked(1))).unwrap();
            assert_eq!(answer(caller).unwrap(), Some(1));
        }
    }
}

#[test]
fn panic_in_open_itself_is_not_remembered() {
    let runs = AtomicU32::new(0);
    let map = Sequences::new(move |()| {
        assert!(runs.fetch_add(1, Relaxed) > 0, "first run");
        ready(Ok::<_, BoxError>(marked(1)))
    });
    let get = || map.get(&()).now_or_never().unwrap();
    assert_eq!(get().unwrap_err().kind(), ErrorKind::Panicked);
    assert_eq!(get().unwrap().latest(), Some(1));
}

#[tokio::test]
async fn caller_who_retries_an_open_that_fails_at_once_lets_other_tasks_run() {
    let map = Sequences::new(|()| ready(Err::<Coalesce, _>("unknown")));
    let other = tokio::spawn(async {});
    for _ in 0..1_000 {
        map.fresh(&()).await.unwrap_err();
    }
    assert!(other.is_finished());
}

#[test]
fn open_that_is_forgotten_serves_its_callers_and_leaves_the_next_one_alone() {
    for old_ends_first in [true, false] {
        let script = Scripted::new();
        let old = script.waiting("a");
        script.map.forget("a");
        let new = script.waiting("a");
        let [old_open, new_open] = script.opens();

        let mut runs = [(old_open, old, 1), (new_open, new, 2)];
        runs.rotate_left(usize::from(!old_ends_first));
        for (open, caller, mark) in runs {
            open.send(Ok(marked(mark))).unwrap();
            assert_eq!(answer(caller).unwrap(), Some(mark));
        }
        assert_eq!(script.mark("a"), Some(2));
    }
}
