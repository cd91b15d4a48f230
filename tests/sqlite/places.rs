//! One file that is moved, linked, mounted by itself, or used by several users.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};

use tower_coalesce::store::ErrorKind;

use crate::client::{Client, DIED, as_user, assert_refused, killed_at, mounting, serve_if_client};
use crate::common::Traffic;
use crate::common::checks::{assert_fails, one};
use crate::support::File;

const NOBODY: u32 = 65534;

#[tokio::test]
async fn file_that_is_moved_after_the_program_ended_continues() {
    serve_if_client().await;
    let mut file = File::created().await;
    for first in [1, 4, 7] {
        let client = Client::start(&file.path);
        for value in first..first + 3 {
            assert_eq!(client.one().await, Ok(value));
            assert_eq!(file.files_in_directory(), 1);
        }
        assert_eq!(client.ask("exit").await.unwrap_err(), DIED);
        let moved = File::missing();
        fs::rename(&file.path, &moved.path).unwrap();
        file = moved;
    }
}

#[tokio::test]
#[ignore = "needs `unshare` and a mount namespace"]
async fn recreated_container_continues() {
    serve_if_client().await;
    for (file, first) in [(File::created().await, 1), (File::of_release_0_1_3(), 1001)] {
        for value in first..first + 3 {
            let inside = File::missing();
            let container = Client::under(&mounting(&file.path, &inside.path), &inside.path);
            assert_eq!(container.ask("check").await, Ok(0));
            assert_eq!(container.one().await, Ok(value));
            container.process.kill().await;
        }
    }
}

#[tokio::test]
#[ignore = "needs `unshare` and a mount namespace"]
async fn containers_and_links_share_one_sequence_while_they_copy_their_folders() {
    serve_if_client().await;
    let (file, [a, b, link]) = (File::created().await, [(); 3].map(|()| File::missing()));
    fs::hard_link(&file.path, &link.path).unwrap();
    let clients = [
        Client::under(&mounting(&file.path, &a.path), &a.path),
        Client::under(&mounting(&file.path, &b.path), &b.path),
        Client::start(&link.path),
    ];
    for client in &clients {
        client.ask("keep copying the folder").await.unwrap();
    }
    let traffic = Traffic::start(&clients.each_ref().map(Client::coalescer));
    traffic.flows().await;
    assert_eq!(traffic.errors(), 0);
}

/// The killed process leaves its journal where the other path does not see it.
#[tokio::test]
async fn journal_of_a_killed_process_undoes_no_commit_through_another_link() {
    serve_if_client().await;
    let mut journals = 0;
    for step in 1.. {
        let (file, link) = (File::created().await, File::missing());
        fs::hard_link(&file.path, &link.path).unwrap();
        let Err(answer) = Client::under(&killed_at(step), &file.path).one().await else { break };
        assert_eq!(answer, DIED);
        journals += usize::from(file.with_suffix("-journal").exists());

        let taken = one(&link.store()).await.unwrap();
        assert_eq!(one(&file.store()).await.unwrap(), taken + 1, "step {step}");
        assert_eq!(file.files_in_directory(), 1);
    }
    assert!(journals > 0);
}

#[tokio::test]
#[ignore = "needs `unshare` and a mount namespace"]
async fn application_file_with_a_log_is_refused_when_it_is_mounted_alone() {
    serve_if_client().await;
    let (file, inside) = (File::of_application("wal").await, File::missing());
    let target = inside.with_suffix(" with\\odd name");
    let container = Client::under(&mounting(&file.path, &target), &target);
    assert_refused(container.one().await, ErrorKind::Unsafe, "mount its directory");
    assert_refused(container.ask("check").await, ErrorKind::Unsafe, "mount its directory");
    assert_eq!(container.ask("current").await, Ok(0));

    assert_eq!(file.query::<String>("PRAGMA journal_mode = DELETE"), "delete");
    assert_eq!(container.one().await, Ok(1));
}

#[tokio::test]
async fn application_file_with_a_log_is_refused_while_it_has_a_second_link() {
    let file = File::of_application("wal").await;
    let store = file.store();
    assert_eq!(one(&store).await.unwrap(), 1);
    fs::hard_link(&file.path, file.with_suffix(".link")).unwrap();
    assert_fails(one(&store).await, ErrorKind::Unsafe, "hard link");
    assert_fails(store.check().await, ErrorKind::Unsafe, "hard link");
    assert_eq!(store.current().await.unwrap().get(), 1);
    store.create_above(3.into()).await.unwrap();
    store.raise_to(4.into()).await.unwrap();
    let trusting = store.clone().assume_safe(true);
    trusting.check().await.unwrap();
    assert_eq!(one(&trusting).await.unwrap(), 5);

    fs::remove_file(file.with_suffix(".link")).unwrap();
    assert_eq!(one(&store).await.unwrap(), 6);
}

#[tokio::test]
#[ignore = "needs root and `setpriv`"]
async fn root_creates_the_file_and_gives_it_away() {
    serve_if_client().await;
    let file = File::missing();
    let root = Client::start(&file.path);
    root.ask("create").await.unwrap();
    root.process.kill().await;
    for path in [&file.path, file.directory.path()] {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
    assert_eq!(Client::under(&as_user(NOBODY), &file.path).one().await, Ok(1));
}

#[tokio::test]
#[ignore = "needs root and `setpriv`"]
async fn user_who_may_only_read_leaves_nothing_behind() {
    serve_if_client().await;
    for (file, last) in [(File::created().await, None), (File::of_release_0_1_3(), Some(1000))] {
        fs::set_permissions(&file.directory, Permissions::from_mode(0o1777)).unwrap();
        fs::set_permissions(&file.path, Permissions::from_mode(0o644)).unwrap();
        chown(&file.path, Some(NOBODY), Some(NOBODY)).unwrap();
        let [service, reader] =
            [NOBODY, NOBODY - 1].map(|id| Client::under(&as_user(id), &file.path));
        match last {
            None => assert_eq!(reader.ask("current").await, Ok(0)),
            // Reading a file that is not converted yet would make a log.
            Some(_) => assert_refused(reader.ask("current").await, ErrorKind::Denied, "read-only"),
        }
        assert_refused(reader.one().await, ErrorKind::Denied, "read-only");
        assert_eq!(file.files_in_directory(), 1);

        let next = last.unwrap_or(0) + 1;
        assert_eq!(service.one().await, Ok(next));
        assert_eq!(reader.ask("current").await, Ok(next));
    }
}
