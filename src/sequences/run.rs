//! A *run* is one execution of a future whose result several callers share.
//!
//! No task is spawned. Whichever caller is polled drives the future. `futures::future::Shared`
//! works the same way, but it can lose a wake-up: if the future is woken during one caller's poll
//! and that caller is then dropped, the other callers are never woken.

use std::collections::BTreeMap;
use std::mem;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Wake, Waker, ready};

use crate::error::Error;
use crate::util::budget::Budget;
use crate::util::sync::Mutex;
use crate::util::unwind::{contain, wake_all};

pub(super) type BoxFuture<V> = Pin<Box<dyn Future<Output = Result<V, Error>> + Send>>;

/// The waiters own the run, so the future is dropped with the last waiter.
pub(super) struct Run<V> {
    /// `None` while a waiter polls it, and once it has ended.
    future: Mutex<Option<BoxFuture<V>>>,
    result: OnceLock<Result<V, Error>>,
    /// A separate allocation, because the future holds it as its waker.
    signal: Arc<Signal>,
}

#[derive(Default)]
struct Signal(Mutex<SignalState>);

#[derive(Default)]
struct SignalState {
    wakers: BTreeMap<u64, Waker>,
    next_number: u64,
    /// Whether the future was woken since its last poll began.
    is_woken: bool,
}

/// One caller's wait for the result.
pub(super) struct Waiter<V> {
    run: Arc<Run<V>>,
    number: u64,
    budget: Budget,
}

impl<V> Run<V> {
    pub(super) fn new(future: BoxFuture<V>) -> Self {
        Self { future: Mutex::new(Some(future)), result: OnceLock::new(), signal: Arc::default() }
    }

    pub(super) fn wait(self: Arc<Self>) -> Waiter<V> {
        let mut state = self.signal.0.lock();
        state.next_number += 1;
        let number = state.next_number;
        drop(state);
        Waiter { run: self, number, budget: Budget::default() }
    }

    /// Polls the future, unless another waiter is doing so.
    fn drive(&self) {
        let Some(mut future) = self.future.lock().take() else { return };
        self.signal.0.lock().is_woken = false;
        let waker = Waker::from(self.signal.clone());
        let poll = contain(|| future.as_mut().poll(&mut Context::from_waker(&waker)));
        match poll.unwrap_or_else(|panic| Poll::Ready(Err(Error::panicked(panic)))) {
            Poll::Ready(result) => _ = self.result.set(result),
            Poll::Pending => {
                *self.future.lock() = Some(future);
                // A waiter that was woken during this poll may have found no future to poll. Wake
                // the waiters again in that case.
                if !self.signal.0.lock().is_woken {
                    return;
                }
            }
        }
        waker.wake();
    }
}

impl<V> Drop for Run<V> {
    fn drop(&mut self) {
        let future = self.future.lock().take();
        let _ = contain(|| drop(future));
    }
}

impl Wake for Signal {
    /// Wakes every waiter, since any one of them may never be polled again.
    fn wake(self: Arc<Self>) {
        let mut state = self.0.lock();
        state.is_woken = true;
        let wakers = mem::take(&mut state.wakers);
        drop(state);
        wake_all(wakers.into_values());
    }
}

impl<V: Clone> Future for Waiter<V> {
    type Output = Result<V, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { run, number, budget } = self.get_mut();
        if run.result.get().is_none() {
            let waker = cx.waker().clone();
            let _old = run.signal.0.lock().wakers.insert(*number, waker);
            run.drive();
        }
        let Some(result) = run.result.get() else { return Poll::Pending };
        if result.is_err() {
            ready!(budget.poll_spend(cx));
        }
        Poll::Ready(result.clone())
    }
}

impl<V> Drop for Waiter<V> {
    fn drop(&mut self) {
        let _waker = self.run.signal.0.lock().wakers.remove(&self.number);
    }
}
