use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{ExitStatus, Output, Stdio};
use std::sync::Mutex;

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
        // Cargo sets these for a test. `ring` watches them, and would be built again and again.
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

/// A child process, killed when dropped.
pub struct Process(Child);

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let child = command.kill_on_drop(true).spawn();
        Self(child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")))
    }

    /// Starts a server that prints its URL, and returns that too.
    pub async fn listening(command: &mut Command) -> (Self, String) {
        let mut process = Self::start(command.stdout(Stdio::piped()));
        let mut line = String::new();
        let mut stdout = BufReader::new(process.0.stdout.as_mut().unwrap());
        timeout(PATIENCE, stdout.read_line(&mut line)).await.unwrap().unwrap();
        let url = line.trim().strip_prefix("listening on ").expect("it did not start");
        (process, url.to_owned())
    }

    /// Waits until `is_up`, and fails at once if the process ends first.
    pub async fn until_up(&mut self, mut is_up: impl AsyncFnMut() -> bool) {
        until("the server is up", async || {
            assert_eq!(self.0.try_wait().unwrap(), None, "the server ended");
            is_up().await
        })
        .await;
    }

    /// Sends a signal such as `TERM`.
    pub async fn signal(&self, signal: &str) {
        let id = self.0.id().unwrap().to_string();
        prints(Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, signal, &id])).await;
    }

    /// Sends a signal, and waits for the end.
    pub async fn stop(self, signal: &str) -> ExitStatus {
        self.signal(signal).await;
        self.ended().await
    }

    pub async fn ended(mut self) -> ExitStatus {
        timeout(PATIENCE, self.0.wait()).await.expect("it does not end").unwrap()
    }

    /// Sends SIGKILL, and waits for the end.
    pub async fn kill(mut self) {
        self.0.kill().await.unwrap();
    }
}
