use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{ExitStatus, Output, Stdio};
use std::sync::Mutex;
use std::{env, fs, mem, thread};

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::{PATIENCE, until};

/// A command for an example, which is built first so that it is never out of date.
pub fn example(name: &'static str) -> Command {
    static BUILT: Mutex<BTreeMap<&str, PathBuf>> = Mutex::new(BTreeMap::new());
    let mut built = BUILT.lock().unwrap();
    let path = built.entry(name).or_insert_with(|| {
        let mut build = escargot::CargoBuild::new().example(name).all_features().current_release();
        // Cargo sets these for a test. `ring` watches them, and would be rebuilt each time.
        for (name, _) in std::env::vars_os() {
            if ["CARGO_MANIFEST_", "CARGO_PKG_"]
                .iter()
                .any(|p| name.to_string_lossy().starts_with(p))
            {
                build = build.env_remove(name);
            }
        }
        build.run().unwrap().path().to_owned()
    });
    Command::new(path)
}

/// Returns a command that runs the current test again. The test must be `#[ignore]`d.
pub fn this_test() -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([thread::current().name().unwrap(), "--exact", "--ignored", "--nocapture"]);
    command
}

pub async fn run(command: &mut Command) -> Output {
    let output = timeout(PATIENCE, command.kill_on_drop(true).output()).await;
    output.expect("it does not end").unwrap_or_else(|error| panic!("{command:?}: {error}"))
}

/// Asserts that `command` succeeds, and returns its standard output.
pub async fn prints(command: &mut Command) -> String {
    let output = run(command).await;
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Asserts that `command` fails with a single line, which holds `cause`.
pub async fn fails_with(command: &mut Command, cause: &str) {
    let output = run(command).await;
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success(), "{command:?} succeeded");
    assert!(stderr.lines().count() == 1 && stderr.contains(cause), "{command:?} said: {stderr}");
}

/// A child process. It is killed when this is dropped, and when the test's process dies.
pub struct Process {
    child: Child,
    /// Kills `child` if the test's process dies without running destructors.
    watchdog: Option<Child>,
    /// The ids of the processes that `freeze` has stopped.
    frozen: Mutex<Vec<u32>>,
    /// What `restart` runs.
    command: Option<Command>,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let child = command.kill_on_drop(true).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let watchdog = cfg!(unix).then(|| watchdog(child.id().unwrap()));
        Self { child, watchdog, frozen: Mutex::default(), command: None }
    }

    /// Starts a process, and keeps its command for `restart`.
    pub fn restartable(mut command: Command) -> Self {
        let mut process = Self::start(&mut command);
        process.command = Some(command);
        process
    }

    pub fn id(&self) -> u32 {
        self.child.id().expect("the process has ended")
    }

    /// Starts a server that prints its URL, and returns that too.
    pub async fn listening(command: &mut Command) -> (Self, String) {
        let mut process = Self::start(command.stdout(Stdio::piped()));
        let mut line = String::new();
        let mut stdout = BufReader::new(process.child.stdout.as_mut().unwrap());
        timeout(PATIENCE, stdout.read_line(&mut line)).await.unwrap().unwrap();
        let url = line.trim().strip_prefix("listening on ").expect("it did not start");
        (process, url.to_owned())
    }

    /// Waits until `is_up`, and fails at once if the process ends first.
    pub async fn until_up(&mut self, mut is_up: impl AsyncFnMut() -> bool) {
        until("the server is up", async || {
            assert_eq!(self.child.try_wait().unwrap(), None, "the server ended");
            is_up().await
        })
        .await;
    }

    /// Sends a signal such as `TERM`.
    pub async fn signal(&self, signal: &str) {
        assert!(send(signal, &[self.id()]), "cannot send {signal}");
    }

    /// Stops the process and its children, such as PostgreSQL's backends, until `wake`.
    pub async fn freeze(&self) {
        let id = self.id();
        self.signal("STOP").await;
        self.frozen.lock().unwrap().push(id);
        // A stopped process starts no more children.
        until("the process has stopped", async || is_stopped(id)).await;
        let children = children(id);
        send("STOP", &children);
        self.frozen.lock().unwrap().extend(&children);
        until("its children have stopped", async || children.iter().copied().all(is_stopped)).await;
    }

    /// Ends a `freeze`. Does nothing if the process is not frozen.
    pub fn wake(&self) {
        let mut frozen = mem::take(&mut *self.frozen.lock().unwrap());
        // Children first: their ids stay reserved until the parent runs again.
        frozen.reverse();
        send("CONT", &frozen);
    }

    /// Sends a signal, and waits for the end.
    pub async fn stop(self, signal: &str) -> ExitStatus {
        self.signal(signal).await;
        self.wake();
        self.ended().await
    }

    pub async fn ended(mut self) -> ExitStatus {
        timeout(PATIENCE, self.child.wait()).await.expect("it does not end").unwrap()
    }

    /// Sends SIGKILL, and waits for the end.
    pub async fn kill(mut self) {
        self.crash().await;
    }

    /// Like `kill`, but keeps the handle for `restart`.
    pub async fn crash(&mut self) {
        self.start_kill();
        self.child.wait().await.unwrap();
    }

    /// Kills the process if it runs, and starts it again. Does not wait until it is up.
    pub async fn restart(&mut self) {
        self.crash().await;
        *self = Self::restartable(self.command.take().expect("the process is not restartable"));
    }

    fn start_kill(&mut self) {
        self.watchdog = None;
        // This fails only if the process has already ended.
        _ = self.child.start_kill();
        self.wake();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.start_kill();
    }
}

/// Starts a shell that kills `id` when its input closes, which happens when this process dies.
fn watchdog(id: u32) -> Child {
    let mut command = Command::new("sh");
    command.args(["-c", r#"read -r line; kill -s KILL "$0""#, &id.to_string()]);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    command.kill_on_drop(true).spawn().unwrap()
}

/// Returns whether all the processes received the signal.
fn send(signal: &str, ids: &[u32]) -> bool {
    let mut command = std::process::Command::new("sh");
    command.args(["-c", r#"kill -s "$0" "$@""#, signal]).args(ids.iter().map(u32::to_string));
    ids.is_empty() || command.output().unwrap().status.success()
}

/// Returns a field of `/proc/ID/status`, or `None` if the process is gone.
fn status(id: u32, field: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(field)?.trim().to_owned()))
}

/// A process that has ended counts as stopped.
fn is_stopped(id: u32) -> bool {
    status(id, "State:").is_none_or(|state| state.starts_with(['T', 'Z']))
}

fn children(parent: u32) -> Vec<u32> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    ids.filter(|&id| status(id, "PPid:") == Some(parent.to_string())).collect()
}
