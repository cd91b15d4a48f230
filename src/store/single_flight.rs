//! Lets all requests share one connect, or one question about where the primary is.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use super::failover::Attempt;
use super::pacer::Pacer;
use crate::store::error::ErrorKind;
use crate::store::failure::{Failure, Fault};
use crate::store::remote::net::Address;
use crate::util::sync::Mutex;
use crate::util::unwind::contain;

/// A value that is created on first use, and kept until it is discarded.
///
/// The value is created in a task with its own full timeout. If a waiting request created it
/// instead, the work would end with that request's timeout. During an outage the oldest request has
/// almost no time left, so with many requests a slow connect would never finish.
///
/// All waiting requests receive the task's result, even if it is a failure. A failure is not kept:
/// the next request starts another task, after the [`Pacer`]'s pause.
pub(crate) struct SingleFlight<T>(Mutex<State<T>>);

struct State<T> {
    latest: Option<Flight<T>>,
    pacer: Pacer,
}

/// Holds `None` until the task ends.
type Outcome<T> = watch::Receiver<Option<Result<T, Failure>>>;

struct Flight<T> {
    outcome: Outcome<T>,
    start: Instant,
    timeout: Duration,
}

impl<T: Clone + Send + Sync + 'static> SingleFlight<T> {
    /// Returns the value if it exists.
    pub(crate) fn get(&self) -> Option<T> {
        self.0.lock().latest.as_ref()?.outcome.borrow().as_ref()?.as_ref().ok().cloned()
    }

    /// Returns the value, and creates it first if necessary. `create` receives a new attempt with a
    /// full timeout, and contacts the server at `address`.
    pub(crate) async fn get_or_create<C, S, F>(
        &self,
        attempt: &Attempt<C, S>,
        address: &Address,
        create: impl FnOnce(Attempt<C, S>) -> F + Send + 'static,
    ) -> Result<T, Failure>
    where
        Attempt<C, S>: Send + 'static,
        F: Future<Output = Result<T, Failure>> + Send,
    {
        let (mut outcome, new_task) = self.0.lock().join_or_start(attempt.timeout);
        if let Some((sender, pause_until)) = new_task {
            let (attempt, address) = (attempt.clone(), address.clone());
            tokio::spawn(async move {
                if let Some(end) = pause_until {
                    sleep_until(end).await;
                }
                let (limit, attempt) = (attempt.timeout, attempt.restarted());
                let result = timeout(limit, catch_panic(create(attempt))).await;
                sender.send_replace(Some(result.unwrap_or_else(|_| Err(address.silence(limit)))));
            });
        }
        let result = outcome.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        let cancelled = || Failure::new(Fault::Stale, "the runtime that was connecting shut down");
        result.unwrap_or_else(|| Err(cancelled()))
    }

    /// Discards the value if it meets `condition`. A task that is still running is not affected.
    pub(crate) fn discard_if(&self, condition: impl FnOnce(&T) -> bool) {
        let _dropped_after_unlocking = self.0.lock().latest.take_if(
            |flight| matches!(&*flight.outcome.borrow(), Some(Ok(value)) if condition(value)),
        );
    }
}

impl<T> Default for SingleFlight<T> {
    fn default() -> Self {
        Self(Mutex::new(State { latest: None, pacer: Pacer::default() }))
    }
}

/// Where a new task sends its result, and the end of the pause before it starts.
type NewTask<T> = (watch::Sender<Option<Result<T, Failure>>>, Option<Instant>);

impl<T> State<T> {
    fn join_or_start(&mut self, timeout: Duration) -> (Outcome<T>, Option<NewTask<T>>) {
        if let Some(flight) = self.latest.as_ref().filter(|flight| flight.can_succeed()) {
            return (flight.outcome.clone(), None);
        }
        let pause_until = self.pacer.blocked_until();
        self.pacer.record(timeout);
        let (sender, outcome) = watch::channel(None);
        let start = pause_until.unwrap_or_else(Instant::now);
        self.latest = Some(Flight { outcome: outcome.clone(), start, timeout });
        (outcome, Some((sender, pause_until)))
    }
}

impl<T> Flight<T> {
    /// A task never reports if its runtime has shut down, or is no longer polled.
    fn can_succeed(&self) -> bool {
        let is_running = self.outcome.has_changed().is_ok() && self.start.elapsed() < self.timeout;
        self.outcome.borrow().as_ref().map_or(is_running, Result::is_ok)
    }
}

/// The work may call the user's `password_with`.
async fn catch_panic<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let mut work = pin!(work);
    let failure = || Failure::new(Fault::Permanent(ErrorKind::Other), "cannot connect");
    poll_fn(|cx| {
        contain(|| work.as_mut().poll(cx))
            .unwrap_or_else(|panic| Poll::Ready(Err(failure().because(panic))))
    })
    .await
}
