//! A limited number of connections, each of which serves one request at a time.

use tokio::sync::{Notify, Semaphore};
use tokio::time::{timeout, timeout_at};

use crate::store::failover::Attempt;
use crate::store::failure::{Failure, Fault};
use crate::store::pacer::Pacer;
use crate::util::sync::Mutex;

const MAX_CONNECTIONS: usize = 64;

/// The connections to one server.
///
/// A request takes its connection out of the pool, and returns it only after the reply. So no
/// request can read the reply to another request.
///
/// When the server cannot be reached, the requests that wait for a connection fail together. Until
/// the server replies again, only one request connects after each of the [`Pacer`]'s pauses.
pub(super) struct Pool<C> {
    state: Mutex<State<C>>,
    permits: Semaphore,
    /// Notified when `State::outage` changes.
    changed: Notify,
}

struct State<C> {
    idle: Vec<C>,
    /// The latest failure to reach the server, unless the server has replied since.
    outage: Option<Failure>,
    /// How often `outage` has been set.
    failures: u64,
    pacer: Pacer,
}

impl<C> Pool<C> {
    /// Runs `exchange` with an idle connection, or with `None` if it must connect. It returns the
    /// connection with the reply.
    ///
    /// The exchange has its own timeout, because replies to other requests extend the attempt's.
    pub(super) async fn run<R, F, Config, S>(
        &self,
        attempt: &Attempt<Config, S>,
        exchange: impl FnOnce(Option<C>) -> F,
    ) -> Result<R, Failure>
    where
        F: Future<Output = Result<(C, R), Failure>>,
    {
        let failures = self.state.lock().failures;
        let _permit = self.permits.acquire().await;
        let idle = loop {
            let changed = self.changed.notified();
            let pause_until = {
                let mut state = self.state.lock();
                match (&state.outage, state.pacer.blocked_until()) {
                    (None, _) => break state.idle.pop(),
                    (Some(failure), _) if state.failures != failures => return Err(failure.clone()),
                    (Some(_), Some(end)) => end,
                    (Some(_), None) => {
                        state.pacer.record(attempt.timeout);
                        break None;
                    }
                }
            };
            _ = timeout_at(pause_until, changed).await;
        };

        let reused = idle.is_some();
        let mut guard = FailOnDrop { pool: Some(self), attempt, failure: None };
        match timeout(attempt.timeout, exchange(idle)).await {
            Ok(Ok((connection, reply))) => {
                guard.pool = None;
                self.put_back(connection);
                Ok(reply)
            }
            Ok(Err(failure)) => Err(guard.failure.insert(failure.on_connection(reused)).clone()),
            Err(_) => Err(attempt.address.silence(attempt.timeout)),
        }
    }

    fn put_back(&self, connection: C) {
        let mut state = self.state.lock();
        state.idle.push(connection);
        let has_recovered = state.outage.take().is_some();
        drop(state);
        if has_recovered {
            self.changed.notify_waiters();
        }
    }
}

impl<C> Default for Pool<C> {
    fn default() -> Self {
        let state = State { idle: Vec::new(), outage: None, failures: 0, pacer: Pacer::default() };
        let permits = Semaphore::new(MAX_CONNECTIONS);
        Self { state: Mutex::new(state), permits, changed: Notify::new() }
    }
}

/// Updates the pool after an exchange that failed, timed out or was cancelled.
struct FailOnDrop<'a, C, Config, S> {
    /// `None` after a reply.
    pool: Option<&'a Pool<C>>,
    attempt: &'a Attempt<Config, S>,
    failure: Option<Failure>,
}

impl<C, Config, S> Drop for FailOnDrop<'_, C, Config, S> {
    fn drop(&mut self) {
        let Self { pool: Some(pool), attempt, failure } = self else { return };
        // Other failures say nothing about the requests that are waiting.
        let outage = match failure.take() {
            Some(failure) => Some(failure).filter(|failure| {
                matches!(
                    failure.fault,
                    Fault::Unreachable | Fault::Disconnected | Fault::Refused(_)
                )
            }),
            None => attempt.time_left().is_zero().then(|| attempt.address.silence(attempt.timeout)),
        };
        let mut state = pool.state.lock();
        // A firewall that dropped one connection has dropped the idle ones too, and each of them
        // would cost a timeout.
        let _closed_after_unlocking = std::mem::take(&mut state.idle);
        if outage.is_some() {
            (state.outage, state.failures) = (outage, state.failures + 1);
        }
        drop(state);
        pool.changed.notify_waiters();
    }
}
