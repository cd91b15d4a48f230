//! Lets all requests share one connect, one login, or one question to a server.

use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::failover::Attempt;
use super::failure::{CatchPanic, Failure, Fault};
use super::pacer::Pacer;
use crate::util::sync::Mutex;

/// A value that is created on first use, and kept until it is replaced or discarded.
///
/// The value is created in a task with its own full timeout. If a waiting request created it
/// instead, the work would end with that request's timeout. During an outage the oldest request has
/// almost no time left, so with many requests a slow connect would never finish.
///
/// All waiting requests receive the task's result, even if it is a failure. A failure is not kept:
/// the next request starts another task, after the [`Pacer`]'s pause.
pub(crate) struct SingleFlight<T>(Mutex<State<T>>);

struct State<T> {
    value: Option<T>,
    /// The task, and when it is overdue. It never reports if its runtime is no longer polled.
    flight: Option<(Outcome<T>, Option<Instant>)>,
    pacer: Pacer,
}

/// Holds `None` until the task ends.
type Outcome<T> = watch::Receiver<Option<Result<T, Failure>>>;

impl<T: Clone + Send + Sync + 'static> SingleFlight<T> {
    /// Returns the value if it exists.
    pub(crate) fn get(&self) -> Option<T> {
        self.0.lock().value().clone()
    }

    /// Returns the value if it `is_usable`, and otherwise a new one. Other requests can use the old
    /// value in the meantime.
    pub(crate) async fn get_or_create<F>(
        &self,
        at: &Attempt,
        is_usable: impl FnOnce(&T) -> bool,
        create: impl FnOnce(Arc<Attempt>) -> F,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>> + Send + 'static,
    {
        let mut outcome = match self.join_or_start(at, is_usable, create) {
            Ok(value) => return Ok(value),
            Err(outcome) => outcome,
        };
        let result = outcome.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        at.requeue();
        let cancelled = || Failure::new(Fault::Stale, "the runtime that was connecting shut down");
        result.unwrap_or_else(|| Err(cancelled()))
    }

    /// Starts to replace the value unless it `is_fresh`, and does not wait for the result.
    pub(crate) fn refresh<F>(
        &self,
        at: &Attempt,
        is_fresh: impl FnOnce(&T) -> bool,
        create: impl FnOnce(Arc<Attempt>) -> F,
    ) where
        F: Future<Output = Result<T, Failure>> + Send + 'static,
    {
        _ = self.join_or_start(at, is_fresh, create);
    }

    pub(crate) fn set(&self, value: T) {
        let _dropped_after_unlocking = self.0.lock().value().replace(value);
    }

    /// Discards the value if it meets `condition`, along with any replacement that is under way.
    pub(crate) fn discard_if(&self, condition: impl FnOnce(&T) -> bool) {
        let mut state = self.0.lock();
        let discarded = state.value().take_if(|value| condition(value));
        state.flight.take_if(|_| discarded.is_some());
        drop(state);
    }

    fn join_or_start<F>(
        &self,
        at: &Attempt,
        is_usable: impl FnOnce(&T) -> bool,
        create: impl FnOnce(Arc<Attempt>) -> F,
    ) -> Result<T, Outcome<T>>
    where
        F: Future<Output = Result<T, Failure>> + Send + 'static,
    {
        let mut state = self.0.lock();
        if let Some(value) = state.value().as_ref().filter(|value| is_usable(value)) {
            return Ok(value.clone());
        }
        let now = Instant::now();
        if let Some((outcome, overdue)) = &state.flight {
            if overdue.is_none_or(|overdue| now < overdue) {
                return Err(outcome.clone());
            }
        }
        let pause_until = state.pacer.blocked_until();
        state.pacer.record(at.timeout);
        let ((sender, outcome), start) = (watch::channel(None), pause_until.unwrap_or(now));
        state.flight = Some((outcome.clone(), start.checked_add(at.timeout)));
        drop(state);

        let at = Arc::new(at.at(&at.node, start));
        let work = CatchPanic::new(Box::pin(create(at.clone())));
        tokio::spawn(async move {
            if let Some(end) = pause_until {
                sleep_until(end).await;
            }
            sender.send_replace(Some(at.limit(work).await));
        });
        Err(outcome)
    }
}

impl<T> Default for SingleFlight<T> {
    fn default() -> Self {
        Self(Mutex::new(State { value: None, flight: None, pacer: Pacer::default() }))
    }
}

impl<T: Clone> State<T> {
    /// Collects the result of a task that has ended, and returns the value.
    fn value(&mut self) -> &mut Option<T> {
        let has_ended = |it: &Outcome<T>| it.has_changed().is_err() || it.borrow().is_some();
        if let Some((outcome, _)) = self.flight.take_if(|(outcome, _)| has_ended(outcome)) {
            if let Some(Ok(value)) = &*outcome.borrow() {
                self.value = Some(value.clone());
            }
        }
        &mut self.value
    }
}
