//! The oracle's state directory, which holds two files.
//!
//! - `bounds.json` is `{"version":1,"bounds":{"<namespace>":<bound>},"crc32":<n>}`. No value above a
//!   bound has been given out. The checksum is over `bounds` as compact JSON with sorted keys.
//! - `lock` is locked while an oracle runs. It is empty until `bounds.json` is first written, which
//!   distinguishes a new directory from a directory that has lost its state.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use fs4::{FileExt, TryLockError};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
const BOUNDS: &str = "bounds.json";

type Bounds = BTreeMap<String, i64>;

pub struct State {
    folder: PathBuf,
    bounds: Bounds,
    /// The system releases the lock however the process ends.
    lock: File,
    /// Whether the last `store` failed.
    is_failing: bool,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    bounds: Bounds,
    crc32: u32,
}

impl State {
    pub fn open(folder: &Path) -> Result<Self> {
        let unusable = || format!("cannot use state folder {}", folder.display());
        let lock = lock(folder).with_context(unusable)?;
        let mut state =
            Self { folder: folder.to_owned(), bounds: Bounds::new(), lock, is_failing: false };

        let path = folder.join(BOUNDS);
        let is_new = state.lock.metadata()?.len() == 0;
        match fs::read(&path) {
            Ok(bytes) => {
                state.bounds = decode(&bytes)
                    .with_context(|| format!("state file {} is damaged", path.display()))?;
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound && is_new => {
                state.write(Bounds::new()).with_context(unusable)?;
            }
            Err(error) => bail!("cannot read state file {}: {error}", path.display()),
        }
        if is_new {
            writeln!(state.lock, "{BOUNDS} belongs beside this file").with_context(unusable)?;
        }
        Ok(state)
    }

    pub fn bounds(&self) -> &Bounds {
        &self.bounds
    }

    /// Writes a new bound to disk. The bound takes effect only if the write succeeds.
    ///
    /// Of several failures in a row, only the first is printed to standard error.
    pub fn store(&mut self, namespace: &str, bound: i64) -> io::Result<()> {
        let mut bounds = self.bounds.clone();
        bounds.insert(namespace.to_owned(), bound);
        let result = self.write(bounds);
        if let (Err(error), false) = (&result, self.is_failing) {
            let path = self.folder.join(BOUNDS);
            // `eprintln!` would panic if standard error is on the same full disk.
            _ = writeln!(
                io::stderr(),
                "error: cannot write state file {}: {error}",
                path.display()
            );
        }
        self.is_failing = result.is_err();
        result
    }

    /// Replaces the file by renaming, so a crash leaves either the old one or the new.
    fn write(&mut self, bounds: Bounds) -> io::Result<()> {
        let stored = Stored { version: VERSION, crc32: checksum(&bounds)?, bounds };
        let draft = self.folder.join("bounds.tmp");
        let mut file = File::create(&draft)?;
        file.write_all(&serde_json::to_vec(&stored)?)?;
        file.sync_all()?;
        fs::rename(draft, self.folder.join(BOUNDS))?;
        #[cfg(unix)]
        File::open(&self.folder)?.sync_all()?;
        self.bounds = stored.bounds;
        Ok(())
    }
}

fn lock(folder: &Path) -> Result<File> {
    fs::create_dir_all(folder)?;
    let file =
        File::options().create(true).truncate(false).write(true).open(folder.join("lock"))?;
    match FileExt::try_lock(&file) {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => bail!("another oracle is using it"),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

fn decode(bytes: &[u8]) -> Result<Bounds> {
    let Stored { version, bounds, crc32 } = serde_json::from_slice(bytes)?;
    ensure!(version == VERSION, "format version {version} is unknown");
    ensure!(crc32 == checksum(&bounds)?, "its checksum does not match");
    Ok(bounds)
}

fn checksum(bounds: &Bounds) -> serde_json::Result<u32> {
    Ok(crc32fast::hash(&serde_json::to_vec(bounds)?))
}
