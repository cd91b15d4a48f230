//! One server's connections, and the tasks that run the scheduler's statements on them.
//!
//! A connection in use belongs to a task and not to a caller, so a cancelled call never closes a
//! connection. A task takes a statement only when it has a connection. All requests that have
//! arrived by then can therefore share the statement.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::connection::{CLOSE_TIMEOUT, Connection};
use super::scheduler::{Caller, Operation, Outcome, Reply, Scheduler, Statement};
use super::sql::{Increment, Rows};
use super::url::Config;
use super::wire;
use crate::store::failover::{Attempt, Progress};
use crate::store::failure::{CatchPanic, Failure, Fault};
use crate::store::pacer::Pacer;
use crate::store::remote::net::Address;
use crate::store::settings::ConnectionSettings;
use crate::store::verdict::Permit;
use crate::util::sync::{Mutex, MutexGuard};

const WAITING: &str = "if the server is up, the commit may be waiting for a synchronous standby; \
    compare synchronous_standby_names with the names in pg_stat_replication";

/// A connection that is idle for this long is closed, unless it is the last one.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// Each connection is a process on the server, which allows 100 by default.
const MAX_CONNECTIONS: usize = 8;

struct Server {
    address: Address,
    config: Config,
    settings: ConnectionSettings,
    progress: Arc<Progress>,
    state: Mutex<State>,
}

/// The pool's end of a waiting request.
struct Waiter {
    reply: oneshot::Sender<Reply>,
    /// When the request's statement was taken, while that statement is in flight.
    sent: Arc<Mutex<Option<Instant>>>,
}

impl Caller for Waiter {
    fn has_cancelled(&self) -> bool {
        self.reply.is_closed()
    }
}

pub(super) struct Pool {
    address: Address,
    config: Config,
    /// The first request initialises this, because only a request knows the settings.
    server: OnceLock<Arc<Server>>,
}

impl Pool {
    pub(super) fn new(address: Address, config: Config) -> Self {
        Self { address, config, server: OnceLock::new() }
    }

    /// Only a request that has a permit can reach the server with an increment.
    pub(super) async fn advance(&self, at: &Attempt, _: &Permit, increment: Increment) -> Reply {
        self.run(at, Operation::Advance(increment)).await
    }

    /// Runs `sql` in a transaction of its own, and commits it durably.
    pub(super) async fn command(
        &self,
        at: &Attempt,
        sql: String,
        is_urgent: bool,
    ) -> Result<Rows, Failure> {
        let command = if is_urgent { Operation::UrgentCommand } else { Operation::Command };
        match self.run(at, command(sql)).await? {
            Outcome::Rows(rows) => Ok(rows),
            _ => Err(Failure::bad_reply("a command got the reply to a request")),
        }
    }

    /// Closes the idle connections, so that the next request connects again.
    pub(super) fn close_idle(&self) {
        self.server.get().inspect(|server| close_idle(server));
    }

    /// Queues an operation on the attempt's server, and waits for the reply.
    async fn run(&self, at: &Attempt, operation: Operation) -> Reply {
        let ((sender, mut reply), sent) = (oneshot::channel(), Arc::new(Mutex::new(None)));
        {
            let server = self.server(at);
            let mut state = server.state.lock();
            let now = state.created.elapsed();
            state.longest_timeout = state.longest_timeout.max(at.timeout);
            let waiter = Waiter { reply: sender, sent: sent.clone() };
            state.scheduler.submit(operation, at.timeout, waiter, now);
            state.reset_if_stalled(now);
            dispatch(server, state);
        }
        // A statement's own timeout never fires if its task is on a runtime that nobody polls.
        let is_overdue = |sent: Instant| sent.elapsed() > at.timeout.saturating_mul(2);
        let wait = async {
            loop {
                match timeout(at.timeout, &mut reply).await {
                    Ok(Ok(reply)) => return reply,
                    Err(_) if !sent.lock().is_some_and(is_overdue) => {}
                    _ => {
                        return Err(Failure::new(
                            Fault::Stale,
                            "the connection's runtime has stopped",
                        ));
                    }
                }
            }
        };
        at.at_other(&self.address, wait).await.map_err(|failure| match sent.lock().is_some() {
            true if failure.is_timeout() => failure.followed_by(WAITING),
            _ => failure,
        })
    }

    fn server(&self, at: &Attempt) -> &Arc<Server> {
        self.server.get_or_init(|| {
            let max = at.connections.max_connections.map_or(MAX_CONNECTIONS, usize::from);
            Arc::new(Server {
                address: self.address.clone(),
                config: self.config.clone(),
                settings: at.connections.clone(),
                progress: at.progress().clone(),
                state: Mutex::new(State::new(max)),
            })
        })
    }
}

