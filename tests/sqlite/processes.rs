//! Several processes on one file, and the store's thread.

use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream as StdStream;
use std::process::Stdio;
use std::sync::Arc;

use futures::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::Mutex;
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_coalesce::store::Sqlite;
use tower_coalesce::{Coalesce, CoalesceLayer, Count, Range, Timestamp};

use crate::common::checks::one;
use crate::common::{PATIENCE, Process, Traffic, until};
use crate::support::{File, child_argument, in_own_process, this_test};

/// A process with a store. It reads counts from a socket, and answers each with its first value.
struct Client {
    process: Process,
    socket: Arc<Mutex<UnixStream>>,
}

impl Client {
    fn start(file: &File) -> Self {
        let (process, socket) = spawn(file);
        Self { process, socket: Arc::new(Mutex::new(socket)) }
    }

    async fn restart(&mut self, file: &File) {
        let (process, socket) = spawn(file);
        (self.process, *self.socket.lock().await) = (process, socket);
    }

    fn coalescer(&self) -> Coalesce {
        let socket = self.socket.clone();
        CoalesceLayer::new().layer(service_fn(move |count: Count| {
            let socket = socket.clone();
            async move {
                let mut socket = socket.lock().await;
                socket.write_u32(count.get()).await?;
                let first = Timestamp::new(socket.read_u64().await?);
                Ok::<_, BoxError>(Range::starting_at(first, count)?)
            }
        }))
    }
}

fn spawn(file: &File) -> (Process, UnixStream) {
    let (ours, theirs) = StdStream::pair().unwrap();
    let mut command = this_test(&[], file.path.to_str().unwrap());
    (Process::start(command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null())), register(ours))
}

fn register(socket: StdStream) -> UnixStream {
    socket.set_nonblocking(true).unwrap();
    UnixStream::from_std(socket).unwrap()
}

/// The body of a `Client`. It also loads the counter itself, so that it is killed during commits.
async fn serve_parent(path: &str) {
    let store = Sqlite::new(path, "commits").unwrap().retry_for(PATIENCE);
    let load = store.clone();
    tokio::spawn(async move { while one(&load).await.is_ok() {} });
    let mut socket = register(std::io::stdin().as_fd().try_clone_to_owned().unwrap().into());
    while let Ok(count) = socket.read_u32().await {
        let range = store.clone().oneshot(Count::new(count).unwrap()).await.unwrap();
        socket.write_u64(range.first().get()).await.unwrap();
    }
}

#[tokio::test]
async fn killed_and_frozen_processes_cause_no_repeated_or_stale_value() {
    if let Some(path) = child_argument() {
        return serve_parent(&path).await;
    }
    for file in [File::missing(), File::foreign("CREATE TABLE orders (id)")] {
        file.store().create().await.unwrap();
        let mut clients = [(); 3].map(|()| Client::start(&file));
        let traffic = Traffic::start(&clients.each_ref().map(Client::coalescer));
        // The last round kills them all, so that the file is recovered from its log alone.
        for victims in [0..1, 1..3, 0..3] {
            traffic.flows().await;
            clients[0].process.freeze().await;
            for client in &mut clients[victims.clone()] {
                client.process.crash().await;
            }
            for client in &mut clients[victims] {
                client.restart(&file).await;
            }
            clients[0].process.wake();
        }
        traffic.flows().await;
        drop((traffic, clients));
        assert_eq!(file.query::<String>("PRAGMA integrity_check"), "ok");
    }
}

fn store_threads() -> usize {
    let tasks = fs::read_dir("/proc/self/task").unwrap().flatten();
    let names = tasks.filter_map(|task| fs::read_to_string(task.path().join("comm")).ok());
    names.filter(|name| name.trim() == "coalesce-sqlite").count()
}

#[tokio::test]
async fn one_thread_serves_all_clones_and_ends_with_the_last() {
    in_own_process(&[], async || {
        let file = File::missing();
        let store = file.store();
        let clones: Vec<_> = (0..20).map(|n| store.sequence(&n.to_string()).unwrap()).collect();
        drop(store);
        for clone in &clones {
            clone.create().await.unwrap();
        }
        assert_eq!(store_threads(), 1);

        // It ends even while it waits for a lock, once the cancelled attempts are over.
        let _lock = file.lock();
        for clone in clones {
            let clone = clone.timeout(std::time::Duration::from_millis(200));
            assert!(one(&clone).now_or_never().is_none());
        }
        until("the thread ends", async || store_threads() == 0).await;
    })
    .await;
}
