use std::cell::Cell;
use std::future::ready;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures::FutureExt;
use tower::{BoxError, Layer, Service, service_fn};
use tower_coalesce::{CoalesceLayer, Count, ErrorKind, Range, Sequences};

use crate::support::{Tracked, counter, limit};

#[test]
fn least_recently_used_keys_go_first() {
    let (keys, mut random) = (Tracked::new(5), fastrand::Rng::with_seed(1));
    let mut by_use = Vec::new();
    for _ in 0..2_000 {
        let key = random.u32(..9);
        by_use.retain(|&other| other != key);
        if random.u8(..10) == 0 {
            keys.map.forget(&key);
        } else {
            keys.touch([key]);
            by_use.insert(0, key);
            by_use.truncate(5);
        }
        let mut expected = by_use.clone();
        expected.sort();
        assert_eq!(keys.live(), expected);
    }
}

#[test]
fn use_on_any_thread_counts_as_later_than_the_last_open() {
    let keys = Tracked::new(3);
    keys.touch([0, 1]);
    for new in 2..20 {
        // This thread makes many more uses than any other.
        keys.touch([new - 1; 50]);
        keys.touch([new]);
        assert_eq!(keys.live(), [0, new - 1, new]);
        std::thread::scope(|scope| _ = scope.spawn(|| keys.touch([0])));
    }
}

#[test]
fn key_with_a_handle_outside_stays_until_that_is_dropped() {
    let keys = Tracked::new(3);
    let held = (keys.get(0), keys.get(1).ranges());
    keys.touch(2..10);
    keys.touch([0, 1, 10]);
    assert_eq!(keys.live(), [0, 1, 10]);
    drop(held);
    keys.touch(11..14);
    assert_eq!(keys.live(), [11, 12, 13]);
}

#[tokio::test]
async fn key_with_a_call_waiting_stays() {
    let keys = Tracked::new(1);
    let call = keys.get(0).call(());
    keys.touch(1..5);
    // A new coalescer would count from 1 again.
    assert_eq!((keys.map.fresh(&0).await.unwrap(), call.await.unwrap()), (2, 1));
    keys.touch([5]);
    assert_eq!(keys.map.fresh(&0).await.unwrap(), 1);
}

#[test]
fn map_grows_while_its_keys_are_held_and_the_next_open_shrinks_it() {
    let keys = Tracked::new(2);
    let held: Vec<_> = (0..100).map(|key| keys.get(key)).collect();
    assert_eq!(format!("{:?}", keys.map), "Sequences { open: 100, max_open: 2 }");
    drop(held);
    keys.touch([100]);
    assert_eq!(keys.live(), [99, 100]);
}

#[test]
fn limit_holds_however_many_of_the_keys_within_it_are_held() {
    let keys = Tracked::new(100);
    let _held: Vec<_> = (0..99).map(|key| keys.get(key)).collect();
    for key in 99..300 {
        keys.touch([key]);
        assert_eq!(keys.live().len(), 100);
    }
}

thread_local!(static LOOKS: Cell<usize> = const { Cell::new(0) });

/// Counts how often the map looks it up.
#[derive(Clone, PartialEq, Eq)]
struct Key(usize);

impl Hash for Key {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        LOOKS.set(LOOKS.get() + 1);
        self.0.hash(hasher);
    }
}

#[test]
fn open_does_not_look_at_every_key_that_cannot_be_dropped() {
    const KEYS: usize = 2_000;

    let map = Sequences::new(|_| ready(Ok::<_, BoxError>(counter(())))).max_open(limit(10));
    let get = |key| map.get(&Key(key)).now_or_never().unwrap().unwrap();
    let _held: Vec<_> = (0..KEYS).map(get).collect();
    (KEYS..2 * KEYS).for_each(|key| drop(get(key)));
    assert!(LOOKS.get() < 2 * KEYS * 50, "{}", LOOKS.get());
}

#[test]
fn each_open_does_bounded_work_and_the_map_still_returns_to_its_limit() {
    const KEYS: usize = 10_000;
    // First most keys are surplus. Then none is, but all have been used since they were opened.
    for max_open in [100, KEYS] {
        let map = Sequences::new(|_| ready(Ok::<_, BoxError>(counter(()))));
        let map = map.max_open(limit(max_open));
        let get = |key| map.get(&Key(key)).now_or_never().unwrap().unwrap();
        let held: Vec<_> = (0..KEYS).map(get).collect();
        (0..KEYS).for_each(|key| drop(get(key)));
        drop(held);
        for key in KEYS..KEYS + 100 {
            LOOKS.set(0);
            get(key);
            assert!(LOOKS.get() < KEYS / 2, "{} lookups in one open", LOOKS.get());
        }
        assert_eq!(map.snapshot().len(), max_open);
    }
}

#[tokio::test]
async fn closed_key_stays_closed_until_it_is_forgotten() {
    let stored = Arc::new(AtomicU64::new(0));
    let shared = stored.clone();
    let map = Sequences::new(move |name: String| {
        let stored = shared.clone();
        let clock = CoalesceLayer::new().layer(service_fn(move |count: Count| {
            ready(Range::starting_at(stored.fetch_add(count.into(), Relaxed) + 1, count))
        }));
        clock.observe(if name == "rewound" { 100 } else { 0 });
        ready(Ok::<_, BoxError>(clock))
    })
    .max_open(limit(2));

    assert_eq!(map.fresh("rewound").await.unwrap_err().kind(), ErrorKind::Regressed);
    for other in ["a", "b", "c"] {
        map.fresh(other).await.unwrap();
    }
    stored.store(100, Relaxed);
    assert_eq!(map.fresh("rewound").await.unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(map.closed(), ["rewound"]);

    map.forget("rewound");
    assert!(map.closed().is_empty());
    assert_eq!(map.fresh("rewound").await.unwrap(), 101);
}
