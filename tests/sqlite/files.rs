//! Files that are missing, foreign or unusable.

use std::fs;

use futures::future::try_join_all;
use tower_coalesce::Timestamp;
use tower_coalesce::store::{ErrorKind, Sqlite};

use crate::common::checks::{assert_fails, fails_at_once, one};
use crate::support::File;

/// Asserts that every operation but `create` fails, and that `{}` alone shows the cause.
async fn assert_unusable(store: &Sqlite, kind: ErrorKind, cause: &str) {
    let error = fails_at_once(store, cause).await;
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
    assert_fails(store.check().await, kind, cause);
    assert_fails(store.current().await, kind, cause);
    assert_fails(store.raise_to(Timestamp::new(5)).await, kind, cause);
}

#[tokio::test]
async fn only_create_makes_the_file_the_table_or_a_row() {
    let file = File::missing();
    let store = file.store();
    assert_unusable(&store, ErrorKind::NoCounter, "counters.db: the file does not exist").await;
    assert_eq!(file.files_in_directory(), 0);

    file.connect().execute_batch("CREATE TABLE orders (id)").unwrap();
    assert_unusable(&store, ErrorKind::NoCounter, "no table `counters`").await;
    store.sequence("other").unwrap().create().await.unwrap();
    assert_unusable(&store, ErrorKind::NoCounter, "no counter is named \"commits\"").await;
    store.create().await.unwrap();
    assert_eq!(one(&store).await.unwrap(), 1);
}

#[tokio::test]
async fn stores_can_create_one_file_at_once() {
    for _ in 0..10 {
        let file = File::missing();
        let first_value = async |store: Sqlite| store.create().await.and(one(&store).await);
        let mut values = try_join_all((0..6).map(|_| first_value(file.store()))).await.unwrap();
        values.sort();
        assert_eq!(values, [1, 2, 3, 4, 5, 6]);
    }
}

#[tokio::test]
async fn unusable_file_is_refused_and_unharmed() {
    let foreign = File::foreign("CREATE TABLE counters (name, hits)");
    let mut damaged = include_bytes!("fixtures/0.1.3.db").to_vec();
    damaged[4096..].fill(0xff);
    for (content, kind, cause) in [
        (b"not a database\n".to_vec(), ErrorKind::Config, "not an SQLite database"),
        (fs::read(&foreign.path).unwrap(), ErrorKind::Config, "lacks the column"),
        (damaged, ErrorKind::Other, "damaged"),
    ] {
        let file = File::missing();
        fs::write(&file.path, &content).unwrap();
        assert_unusable(&file.store(), kind, cause).await;
        assert_fails(file.store().create().await, kind, cause);
        assert!(fs::read(&file.path).unwrap() == content && file.files_in_directory() == 1);
    }
}

#[tokio::test]
async fn error_quotes_sqlite_once_and_with_its_code() {
    let file = File::missing();
    fs::write(&file.path, "not a database\n").unwrap();
    let error = format!("{:#}", file.store().check().await.unwrap_err());
    assert!(error.ends_with("an SQLite database: file is not a database (code 26)"), "{error}");
}

#[tokio::test]
async fn directory_or_missing_directory_is_refused() {
    let file = File::missing();
    let store = Sqlite::new(file.directory.path(), "a").unwrap();
    assert_unusable(&store, ErrorKind::Config, "not a regular file").await;
    let store = Sqlite::new(file.path.join("counters.db"), "a").unwrap();
    assert_fails(store.create().await, ErrorKind::Config, "directory does not exist");
}

#[tokio::test]
async fn file_without_write_permission_is_refused_until_it_has_it() {
    let file = File::created().await;
    let writable = fs::metadata(&file.path).unwrap().permissions();
    let mut read_only = writable.clone();
    read_only.set_readonly(true);
    fs::set_permissions(&file.path, read_only).unwrap();

    let store = file.store();
    assert_unusable(&store, ErrorKind::Denied, "read-only").await;
    assert_eq!(file.files_in_directory(), 1);
    fs::set_permissions(&file.path, writable).unwrap();
    assert_eq!(one(&store).await.unwrap(), 1);
}
