//! Keeps an old rollback journal from undoing newer commits.
//!
//! A process that is killed in a commit leaves its journal beside the path that it used. Processes
//! that reach the file by a mount or a hard link do not see that journal, and continue. When the
//! first path is used again, SQLite would roll the file back to the moment of the kill.
//!
//! The journal holds the file's change counter from before the interrupted commit, which itself
//! added one at most. Each commit of a store adds two. So a journal that is behind by two or more
//! is older than a finished commit, and any other journal is safe to roll back.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use rusqlite::Connection;

use super::connection;
use super::handle::Header;

const MAGIC: [u8; 8] = [0xd9, 0xd5, 0x05, 0xf9, 0x20, 0xa1, 0x63, 0xd7];

/// Adds one to the change counter, ahead of a commit that adds the other.
///
/// It needs no journal, because it changes only that counter. The commit that follows flushes it.
/// The connection must not be used again if this fails.
pub(super) fn announce_commit(connection: &Connection) -> rusqlite::Result<()> {
    connection.execute_batch("PRAGMA synchronous = OFF; BEGIN EXCLUSIVE")?;
    // The application may have given the file a log just now.
    if connection::journal_mode(connection)? == "delete" {
        let version: i32 = connection.query_row("PRAGMA user_version", [], |row| row.get(0))?;
        connection::set(connection, "journal_mode", "memory")?;
        connection.pragma_update(None, "user_version", version)?;
        connection.execute_batch("COMMIT")?;
        connection::set(connection, "journal_mode", "delete")?;
    } else {
        connection.execute_batch("ROLLBACK")?;
    }
    connection::flush_commits(connection)
}

/// Removes the journal if the file, whose header was read earlier, has newer commits.
pub(super) fn remove_if_outdated(journal: &Path, file: &Header) -> io::Result<()> {
    // If the journal is missing or incomplete, SQLite knows what to do.
    let Ok(Some(saved)) = saved_header(journal) else { return Ok(()) };
    // The counter wraps around, and a power failure can leave the journal ahead of the file.
    let lead = file.change_counter.wrapping_sub(saved.change_counter) as i32;
    if lead >= 2 { fs::remove_file(journal) } else { Ok(()) }
}

/// Finds the database header among the pages that the journal would restore.
///
/// See <https://www.sqlite.org/fileformat2.html#the_rollback_journal>.
fn saved_header(journal: &Path) -> io::Result<Option<Header>> {
    let mut journal = File::open(journal)?;
    if read(&mut journal, 0)? != MAGIC {
        return Ok(None);
    }
    let mut number_at = |offset| read(&mut journal, offset).map(u32::from_be_bytes).map(u64::from);
    let (pages, sector_size, page_size) = (number_at(8)?, number_at(20)?, number_at(24)?);
    // Each page is preceded by its number, and followed by a checksum.
    for offset in (0..pages).map(|index| sector_size + index * (page_size + 8)) {
        if number_at(offset)? == 1 {
            return Ok(Header::parse(&read::<{ Header::LENGTH }>(&mut journal, offset + 4)?));
        }
    }
    Ok(None)
}

fn read<const N: usize>(file: &mut File, offset: u64) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(&mut bytes)?;
    Ok(bytes)
}
