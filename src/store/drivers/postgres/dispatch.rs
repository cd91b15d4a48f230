//! A server's connections, and the tasks that run jobs on them.
//!
//! A connection in use belongs to a task, the *runner*, and not to a caller. So a caller who gives
//! up neither closes one nor frees its place. A runner takes jobs only once it has a connection,
//! which is what lets them leave together, and ends when none is left.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep, timeout};

use super::batch::{Job, Reply};
use super::connection::{Connection, LINGER};
use super::queue::{Queue, Work};
use super::sql::Rows;
use super::url::Config;
use crate::store::failure::Failure;
use crate::store::remote::failover::Node;
use crate::util::sync::Mutex;

/// Each is a process on the server, which allows 100 by default.
const MAX_CONNECTIONS: usize = 8;
/// How many of them may wait for a locked row. The others are left for rows that are free.
const MAX_WAITING: usize = MAX_CONNECTIONS / 2;
/// The pause after a server has refused a further connection.
const CROWDED_PAUSE: Duration = Duration::from_millis(250);

type Server = Node<Config, Dispatcher>;

#[derive(Default)]
pub(crate) struct Dispatcher {
    shared: Mutex<Shared>,
}

#[derive(Default)]
struct Shared {
    queue: Queue,
    idle: Vec<Backend>,
    crew: Arc<Crew>,
    /// Since when jobs have waited without a runner making a step.
    stalled_since: Option<Instant>,
    longest_timeout: Duration,
}

/// Bounds the runners and their connections.
struct Crew {
    runners: Arc<Semaphore>,
    /// A connection has a permit until its backend has ended.
    backends: Arc<Semaphore>,
    may_wait: Arc<Semaphore>,
    /// Has one more reference for each statement that is under way.
    working: Arc<()>,
}

struct Backend {
    connection: Connection,
    is_reused: bool,
    permit: OwnedSemaphorePermit,
}

impl Default for Crew {
    fn default() -> Self {
        let [runners, backends, may_wait] =
            [MAX_CONNECTIONS, MAX_CONNECTIONS, MAX_WAITING].map(Semaphore::new).map(Arc::new);
        Self { runners, backends, may_wait, working: Arc::default() }
    }
}

impl Dispatcher {
    /// Its permits let a job wait for a locked row.
    pub(super) fn may_wait(&self) -> Arc<Semaphore> {
        self.shared.lock().crew.may_wait.clone()
    }

    pub(super) fn close_idle(&self, limit: Duration) {
        let idle = mem::take(&mut self.shared.lock().idle);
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

impl Shared {
    fn hire(&self, server: &Arc<Server>) -> Option<Runner> {
        let place = self.crew.runners.clone().try_acquire_owned().ok()?;
        Some(Runner { server: server.clone(), place: Some(place) })
    }

    /// Each step of a task is bounded, unless its runtime is no longer driven. Then it keeps its
    /// place for good, so a crew that has stalled for longer than a step is written off.
    fn replace_frozen_crew(&mut self, timeout: Duration) -> bool {
        self.longest_timeout = self.longest_timeout.max(timeout);
        let longest_step = self.longest_timeout.saturating_mul(2).saturating_add(2 * LINGER);
        let is_frozen =
            self.stalled_since.get_or_insert_with(Instant::now).elapsed() > longest_step;
        if is_frozen {
            (self.crew, self.stalled_since) = (Arc::default(), Some(Instant::now()));
            self.idle.clear();
        }
        is_frozen
    }
}

/// Queues a job. If its reply's sender is dropped, its runner's runtime has shut down.
pub(super) fn submit(server: &Arc<Server>, job: Job) {
    let mut shared = server.state.shared.lock();
    // For jobs that wait already, a runner is on its way.
    let needs_runner = shared.replace_frozen_crew(job.timeout) || shared.queue.waiting().is_none();
    let runner = needs_runner.then(|| shared.hire(server)).flatten();
    shared.queue.push(job);
    drop(shared);
    runner.into_iter().for_each(Runner::spawn);
}

struct Runner {
    server: Arc<Server>,
    /// Given up under the lock, so that whoever queues the next job can hire another.
    place: Option<OwnedSemaphorePermit>,
}

impl Runner {
    fn spawn(self) {
        tokio::spawn(self.run());
    }

    async fn run(mut self) {
        let (server, mut backend) = (self.server.clone(), None::<Backend>);
        loop {
            let (limit, work, crew, runner) = {
                let mut shared = server.state.shared.lock();
                let crew = shared.crew.clone();
                // A runner that was written off may wake after all.
                backend.take_if(|it| !Arc::ptr_eq(it.permit.semaphore(), &crew.backends));
                let Some(limit) = shared.queue.waiting() else {
                    shared.idle.extend(backend);
                    (self.place, shared.stalled_since) = (None, None);
                    return;
                };
                backend = backend.or_else(|| shared.idle.pop());
                let work = backend.as_ref().and_then(|_| shared.queue.take(&crew.may_wait));
                shared.stalled_since.take_if(|_| work.is_some());
                let is_more = work.is_some() && shared.queue.waiting().is_some();
                (limit, work, crew, is_more.then(|| shared.hire(&server)).flatten())
            };
            runner.into_iter().for_each(Self::spawn);
            if let Some(work) = work {
                let _working = crew.working.clone();
                self.execute(work, &mut backend).await;
            } else if backend.is_none() {
                // Boxed, or every runner would be as large as a handshake.
                backend = Box::pin(self.connect(&crew, limit)).await;
            }
        }
    }

    /// If that fails and the server has no other connection, so do the jobs that wait.
    async fn connect(&self, crew: &Crew, limit: Duration) -> Option<Backend> {
        let Node { address, config, credentials, state, .. } = &*self.server;
        let permit = crew.backends.clone().acquire_owned().await.ok()?;
        state.shared.lock().stalled_since = None;
        let opened = timeout(limit, Connection::open(address, config, credentials)).await;
        let failure = match opened.unwrap_or_else(|_| Err(address.silence(limit))) {
            Ok(connection) => return Some(Backend { connection, is_reused: false, permit }),
            Err(failure) => failure,
        };
        if Arc::strong_count(&crew.working) > 1 {
            sleep(CROWDED_PAUSE).await;
            return None;
        }
        let mut shared = state.shared.lock();
        let jobs = if shared.idle.is_empty() { shared.queue.take_all() } else { Vec::new() };
        drop(shared);
        jobs.into_iter().for_each(|job| job.answer(Reply::Done(Err(failure.clone()))));
        None
    }

    async fn execute(&self, work: Work, backend: &mut Option<Backend>) {
        match work {
            Work::Alone(job) => {
                let patience = job.permit.as_ref().map_or(Duration::ZERO, |_| job.patience);
                let result = self.commit(backend, &job.sql, job.timeout, patience).await;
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
        if self.place.take().is_some() {
            let _dropped_after_unlocking = self.server.state.shared.lock().queue.take_all();
        }
    }
}
