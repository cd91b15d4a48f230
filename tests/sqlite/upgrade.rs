//! Files that release 0.1.3 wrote, which have a write-ahead log.

use std::fs;

use tower_coalesce::store::ErrorKind;

#[cfg(target_os = "linux")]
use crate::client::{Client, DIED, killed_at, serve_if_client};
use crate::common::checks::{assert_fails, one};
use crate::support::File;

const LOG: &[u8] = include_bytes!("fixtures/0.1.3-with-log.db-wal");

/// As a program left it when it ended. The file itself is at 1000, and its log is at 1003.
fn with_log() -> File {
    let file = File::missing();
    fs::write(&file.path, include_bytes!("fixtures/0.1.3-with-log.db")).unwrap();
    fs::write(file.with_suffix("-wal"), LOG).unwrap();
    fs::write(file.with_suffix("-shm"), include_bytes!("fixtures/0.1.3-with-log.db-shm")).unwrap();
    file
}

#[track_caller]
fn assert_converted(file: &File, last: i64) {
    assert_eq!(file.files_in_directory(), 1);
    assert_eq!(file.query::<String>("PRAGMA journal_mode"), "delete");
    assert_eq!(file.query::<String>("PRAGMA integrity_check"), "ok");
    assert_eq!(file.query::<i64>("SELECT last FROM counters WHERE name = 'commits'"), last);
}

#[tokio::test]
async fn closed_file_opens_whole() {
    let file = File::of_release_0_1_3();
    let store = file.store();
    store.check().await.unwrap();
    assert_converted(&file, 1000);
    assert_eq!(one(&store).await.unwrap(), 1001);
    assert_eq!(one(&store.sequence("заказы").unwrap()).await.unwrap(), (1 << 53) + 2);
}

#[tokio::test]
async fn commits_that_are_only_in_the_log_are_kept() {
    let alone = with_log();
    fs::remove_file(alone.with_suffix("-wal")).unwrap();
    assert_eq!(alone.query::<i64>("SELECT last FROM counters"), 1000);

    for has_index in [true, false] {
        let file = with_log();
        if !has_index {
            fs::remove_file(file.with_suffix("-shm")).unwrap();
        }
        let store = file.store();
        assert_eq!(one(&store).await.unwrap(), 1004);
        assert_converted(&file, 1004);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn kill_at_any_step_of_the_conversion_loses_nothing() {
    serve_if_client().await;
    let mut left_a_journal = false;
    for step in 1.. {
        let file = with_log();
        match Client::under(&killed_at(step), &file.path).ask("current").await {
            Err(answer) => assert_eq!(answer, DIED),
            Ok(last) => {
                assert_eq!(last, 1003);
                break;
            }
        }
        left_a_journal |= file.with_suffix("-journal").exists();
        assert_eq!(one(&file.store()).await.unwrap(), 1004, "step {step}");
        assert_converted(&file, 1004);
    }
    assert!(left_a_journal, "no kill reached the end of the conversion");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn file_is_shared_with_an_old_process_and_converted_after_it() {
    serve_if_client().await;
    let file = with_log();
    let (old, new) = (file.connect(), Client::start(&file.path));
    let advance = "UPDATE counters SET last = last + 1 RETURNING last";
    for value in [1004_u32, 1006, 1008] {
        assert_eq!(old.query_row(advance, [], |row| row.get(0)), Ok(value));
        assert_eq!(new.one().await, Ok(u64::from(value) + 1));
    }
    drop(old);
    assert_eq!(new.one().await, Ok(1010));
    assert_converted(&file, 1010);
}

#[tokio::test]
async fn old_log_is_not_applied_to_a_converted_file() {
    let file = with_log();
    let store = file.store();
    assert_eq!(one(&store).await.unwrap(), 1004);
    fs::write(file.with_suffix("-wal"), LOG).unwrap();
    for store in [&store, &file.store()] {
        assert_fails(one(store).await, ErrorKind::Unsafe, "remove the -wal");
    }
    fs::remove_file(file.with_suffix("-wal")).unwrap();
    assert_eq!(one(&store).await.unwrap(), 1005);
}
