//! A file that also holds an application's tables.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rusqlite::config::DbConfig;
use tower_coalesce::store::ErrorKind;

use crate::client::{Client, assert_refused, serve_if_client};
use crate::common::checks::one;
use crate::common::until;
use crate::support::{File, descriptors, in_own_process, store_threads};

#[tokio::test]
async fn keeps_its_journal_mode_and_version() {
    for mode in ["wal", "delete"] {
        let file = File::of_application(mode).await;
        file.connect().execute_batch("PRAGMA user_version = 7").unwrap();
        let store = file.store();
        assert_eq!(one(&store).await.unwrap(), 1);
        assert_eq!(file.files_in_directory(), 1);
        assert_eq!(file.query::<String>("PRAGMA journal_mode"), mode);
        assert_eq!(file.query::<i64>("PRAGMA user_version"), 7);
    }
}

#[tokio::test]
async fn application_can_move_into_a_file_that_a_store_is_using() {
    let file = File::created().await;
    let store = file.store();
    assert_eq!(one(&store).await.unwrap(), 1);
    file.connect().execute_batch("CREATE TABLE orders (id)").unwrap();
    assert_eq!(file.query::<String>("PRAGMA journal_mode = WAL"), "wal");
    assert_eq!(one(&store).await.unwrap(), 2);
    assert_eq!(file.query::<String>("PRAGMA journal_mode"), "wal");
}

#[tokio::test]
async fn log_that_the_application_has_open_is_not_checkpointed() {
    let file = File::of_application("wal").await;
    let application = file.connect();
    application.execute_batch("INSERT INTO orders VALUES (1)").unwrap();
    let modified = || fs::metadata(&file.path).unwrap().modified().unwrap();
    let (before, store) = (modified(), file.store());
    store.sequence("other").unwrap().create().await.unwrap();
    store.raise_to(5.into()).await.unwrap();
    assert_eq!(one(&store).await.unwrap(), 6);
    assert_eq!(modified(), before);
}

#[tokio::test]
async fn log_that_the_application_left_stays_until_it_is_large() {
    let file = File::foreign("PRAGMA page_size = 65536; CREATE TABLE orders (id)");
    file.query::<String>("PRAGMA journal_mode = WAL");
    let (store, application) = (file.store(), file.connect());
    application.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).unwrap();
    application.execute_batch("INSERT INTO orders VALUES (zeroblob(16300000))").unwrap();
    drop(application);
    let before = fs::read(&file.path).unwrap();
    store.create().await.unwrap();
    assert!(fs::read(&file.path).unwrap() == before && file.files_in_directory() == 3);

    for value in 1..=10 {
        assert_eq!(one(&store).await.unwrap(), value);
    }
    assert_eq!(file.files_in_directory(), 1);
    assert_eq!(file.query::<i64>("SELECT length(id) FROM orders"), 16_300_000);
}

#[tokio::test]
async fn counter_survives_the_deletion_of_log_files_that_are_in_use() {
    serve_if_client().await;
    for deleted in [&["-shm"][..], &["-wal", "-shm"]] {
        let file = File::of_application("wal").await;
        let application = file.connect();
        application.execute_batch("INSERT INTO orders VALUES (1)").unwrap();
        let other = Client::start(&file.path);
        assert_eq!((one(&file.store()).await.unwrap(), other.one().await), (1, Ok(2)));

        deleted.iter().for_each(|suffix| fs::remove_file(file.with_suffix(suffix)).unwrap());
        assert_refused(other.ask("one attempt").await, ErrorKind::Unavailable, "was deleted");
        // The application's connection saves the log as it closes, which needs the file to itself.
        other.process.kill().await;
        drop(application);
        assert_eq!(one(&file.store()).await.unwrap(), 3);
    }
}

fn has_posix_lock(file: &File) -> bool {
    let (process, inode) = (std::process::id(), fs::metadata(&file.path).unwrap().ino());
    let entries = fs::read_dir("/proc/self/fdinfo").unwrap().flatten();
    let text: String = entries.filter_map(|it| fs::read_to_string(it.path()).ok()).collect();
    let parts = ["POSIX".to_owned(), format!(" {process} "), format!(":{inode} ")];
    text.lines().any(|line| parts.iter().all(|part| line.contains(part)))
}

#[tokio::test]
async fn dropped_stores_neither_unlock_the_application_nor_leak_descriptors() {
    in_own_process(&[], async || {
        let ended = async || until("the threads end", async || store_threads() == 0).await;
        for mode in ["wal", "delete"] {
            let file = File::of_application(mode).await;
            ended().await;
            let application = file.connect();
            application.execute_batch("BEGIN IMMEDIATE; INSERT INTO orders VALUES (1)").unwrap();
            let mut counts = Vec::new();
            for _ in 0..3 {
                file.store().current().await.unwrap();
                ended().await;
                assert!(has_posix_lock(&file), "{mode}");
                counts.push(descriptors(&file));
            }
            assert_eq!(counts[1], counts[2]);
        }

        let mut files = Vec::new();
        for mode in ["wal"; 30].into_iter().chain(["delete"]) {
            files.push(File::of_application(mode).await);
            ended().await;
        }
        assert_eq!(descriptors(files.last().unwrap()), 0);
        assert!(files.iter().map(descriptors).sum::<usize>() <= 16);
    })
    .await;
}
