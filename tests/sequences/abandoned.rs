//! `finish_abandoned`.

use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};
use tower::BoxError;
use tower_coalesce::Sequences;

use crate::support::{Scripted, answer, counter, marked};

fn finishing() -> Scripted {
    let script = Scripted::new();
    // The setting is shared by all clones.
    drop(script.map.clone().finish_abandoned(true));
    script
}

async fn assert_no_task_is_left() {
    yield_now().await;
    assert_eq!(Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn open_that_outlasts_each_callers_deadline_finishes_only_with_the_setting() {
    for (finish_abandoned, expected) in [(false, [None; 3]), (true, [None, Some(1), Some(2)])] {
        let map = Sequences::new(async |()| {
            sleep(Duration::from_millis(300)).await;
            Ok::<_, BoxError>(counter(()))
        });
        let map = map.finish_abandoned(finish_abandoned);
        for expected in expected {
            let value = timeout(Duration::from_millis(200), map.fresh(&())).await;
            assert_eq!(value.ok().map(Result::unwrap), expected);
        }
    }
}

#[tokio::test]
async fn key_opens_with_no_caller_left() {
    let script = finishing();
    drop(script.waiting("a"));
    let [open] = script.opens();
    open.send(Ok(marked(1))).unwrap();
    assert_no_task_is_left().await;
    assert_eq!(script.mark("a"), Some(1));
}

#[tokio::test]
async fn failure_or_panic_in_the_background_is_not_remembered() {
    for panics in [false, true] {
        let script = finishing();
        drop(script.waiting("a"));
        let [open] = script.opens();
        assert!(!open.is_closed());
        if panics {
            drop(open)
        } else {
            open.send(Err("unknown".into())).unwrap()
        }
        assert_no_task_is_left().await;

        let caller = script.waiting("a");
        let [again] = script.opens();
        again.send(Ok(marked(1))).unwrap();
        assert_eq!(answer(caller).unwrap(), Some(1));
    }
}

#[tokio::test]
async fn background_open_is_dropped_with_its_key_or_with_the_map() {
    let script = finishing();
    drop(["a", "b"].map(|key| script.waiting(key)));
    let [a, b] = script.opens();
    script.map.forget("a");
    yield_now().await;
    assert!(a.is_closed() && !b.is_closed());
    drop(script);
    assert_no_task_is_left().await;
    assert!(b.is_closed());
}

#[test]
fn callers_drive_the_open_if_there_is_no_runtime_or_it_shuts_down() {
    let script = finishing();
    let outside = script.waiting("a");
    let runtime = Builder::new_current_thread().build().unwrap();
    let entered = runtime.enter();
    let (stays, leaves) = (script.waiting("b"), script.waiting("c"));
    drop((leaves, entered));
    let [a, b, c] = script.opens();
    assert!(!c.is_closed());
    drop(runtime);
    assert!(c.is_closed());
    for (open, caller) in [(a, outside), (b, stays)] {
        open.send(Ok(marked(1))).unwrap();
        assert_eq!(answer(caller).unwrap(), Some(1));
    }
}
