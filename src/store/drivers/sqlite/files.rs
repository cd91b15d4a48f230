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

/// Returns whether the file is mounted by itself. Only Linux is asked.
pub(super) fn is_mount_point(real_path: &Path) -> bool {
    let Ok(mounts) = fs::read("/proc/self/mountinfo") else { return false };
    let mut path = real_path.to_string_lossy().into_owned();
    for special in ['\\', ' ', '\t', '\n'] {
        path = path.replace(special, &format!("\\{:03o}", u32::from(special)));
    }
    String::from_utf8_lossy(&mounts).lines().any(|mount| mount.split(' ').nth(4) == Some(&path))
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
