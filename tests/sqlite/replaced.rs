//! Files that are deleted or replaced while a store has them open.

use std::fs;

use futures::{FutureExt, poll};
use tower_coalesce::store::{ErrorKind, Sqlite};

use crate::common::checks::{assert_fails, one};
use crate::support::{File, without_retries};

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

fn remove_log(file: &File) {
    for suffix in ["-wal", "-shm"] {
        fs::remove_file(file.with_suffix(suffix)).unwrap();
    }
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
async fn new_file_is_refused_until_the_old_log_is_gone() {
    let (file, store) = in_use(File::missing()).await;
    replace(&file);
    for _ in 0..2 {
        assert_fails(one(&store).await, ErrorKind::Unsafe, "remove the -wal and -shm");
    }
    remove_log(&file);
    assert_eq!(one(&store).await.unwrap(), 1001);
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

    // Renaming the directory swaps the database and its log in one step.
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
async fn new_file_is_used_at_once_if_the_old_one_had_no_log() {
    let (file, store) = in_use(File::foreign("CREATE TABLE orders (id)")).await;
    replace(&file);
    assert_eq!(one(&store).await.unwrap(), 1001);
}

#[tokio::test]
async fn commits_in_a_deleted_log_are_saved() {
    let (file, store) = in_use(File::missing()).await;
    // With a second connection open, closing the first does not save them.
    let other = file.store();
    assert_eq!(one(&other).await.unwrap(), 2);
    remove_log(&file);
    let refused = one(&without_retries(store.clone())).await;
    assert_fails(refused, ErrorKind::Unavailable, "log was deleted");
    assert_eq!((one(&other).await.unwrap(), one(&store).await.unwrap()), (3, 4));

    fs::remove_file(file.with_suffix("-wal")).unwrap();
    assert_fails(one(&store).await, ErrorKind::Unsafe, "a part of its log");
    drop((store, other));
    assert_eq!(file.query::<i64>("SELECT last FROM counters"), 4);
}
