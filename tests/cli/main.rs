//! The binary, run as a process against stores that each test starts for itself.

#![cfg(unix)]

#[path = "../common/mod.rs"]
mod common;

mod arguments;
mod bench;
mod operations;

use tokio::process::Command;

use common::checks::PASSWORD;

/// The binary with these arguments, which are separated by spaces.
fn command(args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tower-coalesce"));
    command.args(args.split_whitespace()).env_remove("COALESCE_URL").env_remove("COALESCE_TOKEN");
    command
}

fn at(url: &str, args: &str) -> Command {
    let mut command = command(args);
    command.env("COALESCE_URL", url);
    command
}

/// Asserts the exit status and that no password is shown. Returns standard output and error.
async fn exits(status: i32, command: &mut Command) -> (String, String) {
    let output = common::run(command).await;
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    let shown = format!("{stdout}{stderr}");
    assert_eq!(output.status.code(), Some(status), "{command:?}: {shown}");
    assert!(!shown.contains(PASSWORD), "{shown}");
    (stdout, stderr)
}

/// Asserts that the command succeeds with nothing on standard error, and returns its one line.
async fn result(mut command: Command) -> String {
    let (stdout, stderr) = exits(0, &mut command).await;
    assert_eq!((stdout.lines().count(), &*stderr), (1, ""), "{stdout}");
    stdout.trim_end().to_owned()
}

/// Asserts that the command fails for `cause`, with nothing on standard output, and that it
/// advises no method of the library.
async fn fails(status: i32, mut command: Command, cause: &str) {
    let (stdout, stderr) = exits(status, &mut command).await;
    let methods = ["call `", "raise_to", "_above", "(true)", "(false)", "Tls::"];
    assert!(!methods.iter().any(|method| stderr.contains(method)), "{command:?}: {stderr}");
    assert!(stdout.is_empty() && stderr.contains(cause), "{command:?}: {stdout}{stderr}");
}

fn sqlite_url(directory: &tempfile::TempDir) -> String {
    format!("sqlite:{}/counters.db", directory.path().display())
}