struct State {
    scheduler: Scheduler<Waiter>,
    max_connections: usize,
    /// All times are measured from this instant.
    created: Instant,
    /// Each connection with the time when it became idle, oldest first.
    idle: VecDeque<(Pooled, Duration)>,
    counts: Counts,
    /// Records only failures, so that a healthy pool grows without pauses.
    pacer: Pacer,
    /// The one task that calls `dispatch` later, and when it does. Dropping the set aborts the task.
    timer: Option<(Duration, JoinSet<()>)>,
    /// The time since which a statement has been ready, and no task has made progress.
    stalled_since: Option<Duration>,
    longest_timeout: Duration,
}

#[derive(Default)]
struct Counts {
    /// Includes connections that are being opened or closed.
    connections: RefCount,
    /// Tasks that were spawned to take an idle connection, and have not run yet.
    starting: RefCount,
    connecting: RefCount,
    executing: RefCount,
}

/// Counts its clones. A task that is dropped with its runtime thus lowers the count without a lock.
#[derive(Clone, Default)]
struct RefCount(Arc<()>);

impl RefCount {
    fn get(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

struct Pooled {
    connection: Connection,
    is_reused: bool,
    counted: RefCount,
}

fn close_idle(server: &Arc<Server>) {
    let mut state = server.state.lock();
    let (idle, limit) = (std::mem::take(&mut state.idle), state.longest_timeout);
    drop(state);
    idle.into_iter().for_each(|(pooled, _)| close(server, pooled, limit));
}

impl State {
    fn new(max_connections: usize) -> Self {
        Self {
            scheduler: Scheduler::new(max_connections),
            max_connections,
            created: Instant::now(),
            idle: VecDeque::new(),
            counts: Counts::default(),
            pacer: Pacer::default(),
            timer: None,
            stalled_since: None,
            longest_timeout: Duration::ZERO,
        }
    }

    /// Resets the pool if its tasks have stopped running. Every step of a task has a time limit,
    /// but a task on a runtime that nobody polls stays counted forever.
    fn reset_if_stalled(&mut self, now: Duration) {
        let longest_step = self.longest_timeout.saturating_mul(2).saturating_add(2 * CLOSE_TIMEOUT);
        if self.stalled_since.take_if(|since| now - *since > longest_step).is_some() {
            self.counts = Counts::default();
            self.idle.clear();
        }
    }

    /// When the oldest idle connection is due to close.
    fn idle_deadline(&self) -> Option<Duration> {
        let is_last = self.idle.len() + self.counts.executing.get() == 1;
        self.idle.front().filter(|_| !is_last).map(|(_, since)| *since + IDLE_TIMEOUT)
    }

    fn delay_next_connect(&mut self, timeout: Duration) {
        // Connections that fail together cause one pause.
        if self.pacer.blocked_until().is_none() {
            self.pacer.record(timeout);
        }
    }

    fn set_timer(&mut self, server: &Arc<Server>, at: Option<Duration>, now: Duration) {
        // A timer that is overdue may be on a runtime that nobody polls.
        self.timer.take_if(|(set, _)| at.is_none_or(|at| *set > at || *set <= now));
        if let (Some(at), None) = (at, &self.timer) {
            let (server, mut task) = (Arc::downgrade(server), JoinSet::new());
            task.spawn(async move {
                sleep(at.saturating_sub(now)).await;
                server.upgrade().inspect(|server| dispatch(server, server.state.lock()));
            });
            self.timer = Some((at, task));
        }
    }
}

/// Starts whatever is due. Every change of the state ends with a call of this function.
fn dispatch(server: &Arc<Server>, mut state: MutexGuard<'_, State>) {
    let now = state.created.elapsed();
    let mut expired = Vec::new();
    while state.idle_deadline().is_some_and(|deadline| deadline <= now) {
        expired.extend(state.idle.pop_front());
    }

    let ready = state.scheduler.ready(now);
    state.stalled_since = ready.map(|_| state.stalled_since.unwrap_or(now));
    let Counts { connections, starting, connecting, .. } = &state.counts;
    let (mut start, mut connect_at) = (None, None);
    if let Some(limit) = ready.filter(|_| starting.get() == 0) {
        // One connect at a time is enough: all waiting requests share its result.
        let may_connect = connecting.get() == 0 && connections.get() < state.max_connections;
        if !state.idle.is_empty() {
            start = Some(Start::Idle(starting.clone()));
        } else if let Some(end) = state.pacer.blocked_until().filter(|_| may_connect) {
            connect_at = Some(end - state.created);
        } else if may_connect {
            let (connecting, counted) = (connecting.clone(), connections.clone());
            start = Some(Start::Connect { connecting, counted, limit });
            state.stalled_since = Some(now);
        }
    }
    let wake_at = [state.scheduler.wake_at(), state.idle_deadline(), connect_at];
    state.set_timer(server, wake_at.into_iter().flatten().min(), now);

    // A runtime that is shutting down drops a new task at once, and `Runner::drop` takes the lock.
    let limit = state.longest_timeout;
    drop(state);
    expired.into_iter().for_each(|(pooled, _)| close(server, pooled, limit));
    if start.is_some() {
        tokio::spawn(Runner { server: server.clone(), start, is_finished: false }.run());
    }
}

/// The connection stays counted until its process on the server has ended.
fn close(server: &Arc<Server>, pooled: Pooled, limit: Duration) {
    let server = Arc::downgrade(server);
    tokio::spawn(async move {
        pooled.connection.close(limit).await;
        drop(pooled.counted);
        server.upgrade().inspect(|server| dispatch(server, server.state.lock()));
    });
}

/// How a runner gets its connection.
enum Start {
    Idle(RefCount),
    Connect { connecting: RefCount, counted: RefCount, limit: Duration },
}

/// A task that sends statements on one connection until none is ready.
struct Runner {
    server: Arc<Server>,
    start: Option<Start>,
    is_finished: bool,
}

impl Runner {
    async fn run(mut self) {
        let mut next = match self.start.take() {
            None => None,
            Some(Start::Idle(starting)) => {
                let mut state = self.server.state.lock();
                drop(starting);
                let pooled = state.idle.pop_back().map(|(pooled, _)| pooled);
                self.take(state, pooled)
            }
            Some(Start::Connect { connecting, counted, limit }) => {
                self.connect(connecting, counted, limit).await
            }
        };
        while let Some(work) = next {
            next = self.execute(work).await;
        }
        self.is_finished = true;
    }

    /// Takes the next statement for a connection, or else makes the connection idle.
    fn take(&self, mut state: MutexGuard<'_, State>, pooled: Option<Pooled>) -> Option<Work> {
        let (now, mut work) = (state.created.elapsed(), None);
        state.stalled_since = None;
        // A task may run again after the pool was reset, for example if the process was paused.
        let is_counted = |it: &Pooled| Arc::ptr_eq(&it.counted.0, &state.counts.connections.0);
        if let Some(pooled) = pooled.filter(is_counted) {
            match state.scheduler.next(now) {
                Some(statement) => {
                    let sent = Some(state.created + now);
                    statement.callers().for_each(|caller| *caller.sent.lock() = sent);
                    work = Some((pooled, statement, state.counts.executing.clone()));
                }
                None => state.idle.push_back((Pooled { is_reused: true, ..pooled }, now)),
            }
        }
        dispatch(&self.server, state);
        work
    }

    /// If this fails and no other connection is open, all waiting requests fail with it.
    async fn connect(
        &self,
        connecting: RefCount,
        counted: RefCount,
        limit: Duration,
    ) -> Option<Work> {
        let Server { address, config, settings, .. } = &*self.server;
        // Boxed, or every runner would be as large as a handshake. It may call `password_with`.
        let open = CatchPanic::new(Box::pin(Connection::open(address, config, settings)));
        let opened = timeout(limit, open).await;
        let mut state = self.server.state.lock();
        drop(connecting);
        let failure = match opened.unwrap_or_else(|_| Err(address.silence(limit))) {
            Ok(connection) => {
                return self.take(state, Some(Pooled { connection, is_reused: false, counted }));
            }
            Err(failure) => failure,
        };
        drop(counted);
        let mut callers = Vec::new();
        if state.idle.len() + state.counts.executing.get() == 0 {
            callers = state.scheduler.drain();
        }
        state.delay_next_connect(limit);
        self.take(state, None);
        callers.into_iter().for_each(|caller| _ = caller.reply.send(Err(failure.clone())));
        None
    }

    async fn execute(&self, (mut pooled, statement, executing): Work) -> Option<Work> {
        let limit = statement.limits.reply;
        let is_reused = std::mem::replace(&mut pooled.is_reused, true);
        let result = wire::execute(&mut pooled.connection, &statement).await;
        statement.callers().for_each(|caller| *caller.sent.lock() = None);
        let result = result.map_err(|(cause, failure)| (cause, failure.on_connection(is_reused)));
        let pooled = if result.as_ref().err().is_none_or(|(_, it)| it.leaves_connection_usable()) {
            self.server.progress.note_any_reply();
            Some(pooled)
        } else {
            // A firewall that dropped one connection has probably dropped the others. And if the
            // server is a standby, its address may lead to the primary by now.
            close(&self.server, pooled, limit);
            close_idle(&self.server);
            None
        };

        let mut state = self.server.state.lock();
        drop(executing);
        if pooled.is_none() {
            state.delay_next_connect(limit);
        }
        let now = state.created.elapsed();
        let replies = state.scheduler.finish(statement, result, now);
        let work = self.take(state, pooled);
        replies.into_iter().for_each(|(caller, reply)| _ = caller.reply.send(reply));
        work
    }
}

/// A statement with its connection, counted in `Counts::executing`.
type Work = (Pooled, Statement<Waiter>, RefCount);

/// If a runner is dropped with its runtime, no other task may be left to serve the waiting
/// requests. Dropping their senders makes the callers submit them again, from their own runtimes.
impl Drop for Runner {
    fn drop(&mut self) {
        if !self.is_finished {
            // Otherwise the callers would wait for this runner to start.
            self.start = None;
            let _dropped_after_unlocking = self.server.state.lock().scheduler.drain();
        }
    }
}
