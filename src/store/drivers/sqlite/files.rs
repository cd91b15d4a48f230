//! Tells whether the files at a path are still those that a connection has open.
//!
//! This module must never open a database's files. On Unix, closing any descriptor of a file
//! releases all the locks that the process holds on it, including SQLite's.

use std::fs;
use std::path::{Path, PathBuf};

/// A database file and its write-ahead log, as they were at one moment.
pub(super) struct Files {
    database: Entry,
    /// The `-wal` and `-shm` files. They are missing in other journal modes.
    log: [Entry; 2],
}

impl Files {
    pub(super) fn at(path: &Path) -> Self {
        let log = ["-wal", "-shm"].map(|suffix| Entry::at(sibling(path, suffix)));
        Self { database: Entry::at(path.to_owned()), log }
    }

    /// Also false once a log has appeared, because somebody changed the journal mode.
    pub(super) fn are_in_place(&self) -> bool {
        self.entries().all(Entry::is_in_place)
    }

    pub(super) fn any_was_removed(&self) -> bool {
        self.entries().any(|entry| entry.id.is_some() && !entry.is_in_place())
    }

    pub(super) fn has_partial_log(&self) -> bool {
        let [wal, shm] = &self.log;
        wal.id.is_some() && shm.id.is_none()
    }

    pub(super) fn has_same_database(&self, other: &Self) -> bool {
        self.database.id == other.database.id
    }

    pub(super) fn shares_log_with(&self, other: &Self) -> bool {
        self.log.iter().zip(&other.log).any(|(a, b)| a.id.is_some() && a.id == b.id)
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.log.iter().chain([&self.database])
    }
}

/// Appends `suffix` to the path. Like SQLite, it first follows symbolic links.
pub(super) fn sibling(path: &Path, suffix: &str) -> PathBuf {
    let mut path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned()).into_os_string();
    path.push(suffix);
    path.into()
}

struct Entry {
    path: PathBuf,
    id: Option<FileId>,
}

impl Entry {
    fn at(path: PathBuf) -> Self {
        Self { id: file_id(&path), path }
    }

    fn is_in_place(&self) -> bool {
        file_id(&self.path) == self.id
    }
}

/// The device and the inode. No other file can get them while a connection has the file open.
type FileId = (u64, u64);

#[cfg(unix)]
fn file_id(path: &Path) -> Option<FileId> {
    use std::os::unix::fs::MetadataExt;
    fs::metadata(path).ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

/// Windows does not let anybody delete or replace a file that SQLite has open.
#[cfg(not(unix))]
fn file_id(path: &Path) -> Option<FileId> {
    path.exists().then_some((0, 0))
}
