//! Code that the map runs may use the map, and may panic.

use std::cell::{Cell, RefCell};
use std::future::{pending, ready};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use futures::FutureExt;
use tower::BoxError;
use tower_coalesce::{Coalesce, Sequences};

use crate::support::{OnDrop, counter, limit};

thread_local! {
    static MAP: RefCell<Option<Sequences<Key, u64>>> = const { RefCell::new(None) };
    static REENTRIES: Cell<u32> = const { Cell::new(0) };
}

/// Takes the map's lock, which deadlocks if this thread already holds it.
fn reenter() {
    if let Some(map) = MAP.with_borrow(Clone::clone) {
        drop(map.max_open(limit(1)));
        REENTRIES.set(REENTRIES.get() + 1);
    }
}

#[derive(Hash, PartialEq, Eq)]
struct Key(&'static str);

impl Clone for Key {
    fn clone(&self) -> Self {
        reenter();
        Self(self.0)
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        reenter();
    }
}

fn meet_every_way_in_and_out() {
    let map = Sequences::new(|key: Key| {
        reenter();
        let held = OnDrop(reenter);
        async move {
            reenter();
            match key.0 {
                "fails" => Err("unknown"),
                "hangs" => pending().await,
                // Its worker is dropped.
                "closed" => Ok(closed()),
                _ => Ok(counter(held)),
            }
        }
    });
    MAP.set(Some(map.clone()));
    let (hangs, get) = (Key("hangs"), |name| map.get(&Key(name)).now_or_never());

    for name in ["evicted", "forgotten"] {
        get(name).unwrap().unwrap();
    }
    map.forget(&Key("forgotten"));
    get("fails").unwrap().unwrap_err();
    get("closed").unwrap().unwrap();
    assert_eq!(map.closed().len(), 1);
    assert!(get("hangs").is_none());
    let mut joined = Box::pin(map.get(&hangs));
    assert!((&mut joined).now_or_never().is_none() && get("hangs").is_none());
    map.forget(&hangs);
    drop(joined);
    MAP.take();
}

fn closed() -> Coalesce<u64> {
    tower_coalesce::CoalesceLayer::new().pair(counter(()).ranges()).0
}

#[test]
fn open_and_the_clones_and_drops_of_keys_and_upstreams_run_outside_the_lock() {
    let (done, reentries) = mpsc::channel();
    thread::spawn(move || {
        meet_every_way_in_and_out();
        done.send(REENTRIES.get())
    });
    assert!(reentries.recv_timeout(Duration::from_secs(60)).unwrap() > 0);
}

#[test]
fn panic_while_a_key_is_evicted_fails_nobody() {
    thread_local!(static DOOMED: Cell<Option<u32>> = const { Cell::new(None) });
    #[derive(Clone, Hash, PartialEq, Eq)]
    struct Fragile(u32);
    impl Drop for Fragile {
        fn drop(&mut self) {
            if DOOMED.get() == Some(self.0) {
                DOOMED.take();
                panic!("dropped");
            }
        }
    }

    let map = Sequences::new(|_| ready(Ok::<_, BoxError>(counter(())))).max_open(limit(1));
    map.get(&Fragile(0)).now_or_never().unwrap().unwrap();
    DOOMED.set(Some(0));
    map.get(&Fragile(1)).now_or_never().unwrap().unwrap();
    assert_eq!(DOOMED.get(), None);
    assert_eq!(format!("{map:?}"), "Sequences { open: 1, max_open: 1 }");
}

#[test]
fn panic_while_an_abandoned_open_is_dropped_fails_nobody() {
    let map = Sequences::new(async |()| {
        let _held = OnDrop(|| panic!("dropped"));
        pending::<Result<Coalesce, BoxError>>().await
    });
    assert!(map.get(&()).now_or_never().is_none());
}
