//! The store's own descriptor of the file, and the lock with which stores take turns.
//!
//! On Unix, closing any descriptor of a file releases all the POSIX locks that the process holds on
//! that file, and SQLite's locks are POSIX locks. That has two consequences:
//!
//! - SQLite's locks vanish when the program copies its data folder. Each transaction therefore also
//!   holds an `flock`, which belongs to one descriptor. The kernel also queues its waiters.
//! - Closing this descriptor could unlock the application's own connections. It is therefore closed
//!   only at a moment when they hold no lock.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fs4::{FileExt, TryLockError};

use super::connection;
use super::files::{self, Inode, Mount};

/// Linux locks the file itself, which works across containers that mount only the file. On the
/// other Unix systems, an `flock` on the file would conflict with SQLite's own locks.
const LOCKS_DIRECTORY: bool = cfg!(all(unix, not(any(target_os = "linux", target_os = "android"))));
/// On Windows, SQLite's locks belong to one handle, so they need no help.
const NEEDS_LOCK: bool = cfg!(unix);

/// Handles that no store uses, and that could not be closed yet. The next store on the same file
/// reuses one, and any store that opens or closes a file tries to close the others.
static PARKED: Mutex<Vec<Arc<Handle>>> = Mutex::new(Vec::new());
/// Closing the handle of a file that has a log opens that log for a moment, so it is put off until
/// this many handles are parked.
const MAX_PARKED: usize = 16;

pub(super) struct Handle {
    file: File,
    directory: Option<File>,
    /// The path without symbolic links, beside which SQLite keeps its other files.
    real_path: PathBuf,
    id: (u64, u64),
    pub(super) mount: Mount,
}

/// The fields of the database header that the store needs before SQLite reads the file.
pub(super) struct Header {
    pub(super) has_log: bool,
    /// Every commit with a rollback journal adds one to it.
    pub(super) change_counter: u32,
}

/// Holds the lock until it is dropped.
pub(super) struct Lock(Arc<Handle>);

impl Handle {
    /// Opens the file. The result must be given to [`release`](Self::release), and not dropped.
    pub(super) fn open(path: &Path) -> io::Result<Arc<Self>> {
        let real_path = fs::canonicalize(path)?;
        let mut others = mem::take(&mut *parked());
        let same = others.iter().position(|it| it.real_path == real_path && it.is_at(path));
        let reused = same.map(|index| others.swap_remove(index));
        let may_open_log = others.len() >= MAX_PARKED;
        others.into_iter().for_each(|other| other.close_or_park(may_open_log));
        if let Some(handle) = reused {
            return Ok(handle);
        }
        let directory = real_path.parent().filter(|_| LOCKS_DIRECTORY);
        let directory = directory.map(File::open).transpose()?;
        let file = File::open(&real_path)?;
        let id = Inode::from(file.metadata()?).id;
        let mount = Mount::of(&real_path);
        Ok(Arc::new(Self { file, directory, real_path, id, mount }))
    }

    /// Closes the file, now or later.
    pub(super) fn release(self: Arc<Self>) {
        // Stores that end together would otherwise find each other's locks, and all stay parked.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _alone = ONE_AT_A_TIME.lock();
        let mut handles = mem::take(&mut *parked());
        handles.push(self);
        // The process may be about to exit, and would then leave a log that was opened here.
        handles.into_iter().for_each(|handle| handle.close_or_park(false));
    }

    fn close_or_park(self: Arc<Self>, may_open_log: bool) {
        if !NEEDS_LOCK || self.links() == 0 {
            return;
        }
        let is_at_rest = || {
            self.is_at(&self.real_path)
                && ["-journal", "-wal"].iter().all(|suffix| !self.sibling(suffix).exists())
                && (may_open_log || self.header().is_ok_and(|it| !it.is_some_and(|it| it.has_log)))
        };
        let lock = self.try_lock().ok().flatten().filter(|_| is_at_rest());
        match lock.and_then(|_lock| connection::open_alone(&self.real_path).ok()) {
            // The connection must outlive the descriptor.
            Some(_alone) => drop(self),
            None => parked().push(self),
        }
    }

    /// Returns whether `path` still leads to this file.
    pub(super) fn is_at(&self, path: &Path) -> bool {
        let is_this = |path| fs::metadata(path).is_ok_and(|it| Inode::from(it).id == self.id);
        is_this(path) && is_this(&self.real_path)
    }

    pub(super) fn links(&self) -> u64 {
        self.file.metadata().map_or(1, |file| Inode::from(file).links)
    }

    pub(super) fn sibling(&self, suffix: &str) -> PathBuf {
        files::sibling(&self.real_path, suffix)
    }

    /// Returns `None` if the file is empty, or is not a database.
    pub(super) fn header(&self) -> io::Result<Option<Header>> {
        let mut bytes = Vec::new();
        (&self.file).rewind()?;
        (&self.file).take(Header::LENGTH as u64).read_to_end(&mut bytes)?;
        Ok(Header::parse(&bytes))
    }

    /// Returns `None` if another store holds the lock.
    pub(super) fn try_lock(self: &Arc<Self>) -> io::Result<Option<Lock>> {
        match self.lock_target().map_or(Ok(()), FileExt::try_lock) {
            Ok(()) => Ok(Some(Lock(self.clone()))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Waits for the lock, for as long as that takes.
    pub(super) fn lock(self: &Arc<Self>) -> io::Result<Lock> {
        loop {
            match self.lock_target().map_or(Ok(()), FileExt::lock) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result.map(|()| Lock(self.clone())),
            }
        }
    }

    fn lock_target(&self) -> Option<&File> {
        NEEDS_LOCK.then(|| self.directory.as_ref().unwrap_or(&self.file))
    }
}

impl Header {
    pub(super) const LENGTH: usize = 28;

    /// See <https://www.sqlite.org/fileformat2.html#the_database_header>.
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let change_counter = u32::from_be_bytes(bytes.get(24..Self::LENGTH)?.try_into().ok()?);
        bytes
            .starts_with(b"SQLite format 3\0")
            .then(|| Self { has_log: bytes[19] == 2, change_counter })
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        _ = self.0.lock_target().map(FileExt::unlock);
    }
}

fn parked() -> MutexGuard<'static, Vec<Arc<Handle>>> {
    PARKED.lock().unwrap_or_else(PoisonError::into_inner)
}
