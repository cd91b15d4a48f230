//! The thread that owns the connection, and the queue that leads to it.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{iter, mem, thread};

use tokio::sync::{mpsc, oneshot};
use tokio::time;

use super::connection::LOCK_POLL;
use super::database::Database;
use super::status::Status;
use super::table::{Operation, Outcome, Request};
use crate::store::failure::{Failure, Fault};
use crate::util::sync::Mutex;

/// Bounds the queue and a transaction. Further requests wait in their own futures, so cancelled
/// requests cannot pile up even while the thread is stuck on the disk.
const MAX_JOBS: usize = 4096;

/// How long the thread may commit without a pause. A thread that unlocks and locks again at once
/// overtakes the stores that are waiting, and applications get SQLite's lock only while it is free.
const LONGEST_STREAK: Duration = Duration::from_millis(100);
const PAUSE: Duration = LOCK_POLL.saturating_mul(2);

/// The handle of the thread. Dropping it closes the queue, which ends the thread.
pub(super) struct Writer {
    path: PathBuf,
    status: Arc<Status>,
    queue: Mutex<Option<mpsc::Sender<Job>>>,
}

struct Job {
    request: Request,
    reply: oneshot::Sender<Outcome>,
}

impl Writer {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, status: Arc::default(), queue: Mutex::new(None) }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Runs a request. `timeout` restarts whenever another store commits, so a request does not
    /// fail just because many processes are ahead of it.
    pub(super) async fn submit(&self, request: Request, timeout: Duration) -> Outcome {
        let mut outcome = pin!(self.send(request));
        let mut time_left = timeout;
        loop {
            if let Ok(outcome) = time::timeout(time_left, &mut outcome).await {
                return outcome;
            }
            match self.status.since_last_commit(&self.path) {
                Some(elapsed) if elapsed < timeout => time_left = timeout - elapsed,
                _ => return Err(self.status.timed_out(timeout)),
            }
        }
    }

    async fn send(&self, request: Request) -> Outcome {
        let (reply, outcome) = oneshot::channel();
        // A job that cannot be sent is dropped, which the next line reports.
        _ = self.queue()?.send(Job { request, reply }).await;
        outcome.await.map_err(|_| Failure::new(Fault::Unavailable, "its thread panicked"))?
    }

    /// Starts the thread, unless it is running.
    fn queue(&self) -> Result<mpsc::Sender<Job>, Failure> {
        let mut queue = self.queue.lock();
        if let Some(sender) = queue.as_ref().filter(|sender| !sender.is_closed()) {
            return Ok(sender.clone());
        }
        let (sender, receiver) = mpsc::channel(MAX_JOBS);
        let status = self.status.clone();
        let database = Database::new(self.path.clone(), status.clone());
        let thread = thread::Builder::new().name("coalesce-sqlite".into());
        thread.spawn(move || serve(database, receiver, &status)).map_err(|error| {
            Failure::new(Fault::Unavailable, "cannot start a thread").because(error)
        })?;
        Ok(queue.insert(sender).clone())
    }
}

fn serve(mut database: Database, mut queue: mpsc::Receiver<Job>, status: &Status) {
    // Between rounds, these are the jobs that found the file locked.
    let mut jobs = Vec::new();
    let (mut streak_began, mut round_ended) = (Instant::now(), Instant::now());
    loop {
        if jobs.is_empty() {
            let Some(job) = queue.blocking_recv() else { return };
            jobs.push(job);
        }
        if round_ended.elapsed() >= PAUSE {
            streak_began = Instant::now();
        } else if streak_began.elapsed() >= LONGEST_STREAK {
            thread::sleep(PAUSE);
            streak_began = Instant::now();
        }
        let locked = round(&mut database, &mut queue, &mut jobs);
        if locked.is_some() {
            thread::sleep(LOCK_POLL);
        }
        status.set_locked(locked);
        round_ended = Instant::now();
    }
}

/// Takes a turn, and answers the jobs. If SQLite's lock is taken, it keeps them and says why.
fn round(
    database: &mut Database,
    queue: &mut mpsc::Receiver<Job>,
    jobs: &mut Vec<Job>,
) -> Option<Failure> {
    collect(queue, jobs);
    let may_create = jobs.iter().any(|job| job.request.creates_at().is_some());
    let mut turn = match database.turn(may_create) {
        Ok(turn) => turn,
        Err(failure) => {
            answer(mem::take(jobs), iter::repeat(Err(failure)));
            return None;
        }
    };
    collect(queue, jobs);

    // Reads need no write lock, so they are served even while an application has reserved it.
    let (reads, writes): (Vec<_>, _) =
        jobs.drain(..).partition(|job| job.request.operation == Operation::Read);
    let mut locked = None;
    for batch in [reads, writes].into_iter().filter(|batch| !batch.is_empty()) {
        match turn.transact(&Vec::from_iter(batch.iter().map(|job| &job.request))) {
            Ok(outcomes) => answer(batch, outcomes),
            Err(failure) if failure.fault == Fault::Locked => {
                jobs.extend(batch);
                locked = Some(failure);
            }
            Err(failure) => answer(batch, iter::repeat(Err(failure))),
        }
    }
    locked
}

/// Adds the jobs that are in the queue, and drops those that were cancelled.
fn collect(queue: &mut mpsc::Receiver<Job>, jobs: &mut Vec<Job>) {
    let capacity = MAX_JOBS - jobs.len();
    jobs.extend(iter::from_fn(|| queue.try_recv().ok()).take(capacity));
    jobs.retain(|job| !job.reply.is_closed());
}

fn answer(jobs: Vec<Job>, outcomes: impl IntoIterator<Item = Outcome>) {
    for (job, outcome) in jobs.into_iter().zip(outcomes) {
        _ = job.reply.send(outcome);
    }
}
