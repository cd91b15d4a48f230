//! What the file system says about a database file, without opening the file.

use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use super::errors::READ_ONLY;
use crate::store::error::ErrorKind;
use crate::store::failure::{Failure, Fault};

/// Returns whether the file exists. Fails if it can be neither used nor created.
pub(super) fn inspect(path: &Path, may_create: bool) -> Result<bool, Failure> {
    let fail = |kind, what| Failure::new(Fault::Permanent(kind), what);
    Err(match fs::metadata(path) {
        Ok(file) if !file.is_file() => fail(ErrorKind::Config, "it is not a regular file"),
        // SQLite would leave a read-only log beside it, which blocks writes later.
        Ok(file) if file.permissions().readonly() => fail(ErrorKind::Denied, READ_ONLY),
        Ok(_) => return Ok(true),
        Err(error) => match error.kind() {
            io::ErrorKind::NotFound if !may_create => fail(
                ErrorKind::NoCounter,
                "the file does not exist; check the path. If the counter ever existed, use \
                 `create_above` with a value above every value in use; `create` makes it at zero",
            ),
            io::ErrorKind::NotFound if path.parent().is_some_and(Path::is_dir) => return Ok(false),
            io::ErrorKind::NotFound => fail(ErrorKind::Config, "its directory does not exist"),
            io::ErrorKind::PermissionDenied => {
                fail(ErrorKind::Denied, "this user may not enter its directory").because(error)
            }
            _ => fail(ErrorKind::Config, "the path cannot be used").because(error),
        },
    })
}

/// Appends `suffix` to the path. Like SQLite, it first follows symbolic links.
pub(super) fn sibling(path: &Path, suffix: &str) -> PathBuf {
    let mut path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned()).into_os_string();
    path.push(suffix);
    path.into()
}

/// The mount that holds a file. Only Linux is asked.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Mount {
    /// Whether the file is mounted by itself.
    pub(super) is_file: bool,
    pub(super) is_network: bool,
}

impl Mount {
    pub(super) fn of(real_path: &Path) -> Self {
        let mounts = fs::read("/proc/self/mountinfo").unwrap_or_default();
        Self::find(real_path, &String::from_utf8_lossy(&mounts))
    }

    fn find(real_path: &Path, mounts: &str) -> Self {
        const NETWORK: [&str; 7] =
            ["ceph", "cifs", "fuse.glusterfs", "fuse.sshfs", "nfs", "nfs4", "smb3"];
        let mut path = real_path.to_string_lossy().into_owned();
        for special in ['\\', ' ', '\t', '\n'] {
            path = path.replace(special, &format!("\\{:03o}", u32::from(special)));
        }
        let parents = mounts.lines().filter_map(|line| {
            let (point, kind) =
                (line.split(' ').nth(4)?, line.split_once(" - ")?.1.split(' ').next()?);
            Path::new(&path).starts_with(point).then_some((point, kind))
        });
        // Of two mounts at one point, the later hides the earlier.
        let nearest = parents.max_by_key(|(point, _)| point.len());
        nearest.map_or_else(Self::default, |(point, kind)| Self {
            is_file: point == path,
            is_network: NETWORK.contains(&kind),
        })
    }

    pub(super) fn refusal(&self) -> Option<Failure> {
        let what = "the file is on a network file system, whose locks may not keep two machines from \
            getting the same values; use a local disk, or a store with a server; `assume_safe` skips \
            these tests";
        self.is_network.then(|| Failure::counter(ErrorKind::Unsafe, what))
    }
}

/// The facts that only Unix reports about a file.
pub(super) struct Inode {
    /// The device and the inode's number. No other file can get them while this file is open.
    pub(super) id: (u64, u64),
    pub(super) links: u64,
}

impl From<Metadata> for Inode {
    #[cfg(unix)]
    fn from(file: Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self { id: (file.dev(), file.ino()), links: file.nlink() }
    }

    /// Windows does not let anybody delete or replace a file that SQLite has open.
    #[cfg(not(unix))]
    fn from(_: Metadata) -> Self {
        Self { id: (0, 0), links: 1 }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn nearest_mount_decides() {
        let mounts = "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n\
            2 1 0:40 / /my\\040data rw shared:5 - nfs4 server:/export rw\n\
            3 2 8:1 /a.db /my\\040data/a.db rw - ext4 /dev/sda1 rw";
        for (path, is_file, is_network) in [
            ("/my data/b.db", false, true),
            ("/my data/a.db", true, false),
            ("/my database/b.db", false, false),
        ] {
            assert_eq!(
                Mount::find(Path::new(path), mounts),
                Mount { is_file, is_network },
                "{path}"
            );
        }
    }
}
