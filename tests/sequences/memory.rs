use std::future::{pending, ready};

use allocation_counter::measure;
use futures::FutureExt;
use tower::BoxError;
use tower_coalesce::{Coalesce, Sequences};

use crate::support::{counter, limit};

#[test]
fn million_keys_take_no_more_memory_than_the_first_few() {
    let peak = |keys: u32| {
        let map = Sequences::new(|_| ready(Ok::<_, BoxError>(counter(())))).max_open(limit(8));
        let get = |key| drop(map.get(&key).now_or_never().unwrap().unwrap());
        measure(|| (0..keys).for_each(get)).bytes_max
    };
    let (few, million) = (peak(8), peak(1_000_000));
    assert!(million < 2 * few, "{million} bytes, and {few} for the first few");
}

#[test]
fn opens_that_failed_or_were_abandoned_leave_nothing_behind() {
    let map = Sequences::new(async |key: u32| match key % 2 {
        0 => Err::<Coalesce, _>("unknown"),
        _ => pending().await,
    });
    let burst = measure(|| {
        let keys: Vec<u32> = (0..10_000).collect();
        let mut callers: Vec<_> = keys.iter().map(|key| Box::pin(map.get(key))).collect();
        let failed = callers.iter_mut().filter_map(|caller| caller.now_or_never());
        assert_eq!(failed.count(), 5_000);
    });
    assert!(burst.bytes_current < 4_096, "{burst:?}");
}

#[test]
fn callers_who_leave_an_open_leave_nothing_behind() {
    let map = Sequences::new(|()| pending::<Result<Coalesce, BoxError>>());
    let mut stays = Box::pin(map.get(&()));
    assert!((&mut stays).now_or_never().is_none());
    let left = measure(|| (0..1_000).for_each(|_| assert!(map.get(&()).now_or_never().is_none())));
    assert_eq!(left.bytes_current, 0);
}

#[test]
fn open_key_is_not_copied() {
    let map = Sequences::new(|_: String| ready(Ok::<_, BoxError>(counter(()))));
    let get = || drop(map.get("acme").now_or_never().unwrap().unwrap());
    get();
    assert_eq!(measure(get).count_total, 0);
}
