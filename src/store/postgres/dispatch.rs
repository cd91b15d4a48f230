//! A server's connections, and the jobs that wait for one.
//!
//! A connection in use belongs to a task, the *runner*, and not to a caller. So a caller who gives
//! up neither closes one nor frees its place. A runner takes jobs only once it has a connection,
//! which is what lets them leave together, and ends when none is left.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::batch::{Batch, Job, Reply};
use super::connection::Connection;
use super::sql::Rows;
use super::url::Config;
use crate::store::cluster::Node;
use crate::store::failure::Failure;
use crate::util::sync::Mutex;

/// Each is a process on the server, which allows 100 by default.
const MAX_CONNECTIONS: usize = 8;

/// How many of them may wait for a locked row. The others are left for rows that are free.
const MAX_PATIENT: usize = MAX_CONNECTIONS / 2;

type Server = Node<Config, Dispatcher>;

pub(in crate::store) struct Dispatcher {
    queue: Mutex<Queue>,
    /// A connection has a permit until its backend has ended.
    backends: Arc<Semaphore>,
    pub(super) patience: Arc<Semaphore>,
}

#[derive(Default)]
struct Queue {
    /// Jobs that can leave together, and those that cannot. They take turns, so that neither kind
    /// holds up the other.
    shared: VecDeque<Job>,
    alone: VecDeque<Job>,
    is_turn_of_alone: bool,
    idle: Vec<Backend>,
    runners: usize,
}

struct Backend {
    connection: Connection,
    is_reused: bool,
    permit: OwnedSemaphorePermit,
}

enum Work {
    Alone(Job),
    Together(Batch),
}

impl Default for Dispatcher {
    fn default() -> Self {
        let [backends, patience] = [MAX_CONNECTIONS, MAX_PATIENT].map(Semaphore::new).map(Arc::new);
        Self { queue: Mutex::default(), backends, patience }
    }
}

impl Dispatcher {
    pub(super) fn close_idle(&self, limit: Duration) {
        let idle = mem::take(&mut self.queue.lock().idle);
        idle.into_iter().for_each(|backend| backend.close(limit));
    }
}

impl Backend {
    fn close(self, limit: Duration) {
        tokio::spawn(async move {
            self.connection.close(limit).await;
            drop(self.permit);
        });
    }
}

impl Queue {
    /// The timeout of a job that waits, after dropping those in front whose callers have gone.
    fn waiting(&mut self) -> Option<Duration> {
        for jobs in [&mut self.shared, &mut self.alone] {
            while jobs.front().is_some_and(|job| job.reply.is_closed()) {
                jobs.pop_front();
            }
        }
        self.shared.front().or(self.alone.front()).map(|job| job.timeout)
    }

    fn take(&mut self, patience: &Arc<Semaphore>) -> Option<Work> {
        let patience = || patience.clone().try_acquire_owned().ok();
        self.waiting()?;
        self.is_turn_of_alone = !self.is_turn_of_alone;
        if self.shared.is_empty() || self.is_turn_of_alone && !self.alone.is_empty() {
            let mut job = self.alone.pop_front()?;
            job.patience = job.patience.or_else(patience);
            return Some(Work::Alone(job));
        }
        let mut batch = Batch::take(&mut self.shared)?;
        Some(batch.take_lone(patience).map_or(Work::Together(batch), Work::Alone))
    }

    fn take_all(&mut self) -> Vec<Job> {
        self.shared.drain(..).chain(self.alone.drain(..)).collect()
    }

    /// Counts one more runner, if there is room.
    fn hire(&mut self) -> bool {
        let has_room = self.runners < MAX_CONNECTIONS;
        self.runners += usize::from(has_room);
        has_room
    }
}

