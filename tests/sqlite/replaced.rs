//! Files that are deleted or replaced while a store has them open.

use std::fs;

use futures::{FutureExt, poll};
use tower_coalesce::store::{ErrorKind, Sqlite};

use crate::common::checks::{assert_fails, one};
use crate::support::File;

/// Its counter `commits` is at 1000.
const OTHER: &[u8] = include_bytes!("fixtures/0.1.3.db");

async fn in_use(file: File) -> (File, Sqlite) {
    let store = file.store();
    store.create().await.unwrap();
    assert_eq!(one(&store).await.unwrap(), 1);
    (file, store)
}

fn replace(file: &File) {
    fs::write(file.with_suffix(".new"), OTHER).unwrap();
    fs::rename(file.with_suffix(".new"), &file.path).unwrap();
}

#[tokio::test]
async fn deleted_file_is_not_used_and_can_be_created_again() {
    let (file, store) = in_use(File::missing()).await;
    let other = file.store();
    assert_eq!(one(&other).await.unwrap(), 2);
    fs::remove_file(&file.path).unwrap();
    assert_fails(one(&store).await, ErrorKind::NoCounter, "does not exist");

    store.create().await.unwrap();
    assert_eq!((one(&other).await.unwrap(), one(&store).await.unwrap()), (1, 2));
}

#[tokio::test]
async fn file_that_is_moved_back_continues() {
    let (file, store) = in_use(File::missing()).await;
    fs::rename(&file.path, file.with_suffix(".away")).unwrap();
    assert_fails(one(&store).await, ErrorKind::NoCounter, "does not exist");
    fs::rename(file.with_suffix(".away"), &file.path).unwrap();
    assert_eq!(one(&store).await.unwrap(), 2);
}

#[tokio::test]
async fn request_that_waits_for_the_old_file_is_served_from_the_new_one() {
    let (file, store) = in_use(File::missing()).await;
    let lock = file.lock();
    let mut waiting = one(&store).boxed();
    assert!(poll!(&mut waiting).is_pending());
    // The thread goes from this read straight back to waiting for the lock.
    store.current().await.unwrap();
    std::thread::sleep(std::time::Duration::from_millis(5));

    // Renaming the directory swaps the database and its journal in one step.
    let (old, new) = (File::missing(), File::missing());
    fs::write(&new.path, OTHER).unwrap();
    fs::rename(&file.directory, &old.directory).unwrap();
    fs::rename(&new.directory, &file.directory).unwrap();
    drop(lock);
    match waiting.await {
        Ok(value) => assert_eq!(value, 1001),
        between_renames => assert_fails(between_renames, ErrorKind::NoCounter, "does not exist"),
    }
}

#[tokio::test]
async fn new_file_is_used_at_once() {
    for file in [File::created().await, File::of_application("wal").await] {
        let (file, store) = in_use(file).await;
        replace(&file);
        assert_eq!(one(&store).await.unwrap(), 1001);
    }
}
