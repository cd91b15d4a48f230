use std::env;

use tower_coalesce::store::{Any, ErrorKind, Sqlite};

use crate::common::checks::{assert_fails, one};
use crate::support::{File, in_own_process};

#[tokio::test]
async fn urls_are_read_as_sqlx_reads_them() {
    let file = File::missing();
    let directory = file.directory.path().display();
    Sqlite::new(file.directory.path().join("a b?.db"), "a").unwrap().create().await.unwrap();
    let urls = [
        format!("sqlite:{directory}/a b%3F.db"),
        format!("sqlite://{directory}/a%20b%3f.db"),
        format!(" SQLite://{directory}/a%20b%3F.db?mode=rwc&cache=shared\n"),
    ];
    for (url, value) in urls.iter().zip(1..) {
        assert_eq!(one(&Any::new(url, "a").unwrap()).await.unwrap(), value);
    }
}

#[test]
fn bad_urls_paths_and_names_are_refused() {
    for (url, cause) in [
        ("sqlite::memory:", "`memory:`"),
        ("sqlite://:memory:", "`memory:`"),
        ("sqlite:file::memory:", "`memory:`"),
        ("sqlite:a?mode=memory", "`memory:`"),
        ("sqlite://", "the path is empty"),
        ("sqlite:a?mode=ro", "`mode` must be rw"),
        ("sqlite:a?password=hunter2", "`password` is unknown"),
        ("sqlite://app:hunter2@host/a", "no login"),
        ("sqlite:a%00", "NUL"),
    ] {
        assert_fails(Any::new(url, "a"), ErrorKind::Config, cause);
    }
    for path in ["sqlite:a", "file:a?mode=memory", "postgres://app:hunter2@host/a"] {
        assert_fails(Sqlite::new(path, "a"), ErrorKind::Config, "plain path");
    }
    assert_fails(Sqlite::new("a", "a\0"), ErrorKind::Config, "bad counter name");
}

#[cfg(unix)]
#[tokio::test]
async fn relative_path_does_not_follow_the_current_directory() {
    in_own_process(&[], async || {
        let file = File::created().await;
        env::set_current_dir(&file.directory).unwrap();
        let store = Any::new("sqlite://counters.db", "commits").unwrap();
        env::set_current_dir("/").unwrap();
        assert_eq!(one(&store).await.unwrap(), 1);
    })
    .await;
}