/// Queues a job. If its reply's sender is dropped, its runner's runtime has shut down.
pub(super) fn submit(server: &Arc<Server>, job: Job) {
    let mut queue = server.state.queue.lock();
    // For jobs that wait already, a runner is on its way.
    let is_hired = queue.waiting().is_none() && queue.hire();
    if job.share.is_some() { &mut queue.shared } else { &mut queue.alone }.push_back(job);
    drop(queue);
    if is_hired {
        Runner::spawn(server);
    }
}

struct Runner {
    server: Arc<Server>,
    has_left: bool,
}

impl Runner {
    fn spawn(server: &Arc<Server>) {
        tokio::spawn(Self { server: server.clone(), has_left: false }.run());
    }

    async fn run(mut self) {
        let (server, mut backend) = (self.server.clone(), None);
        let state = &server.state;
        loop {
            let (limit, work, is_hired) = {
                let mut queue = state.queue.lock();
                let Some(limit) = queue.waiting() else {
                    queue.idle.extend(backend);
                    queue.runners -= 1;
                    self.has_left = true;
                    return;
                };
                backend = backend.or_else(|| queue.idle.pop());
                let work = backend.as_ref().and_then(|_| queue.take(&state.patience));
                let is_hired = work.is_some() && queue.waiting().is_some() && queue.hire();
                (limit, work, is_hired)
            };
            if is_hired {
                Self::spawn(&server);
            }
            match work {
                Some(work) => self.execute(work, &mut backend).await,
                // Boxed, or every runner would be as large as a handshake.
                None if backend.is_none() => backend = Box::pin(self.connect(limit)).await,
                None => {}
            }
        }
    }

    /// If that fails, so do the jobs that wait: each may try another node.
    async fn connect(&self, limit: Duration) -> Option<Backend> {
        let Node { address, config, credentials, state, .. } = &*self.server;
        let permit = state.backends.clone().acquire_owned().await.ok()?;
        let opened = timeout(limit, Connection::open(address, config, credentials)).await;
        match opened.unwrap_or_else(|_| Err(address.silence(limit))) {
            Ok(connection) => Some(Backend { connection, is_reused: false, permit }),
            Err(failure) => {
                let jobs = state.queue.lock().take_all();
                jobs.into_iter().for_each(|job| job.answer(Reply::Done(Err(failure.clone()))));
                None
            }
        }
    }

    async fn execute(&self, work: Work, backend: &mut Option<Backend>) {
        match work {
            Work::Alone(job) => {
                // Half, so that the server's refusal arrives before the connection is given up.
                let lock_limit = job.patience.as_ref().map_or(Duration::ZERO, |_| job.timeout / 2);
                let result = self.commit(backend, &job.sql, job.timeout, lock_limit).await;
                job.answer(Reply::Done(result));
            }
            Work::Together(batch) => {
                let limit = batch.timeout;
                let result = self.commit(backend, &batch.sql(), limit, limit / 2).await;
                batch.answer(result);
            }
        }
    }

    async fn commit(
        &self,
        slot: &mut Option<Backend>,
        sql: &str,
        limit: Duration,
        lock_limit: Duration,
    ) -> Result<Rows, Failure> {
        let mut backend = slot.take().expect("work is taken only with a connection");
        let reused = mem::replace(&mut backend.is_reused, true);
        let result = backend.connection.commit(sql, limit, lock_limit).await;
        if result.as_ref().err().is_none_or(Failure::spares_connection) {
            self.server.note_reply();
            *slot = Some(backend);
        } else {
            backend.close(limit);
            // A firewall that forgot one has forgotten them all, and after a standby's refusal the
            // address may lead elsewhere.
            self.server.state.close_idle(limit);
        }
        result.map_err(|failure| failure.on_connection(reused))
    }
}

/// A runner that is dropped with its runtime may have been the one for the jobs that wait.
impl Drop for Runner {
    fn drop(&mut self) {
        if !self.has_left {
            let mut queue = self.server.state.queue.lock();
            queue.runners -= 1;
            let _dropped_after_unlocking = queue.take_all();
            drop(queue);
        }
    }
}
