//! Real full and read-only file systems, which also stop root. Each test mounts a small `tmpfs` in
//! a mount namespace of its own, and fails if the machine does not allow that.

use std::{fs, io};

use tokio::process::Command;
use tower_coalesce::store::ErrorKind;

use crate::common::checks::{assert_fails, one};
use crate::common::{prints, until};
use crate::support::{File, descriptors, in_own_process, without_retries};

async fn on_small_disk(test: impl AsyncFnOnce(&File)) {
    in_own_process(&["unshare", "--map-root-user", "--mount"], async || {
        let file = File::missing();
        mount(&file, "size=256k").await;
        test(&file).await;
        prints(Command::new("umount").arg("--lazy").arg(file.directory.path())).await;
    })
    .await;
}

async fn mount(file: &File, options: &str) {
    let mut mount = Command::new("mount");
    prints(mount.args(["-t", "tmpfs", "-o", options, "tmpfs"]).arg(file.directory.path())).await;
}

#[tokio::test]
#[ignore = "needs `unshare` and a mount namespace"]
async fn full_disk_grants_nothing_until_it_has_space() {
    on_small_disk(async |file| {
        let store = without_retries(file.store());
        store.create().await.unwrap();
        assert_eq!(one(&store).await.unwrap(), 1);

        let filler = file.with_suffix(".filler");
        let full = fs::write(&filler, vec![1; 1 << 20]).unwrap_err();
        assert_eq!(full.kind(), io::ErrorKind::StorageFull);
        assert_fails(store.check().await, ErrorKind::Unavailable, "the disk is full");
        assert_fails(one(&store).await, ErrorKind::Unavailable, "the disk is full");
        assert_eq!(store.current().await.unwrap().get(), 1);

        fs::remove_file(filler).unwrap();
        assert_eq!(file.files_in_directory(), 1);
        assert_eq!(one(&store).await.unwrap(), 2);
        assert_eq!(file.query::<String>("PRAGMA integrity_check"), "ok");
    })
    .await;
}

#[tokio::test]
#[ignore = "needs `unshare` and a mount namespace"]
async fn read_only_disk_is_refused_until_it_is_writable() {
    on_small_disk(async |file| {
        for journal_mode in ["wal", "delete"] {
            fs::write(&file.path, include_bytes!("fixtures/0.1.3.db")).unwrap();
            file.query::<String>(&format!("PRAGMA journal_mode = {journal_mode}"));
            mount(file, "remount,ro").await;
            let store = file.store();
            assert_fails(one(&store).await, ErrorKind::Denied, "read-only");
            assert_fails(store.check().await, ErrorKind::Denied, "read-only");

            mount(file, "remount,rw").await;
            assert_eq!(one(&store).await.unwrap(), 1001);
            drop(store);
            until("the file is closed", async || descriptors(file) == 0).await;
        }
    })
    .await;
}
