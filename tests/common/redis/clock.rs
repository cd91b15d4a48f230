//! Moves a server's wall clock, through the library in `clock.c`.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use tempfile::NamedTempFile;

/// The library to preload. It is compiled once in each test process.
pub(super) static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/common/redis/clock.c");
    // The servers of another test process may be using the library, so it is replaced in one step.
    let output = NamedTempFile::new_in(folder).unwrap().into_temp_path();
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC", "-O", source, "-o"]).arg(&output);
    assert!(compile.status().expect("cannot run cc").success(), "{compile:?} failed");
    let library = folder.join("redis-clock.so");
    output.persist(&library).unwrap();
    library
});

/// Sets how far ahead the clock is for the server that runs in `folder`.
pub(super) fn set(folder: &Path, ahead: Duration) {
    // The server has mapped the file, so it must never be truncated.
    let file =
        OpenOptions::new().write(true).create(true).truncate(false).open(folder.join("clock"));
    file.unwrap().write_all(&i64::try_from(ahead.as_micros()).unwrap().to_ne_bytes()).unwrap();
}
