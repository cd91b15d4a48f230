use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, thread};

use rusqlite::Connection;
use rusqlite::types::FromSql;
use tempfile::{TempDir, tempdir};
use tokio::process::Command;
use tower_coalesce::store::Sqlite;

use crate::common::{PATIENCE, run};

/// The path of a database, in a temporary directory.
pub struct File {
    pub path: PathBuf,
    pub directory: TempDir,
}

impl File {
    pub fn missing() -> Self {
        let directory = tempdir().unwrap();
        Self { path: directory.path().join("counters.db"), directory }
    }

    /// A database that the store has made, with the counter `commits`.
    pub async fn created() -> Self {
        let file = Self::missing();
        file.store().create().await.unwrap();
        file
    }

    /// A database that an application has made, with a rollback journal.
    pub fn foreign(sql: &str) -> Self {
        let file = Self::missing();
        file.connect().execute_batch(sql).unwrap();
        file
    }

    /// An application's database in this journal mode, with the counter `commits`.
    pub async fn of_application(journal_mode: &str) -> Self {
        let file = Self::foreign("CREATE TABLE orders (id)");
        file.query::<String>(&format!("PRAGMA journal_mode = {journal_mode}"));
        file.store().create().await.unwrap();
        file
    }

    /// A database that release 0.1.3 has closed. Its counter `commits` is at 1000.
    pub fn of_release_0_1_3() -> Self {
        let file = Self::missing();
        fs::write(&file.path, include_bytes!("fixtures/0.1.3.db")).unwrap();
        file
    }

    /// A store with a connection of its own. A slow machine does not make it time out.
    pub fn store(&self) -> Sqlite {
        Sqlite::new(&self.path, "commits").unwrap().timeout(PATIENCE)
    }

    pub fn connect(&self) -> Connection {
        Connection::open(&self.path).unwrap()
    }

    /// Holds the write lock until the result is dropped. Others can still read.
    pub fn lock(&self) -> Connection {
        let connection = self.connect();
        connection.execute_batch("BEGIN IMMEDIATE").unwrap();
        connection
    }

    pub fn query<T: FromSql>(&self, sql: &str) -> T {
        self.connect().query_row(sql, [], |row| row.get(0)).unwrap()
    }

    pub fn with_suffix(&self, suffix: &str) -> PathBuf {
        format!("{}{suffix}", self.path.display()).into()
    }

    pub fn files_in_directory(&self) -> usize {
        fs::read_dir(&self.directory).unwrap().count()
    }
}

/// Makes one attempt, which waits two seconds for a lock.
pub fn without_retries(store: Sqlite) -> Sqlite {
    store.timeout(Duration::from_secs(2)).retry_for(Duration::ZERO)
}

/// Counts this process's descriptors of the file.
#[cfg(target_os = "linux")]
pub fn descriptors(file: &File) -> usize {
    let path = file.path.canonicalize().unwrap();
    let entries = fs::read_dir("/proc/self/fd").unwrap().flatten();
    entries.filter(|entry| fs::read_link(entry.path()).is_ok_and(|target| target == path)).count()
}

#[cfg(target_os = "linux")]
pub fn store_threads() -> usize {
    let tasks = fs::read_dir("/proc/self/task").unwrap().flatten();
    let names = tasks.filter_map(|task| fs::read_to_string(task.path().join("comm")).ok());
    names.filter(|name| name.trim() == "coalesce-sqlite").count()
}

const CHILD: &str = "SQLITE_TEST_CHILD";

/// A command that runs the current test again, in which `child_argument` returns `argument`.
/// `wrapper` is a command that runs the rest of its arguments.
pub fn this_test(wrapper: &[&str], argument: &str) -> Command {
    let mut command = Command::new("env");
    command.args(wrapper).arg(env::current_exe().unwrap()).env(CHILD, argument);
    command.args(["--exact", thread::current().name().unwrap(), "--include-ignored"]);
    command.arg("--nocapture");
    command
}

pub fn child_argument() -> Option<String> {
    env::var(CHILD).ok()
}

/// Runs `test` in a process of its own, under `wrapper`.
pub async fn in_own_process(wrapper: &[&str], test: impl AsyncFnOnce()) {
    if child_argument().is_some() {
        return test().await;
    }
    let output = run(&mut this_test(wrapper, "")).await;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(stdout.contains("ok. 1 passed"), "{stdout}{stderr}");
}
