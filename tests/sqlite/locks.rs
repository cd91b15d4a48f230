//! A file that another connection has locked.

use std::cell::Cell;
use std::fs;
use std::time::Duration;

use futures::future::try_join_all;
use futures::{FutureExt, poll};
use tokio::time::sleep;
use tower_coalesce::store::ErrorKind;

use crate::common::PATIENCE;
use crate::common::checks::{assert_fails, one};
use crate::support::{File, without_retries};

#[tokio::test]
async fn locked_file_is_named_as_the_cause_and_can_still_be_read() {
    let file = File::created().await;
    let (store, lock) = (file.store(), file.lock());
    let impatient = without_retries(store.clone());
    let (value, check) = futures::join!(one(&impatient), impatient.check());
    assert_fails(value, ErrorKind::Unavailable, "locked by another connection");
    assert_fails(check, ErrorKind::Unavailable, "locked by another connection");

    let mut waiting = one(&store).boxed();
    assert!(poll!(&mut waiting).is_pending());
    assert_eq!(store.current().await.unwrap().get(), 0);
    drop(lock);
    assert_eq!(waiting.await.unwrap(), 1);
}

#[tokio::test]
async fn thousand_tenants_outlast_a_lock_that_ends_within_retry_for() {
    for file in [File::missing(), File::foreign("CREATE TABLE orders (id)")] {
        let store = file.store();
        let tenants: Vec<_> = (0..1000).map(|n| store.sequence(&n.to_string()).unwrap()).collect();
        try_join_all(tenants.iter().map(|tenant| tenant.create())).await.unwrap();

        let (timeout, lock) = (Duration::from_millis(500), file.lock());
        let is_locked = Cell::new(true);
        let calls = tenants.iter().map(async |tenant| {
            let value = one(&tenant.clone().timeout(timeout).retry_for(PATIENCE)).await;
            assert!(!is_locked.get(), "{value:?} came while the file was locked");
            value
        });
        let unlock = sleep(3 * timeout).map(|()| {
            is_locked.set(false);
            drop(lock);
        });
        let (values, ()) = futures::join!(try_join_all(calls), unlock);
        // An attempt that times out during its commit skips a value, so the values may exceed 1.
        let stored = try_join_all(tenants.iter().map(|tenant| tenant.current())).await.unwrap();
        assert_eq!(values.unwrap(), Vec::from_iter(stored.iter().map(|last| last.get())));
    }
}

#[tokio::test]
async fn cancelled_requests_are_discarded_while_the_file_is_locked() {
    let file = File::created().await;
    let (store, lock) = (file.store(), file.lock());
    for _ in 0..20_000 {
        assert!(one(&store).now_or_never().is_none());
    }
    // The queue is in order, so the thread has seen them all when it answers this.
    store.current().await.unwrap();
    drop(lock);
    // A store lets 32 cancelled attempts finish.
    let value = one(&store).await.unwrap();
    assert!(value <= 33, "{value}");
}

#[tokio::test]
async fn long_reader_delays_commits_and_grows_no_file() {
    let file = File::created().await;
    let (store, reader) = (file.store(), file.connect());
    let size = || fs::metadata(&file.path).unwrap().len();
    let before = size();
    reader.execute_batch("BEGIN").unwrap();
    reader.query_row("SELECT last FROM counters", [], |_| Ok(())).unwrap();
    assert_fails(
        one(&without_retries(store.clone())).await,
        ErrorKind::Unavailable,
        "open transaction",
    );

    drop(reader);
    for _ in 0..50 {
        one(&store).await.unwrap();
    }
    assert_eq!((size(), file.files_in_directory()), (before, 1));
}
