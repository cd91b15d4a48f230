//! An upstream that does as a test says, and checks that it is used as tower and the promises ask.

use std::ops::RangeInclusive;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};
use std::{cell::Cell, marker::PhantomData, mem, panic, thread};

use tower::{BoxError, Service};
use tower_coalesce::{Count, Range};

use super::Outage;

/// The test's end. Dropping it fails the test if the upstream was misused.
pub struct Script(Arc<Mutex<State>>);

/// The coalescer's end, which is neither `Clone` nor `Sync`.
pub struct Upstream {
    state: Arc<Mutex<State>>,
    readied: bool,
    not_sync: PhantomData<Cell<()>>,
}

pub struct Request(Arc<Mutex<State>>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    ErrorInPollReady,
    PanicInPollReady,
    PanicInCall,
    PanicInFuture,
    PanicInFutureDrop,
    PanicInServiceDrop,
}

#[derive(Default)]
struct State {
    counts: Vec<u32>,
    readiness_polls: usize,
    unready: bool,
    in_flight: bool,
    dropped: bool,
    reply: Option<Result<Range<u64>, BoxError>>,
    fault: Option<Fault>,
    waker: Option<Waker>,
    // Recorded and not asserted, since the coalescer would contain the panic.
    misuse: Option<&'static str>,
}

impl Script {
    pub fn new() -> (Self, Upstream) {
        let state = Arc::<Mutex<State>>::default();
        (Self(state.clone()), Upstream { state, readied: false, not_sync: PhantomData })
    }

    /// The count of each request so far.
    pub fn counts(&self) -> Vec<u32> {
        self.state().counts.clone()
    }

    /// The count of the request whose future is alive.
    pub fn in_flight(&self) -> Option<u32> {
        let state = self.state();
        state.counts.last().copied().filter(|_| state.in_flight)
    }

    pub fn readiness_polls(&self) -> usize {
        self.state().readiness_polls
    }

    pub fn is_dropped(&self) -> bool {
        self.state().dropped
    }

    pub fn set_ready(&self, ready: bool) {
        self.change(|state| state.unready = !ready);
    }

    /// Strikes once, at the next chance.
    pub fn inject(&self, fault: Fault) {
        self.change(|state| state.fault = Some(fault));
    }

    #[track_caller]
    pub fn grant(&self, values: RangeInclusive<u64>) {
        self.reply(Ok(values.try_into().unwrap()));
    }

    #[track_caller]
    pub fn fail(&self, error: impl Into<BoxError>) {
        self.reply(Err(error.into()));
    }

    #[track_caller]
    fn reply(&self, reply: Result<Range<u64>, BoxError>) {
        assert!(self.in_flight().is_some(), "no request is in flight");
        self.change(|state| state.reply = Some(reply));
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state();
        change(&mut state);
        let waker = state.waker.take();
        drop(state);
        waker.into_iter().for_each(Waker::wake);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        let misuse = self.state().misuse;
        assert!(thread::panicking() || misuse.is_none(), "upstream misused: {misuse:?}");
    }
}

fn strikes(state: &Mutex<State>, fault: Fault) -> bool {
    state.lock().unwrap().fault.take_if(|injected| *injected == fault).is_some()
}

fn maybe_panic(state: &Mutex<State>, fault: Fault) {
    if strikes(state, fault) {
        // Bypasses the panic hook, whose output would bury a real failure.
        panic::resume_unwind(Box::new(format!("injected {fault:?}")));
    }
}

impl Service<Count> for Upstream {
    type Response = Range<u64>;
    type Error = BoxError;
    type Future = Request;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        maybe_panic(&self.state, Fault::PanicInPollReady);
        if strikes(&self.state, Fault::ErrorInPollReady) {
            return Poll::Ready(Err(Outage(0).into()));
        }
        let mut state = self.state.lock().unwrap();
        state.readiness_polls += 1;
        if state.in_flight {
            state.misuse = Some("readiness polled during a request");
        }
        if state.unready {
            state.waker = Some(cx.waker().clone());
            return Poll::Pending;
        }
        self.readied = true;
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, count: Count) -> Request {
        maybe_panic(&self.state, Fault::PanicInCall);
        let mut state = self.state.lock().unwrap();
        if !mem::take(&mut self.readied) {
            state.misuse = Some("called without being ready");
        }
        if mem::replace(&mut state.in_flight, true) {
            state.misuse = Some("two requests alive");
        }
        state.counts.push(count.get());
        Request(self.state.clone())
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.state.lock().unwrap().dropped = true;
        maybe_panic(&self.state, Fault::PanicInServiceDrop);
    }
}

impl Future for Request {
    type Output = Result<Range<u64>, BoxError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        maybe_panic(&self.0, Fault::PanicInFuture);
        let mut state = self.0.lock().unwrap();
        state.waker = Some(cx.waker().clone());
        state.reply.take().map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        let mut state = self.0.lock().unwrap();
        (state.in_flight, state.reply, state.waker) = (false, None, None);
        drop(state);
        maybe_panic(&self.0, Fault::PanicInFutureDrop);
    }
}
