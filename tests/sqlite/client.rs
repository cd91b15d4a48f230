//! Stores in other processes, which a test can slow down, stop, or give other mounts and users.
//!
//! A client is the current test, run again. Such a test must begin with `serve_if_client`.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream as StdStream;
use std::path::Path;
use std::process::{self, Stdio};
use std::sync::{Arc, LazyLock};
use std::{fs, io, thread};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_coalesce::store::{self, Sqlite};
use tower_coalesce::{Coalesce, CoalesceLayer, Count, Range, Timestamp};

use crate::common::checks::one;
use crate::common::{PATIENCE, Process};
use crate::support::{child_argument, this_test, without_retries};

/// The answer to a command when the client dies first.
pub const DIED: &str = "died";

type Socket = Arc<Mutex<BufReader<UnixStream>>>;

/// A process with a store that has the default settings.
pub struct Client {
    pub process: Process,
    socket: Socket,
}

impl Client {
    pub fn start(path: &Path) -> Self {
        Self::under(&[], path)
    }

    /// `wrapper` is a command that runs the rest of its arguments, or variables to set.
    pub fn under(wrapper: &[String], path: &Path) -> Self {
        let (ours, theirs) = StdStream::pair().unwrap();
        let wrapper: Vec<_> = wrapper.iter().map(String::as_str).collect();
        let mut command = this_test(&wrapper, path.to_str().unwrap());
        let process = Process::start(command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()));
        Self { process, socket: Arc::new(Mutex::new(register(ours))) }
    }

    /// Replaces the process. Its coalescers continue with the new one.
    pub async fn replace(&mut self, new: Self) {
        self.process = new.process;
        *self.socket.lock().await = Arc::into_inner(new.socket).unwrap().into_inner();
    }

    /// Runs a command of `execute`. An error starts with its kind.
    pub async fn ask(&self, command: &str) -> Result<u64, String> {
        ask(&self.socket, command).await
    }

    pub async fn one(&self) -> Result<u64, String> {
        self.ask("1").await
    }

    pub fn coalescer(&self) -> Coalesce {
        let socket = self.socket.clone();
        CoalesceLayer::new().layer(service_fn(move |count: Count| {
            let socket = socket.clone();
            async move {
                let first = Timestamp::new(ask(&socket, &count.get().to_string()).await?);
                Ok::<_, BoxError>(Range::starting_at(first, count)?)
            }
        }))
    }
}

async fn ask(socket: &Socket, command: &str) -> Result<u64, String> {
    let (mut socket, mut line) = (socket.lock().await, String::new());
    _ = socket.write_all(format!("{command}\n").as_bytes()).await;
    _ = timeout(PATIENCE, socket.read_line(&mut line)).await.expect("the client hangs");
    let answer = line.strip_suffix('\n').unwrap_or(DIED);
    answer.parse().map_err(|_| answer.to_owned())
}

fn register(socket: StdStream) -> BufReader<UnixStream> {
    socket.set_nonblocking(true).unwrap();
    BufReader::new(UnixStream::from_std(socket).unwrap())
}

/// In a client, answers commands and never returns.
pub async fn serve_if_client() {
    let Some(path) = child_argument() else { return };
    let store = Sqlite::new(&path, "commits").unwrap();
    let mut socket = register(io::stdin().as_fd().try_clone_to_owned().unwrap().into());
    while let Ok(Some(command)) = (&mut socket).lines().next_line().await {
        let answer = match execute(&store, path.as_ref(), &command).await {
            Ok(value) => format!("{value}\n"),
            Err(error) => format!("{:?}: {error:#}\n", error.kind()),
        };
        _ = socket.write_all(answer.as_bytes()).await;
    }
    process::exit(0);
}

async fn execute(store: &Sqlite, path: &Path, command: &str) -> Result<u64, store::Error> {
    match command {
        "ping" => {}
        "create" => store.create().await?,
        "check" => store.check().await?,
        "current" => return Ok(store.current().await?.get()),
        "one attempt" => return one(&without_retries(store.clone())).await,
        "exit" => process::exit(0),
        "keep committing" => {
            let store = store.clone();
            tokio::spawn(async move { while one(&store).await.is_ok() {} });
        }
        "keep copying the folder" => {
            let folder = path.parent().unwrap().to_owned();
            thread::spawn(move || {
                while let Ok(entries) = fs::read_dir(&folder) {
                    entries.flatten().for_each(|entry| drop(fs::read(entry.path())));
                    thread::yield_now();
                }
            });
        }
        count => {
            let count = Count::new(count.parse().unwrap()).unwrap();
            return Ok(store.clone().oneshot(count).await?.first().get());
        }
    }
    Ok(0)
}

#[track_caller]
pub fn assert_refused(answer: Result<u64, String>, kind: store::ErrorKind, cause: &str) {
    let error = answer.expect_err(cause);
    assert!(error.starts_with(&format!("{kind:?}: ")) && error.contains(cause), "{error}");
}

/// A wrapper with which `file` is mounted alone at `target`, as in a container.
pub fn mounting(file: &Path, target: &Path) -> Vec<String> {
    fs::write(target, "").unwrap();
    let script = r#"mount --bind "$0" "$1" && shift && exec "$@""#;
    let [file, target] = [file, target].map(|path| path.to_str().unwrap());
    let words = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, file, target];
    words.map(String::from).into()
}

/// A wrapper that runs the client as this user, who need not be able to reach the executable.
pub fn as_user(id: u32) -> Vec<String> {
    let script = format!(
        r#"exec setpriv --reuid {id} --regid {id} --clear-groups /proc/self/fd/3 "$@" 3<"$0""#
    );
    ["sh", "-c", &script].map(String::from).into()
}

pub fn flushing_in(milliseconds: u32) -> Vec<String> {
    vec![preload(), format!("DISK_FLUSH_MS={milliseconds}")]
}

/// A wrapper that kills the client before this write, flush or removal, counted from 1.
pub fn killed_at(step: u32) -> Vec<String> {
    vec![preload(), "DISK_SIGNAL=9".into(), format!("DISK_STEP={step}")]
}

/// Like `killed_at`, with SIGSTOP.
pub fn paused_at(step: u32) -> Vec<String> {
    vec![preload(), "DISK_SIGNAL=19".into(), format!("DISK_STEP={step}")]
}

fn preload() -> String {
    static LIBRARY: LazyLock<String> = LazyLock::new(|| {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sqlite/fixtures/disk.c");
        let library = concat!(env!("CARGO_TARGET_TMPDIR"), "/disk.so");
        let mut compiler = process::Command::new("cc");
        compiler.args(["-shared", "-fPIC", source, "-ldl", "-o", library]);
        assert!(compiler.status().unwrap().success());
        format!("LD_PRELOAD={library}")
    });
    LIBRARY.clone()
}
