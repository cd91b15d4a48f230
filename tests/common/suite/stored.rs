//! Scenarios for stores whose counters a test can read and write directly.

use tower::ServiceExt;
use tower_coalesce::Count;
use tower_coalesce::store::{Any, ErrorKind};

use super::super::checks::{ODD_NAMES, assert_fails, fails_at_once, one};

/// Access to a store's counters that does not go through its requests.
pub trait Stored {
    /// A part of the error when a counter would pass `i64::MAX`.
    const OVERFLOW: &str;

    async fn get(&self, name: &str) -> i64;

    /// Sets these counters, and makes those that are missing.
    async fn set(&self, counters: &[(&str, i64)]);
}

/// Takes a value under each of `ODD_NAMES`, finds it stored under that exact name, and returns it.
pub async fn names_stay_text(store: &Any, stored: &impl Stored) -> Vec<u64> {
    let mut values = Vec::new();
    for name in ODD_NAMES {
        let store = store.sequence(name).unwrap();
        store.create().await.unwrap();
        let value = one(&store).await.unwrap();
        assert_eq!(u64::try_from(stored.get(name).await), Ok(value), "{name}");
        values.push(value);
    }
    values
}

pub async fn continues_from_its_number_and_never_wraps(store: &Any, stored: &impl Stored) {
    let store = store.sequence("edges").unwrap();
    let set = async |last| stored.set(&[("edges", last)]).await;

    // The next number does not fit in a float.
    set(1 << 53).await;
    assert_eq!(one(&store).await.unwrap(), (1 << 53) + 1);
    let narrow = store.clone().values::<u32>().oneshot(Count::ONE).await;
    assert_fails(narrow, ErrorKind::BadCounter, "out of range for u32");

    set(-500).await;
    let negative = "granted -499 to -499, which is out of range for Timestamp";
    assert_eq!(fails_at_once(&store, negative).await.kind(), ErrorKind::BadCounter);
    let range = store.clone().values::<i64>().oneshot(Count::new(3).unwrap()).await.unwrap();
    assert_eq!((range.first(), range.last()), (-498, -496));
    let across_zero = store.clone().oneshot(Count::new(1000).unwrap()).await;
    assert_fails(across_zero, ErrorKind::BadCounter, "out of range for Timestamp");

    set(i64::MAX - 1).await;
    assert_eq!(one(&store).await.unwrap(), i64::MAX as u64);
    assert_overflows(&store, stored).await;
}

pub(super) async fn assert_overflows<S: Stored>(store: &Any, _: &S) {
    assert_eq!(fails_at_once(store, S::OVERFLOW).await.kind(), ErrorKind::BadCounter);
}
