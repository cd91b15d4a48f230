//! The thread that owns the connection, and the queue that leads to it.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{iter, thread};

use tokio::sync::{mpsc, oneshot};

use super::database::{Database, LOCK_POLL};
use super::table::{Operation, Outcome, Request};
use crate::store::failure::{Failure, Fault};
use crate::util::sync::Mutex;

/// Bounds the queue and a transaction. Further requests wait in their own futures, so cancelled
/// requests cannot pile up even while the thread is stuck on the disk.
const MAX_JOBS: usize = 4096;

/// How long the thread may commit without a pause. SQLite's lock has no queue, so other processes
/// get the lock only if they try while it is free.
const TURN: Duration = Duration::from_millis(100);
const PAUSE: Duration = LOCK_POLL.saturating_mul(2);

/// The handle of the thread. Dropping it closes the queue, which ends the thread.
pub(super) struct Writer {
    path: PathBuf,
    queue: Mutex<Option<mpsc::Sender<Job>>>,
}

struct Job {
    request: Request,
    reply: oneshot::Sender<Outcome>,
    submitted: Instant,
    lock_timeout: Duration,
}

impl Writer {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, queue: Mutex::new(None) }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Runs a request. If the file is locked, it waits for about `lock_timeout`.
    pub(super) async fn submit(&self, request: Request, lock_timeout: Duration) -> Outcome {
        let (reply, outcome) = oneshot::channel();
        let job = Job { request, reply, submitted: Instant::now(), lock_timeout };
        // A job that cannot be sent is dropped, which the next line reports.
        _ = self.queue()?.send(job).await;
        outcome.await.map_err(|_| Failure::new(Fault::Unavailable, "its thread panicked"))?
    }

    /// Starts the thread, unless it is running.
    fn queue(&self) -> Result<mpsc::Sender<Job>, Failure> {
        let mut queue = self.queue.lock();
        if let Some(sender) = queue.as_ref().filter(|sender| !sender.is_closed()) {
            return Ok(sender.clone());
        }
        let (sender, receiver) = mpsc::channel(MAX_JOBS);
        let database = Database::new(self.path.clone());
        let thread = thread::Builder::new().name("coalesce-sqlite".into());
        thread.spawn(move || serve(database, receiver)).map_err(|error| {
            Failure::new(Fault::Unavailable, "cannot start a thread").because(error)
        })?;
        Ok(queue.insert(sender).clone())
    }
}

fn serve(mut database: Database, mut queue: mpsc::Receiver<Job>) {
    // Between rounds, these are the jobs that found the file locked.
    let mut jobs = Vec::new();
    let (mut turn_began, mut round_ended) = (Instant::now(), Instant::now());
    loop {
        if jobs.is_empty() {
            let Some(job) = queue.blocking_recv() else { return };
            jobs.push(job);
        }
        if round_ended.elapsed() >= PAUSE {
            turn_began = Instant::now();
        } else if turn_began.elapsed() >= TURN {
            thread::sleep(PAUSE);
            turn_began = Instant::now();
        }
        let capacity = MAX_JOBS - jobs.len();
        jobs.extend(iter::from_fn(|| queue.try_recv().ok()).take(capacity));
        jobs.retain(|job| !job.reply.is_closed());

        // Reads need no write lock, so they are served even while somebody else holds it.
        let (reads, writes) =
            jobs.drain(..).partition(|it| it.request.operation == Operation::Read);
        for batch in [reads, writes] {
            run(&mut database, batch, &mut jobs);
        }
        round_ended = Instant::now();
    }
}

/// Runs one transaction and sends its replies. Jobs that may still wait for the lock go to `again`.
fn run(database: &mut Database, batch: Vec<Job>, again: &mut Vec<Job>) {
    if batch.is_empty() {
        return;
    }
    let requests: Vec<_> = batch.iter().map(|job| &job.request).collect();
    match database.transact(&requests) {
        Ok(outcomes) => {
            for (job, outcome) in batch.into_iter().zip(outcomes) {
                _ = job.reply.send(outcome);
            }
        }
        Err(failure) => {
            for job in batch {
                if failure.fault == Fault::Locked && job.submitted.elapsed() < job.lock_timeout {
                    again.push(job);
                } else {
                    _ = job.reply.send(Err(failure.clone()));
                }
            }
        }
    }
}
