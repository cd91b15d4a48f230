//! A scripted upstream. It also checks that the worker follows tower's contract and the promises.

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

/// Requests are numbered from 0, in the order in which they were sent.
pub struct Request {
    state: Arc<Mutex<State>>,
    number: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    ErrorInPollReady,
    PanicInPollReady,
    PanicInCall,
    PanicInFuture,
    PanicInFutureDrop,
    PanicInServiceDrop,
}

/// What the worker did to the upstream.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Use {
    PolledReady,
    Sent { count: u32 },
    TookReply { request: usize },
    MetPanic { request: usize },
    MetFatal(Fault),
}

#[derive(Default)]
struct State {
    counts: Vec<u32>,
    readiness_polls: usize,
    unready: bool,
    max_in_flight: usize,
    alive: Vec<Alive>,
    dropped: bool,
    fault: Option<Fault>,
    /// From `poll_ready`.
    waker: Option<Waker>,
    /// `None` until a test asks, as others measure memory.
    uses: Option<Vec<Use>>,
    // Recorded and not asserted, since the coalescer would contain the panic.
    misuse: Option<&'static str>,
}

struct Alive {
    number: usize,
    reply: Option<Result<Range<u64>, BoxError>>,
    waker: Option<Waker>,
}

impl State {
    fn request(&mut self, number: usize) -> &mut Alive {
        self.alive.iter_mut().find(|alive| alive.number == number).unwrap()
    }

    fn record(&mut self, used: Use) {
        self.uses.iter_mut().for_each(|uses| uses.push(used));
    }
}

impl Script {
    pub fn new() -> (Self, Upstream) {
        Self::allowing(1)
    }

    pub fn allowing(max_in_flight: usize) -> (Self, Upstream) {
        let state = Arc::new(Mutex::new(State { max_in_flight, ..State::default() }));
        (Self(state.clone()), Upstream { state, readied: false, not_sync: PhantomData })
    }

    /// The count of each request so far.
    pub fn counts(&self) -> Vec<u32> {
        self.state().counts.clone()
    }

    /// The count of the newest request whose future is alive.
    pub fn in_flight(&self) -> Option<u32> {
        let state = self.state();
        state.alive.last().map(|alive| state.counts[alive.number])
    }

    /// The numbers of the requests whose futures are alive.
    pub fn alive(&self) -> Vec<usize> {
        self.state().alive.iter().map(|alive| alive.number).collect()
    }

    /// The uses since this was last called. The first call starts the record.
    pub fn take_uses(&self) -> Vec<Use> {
        self.state().uses.replace(Vec::new()).unwrap_or_default()
    }

    pub fn readiness_polls(&self) -> usize {
        self.state().readiness_polls
    }

    pub fn is_dropped(&self) -> bool {
        self.state().dropped
    }

    pub fn set_ready(&self, ready: bool) {
        self.change(|state| {
            state.unready = !ready;
            state.waker.take()
        });
    }

    /// Injects a fault that triggers once, at the next opportunity.
    pub fn inject(&self, fault: Fault) {
        self.change(|state| {
            state.fault = Some(fault);
            let requests = state.alive.iter_mut().map(|alive| alive.waker.take());
            requests.chain([state.waker.take()]).flatten().collect::<Vec<_>>()
        });
    }

    /// Answers the newest request.
    #[track_caller]
    pub fn grant(&self, values: RangeInclusive<u64>) {
        self.grant_to(self.newest(), values);
    }

    #[track_caller]
    pub fn fail(&self, error: impl Into<BoxError>) {
        self.reply(self.newest(), Err(error.into()));
    }

    #[track_caller]
    pub fn grant_to(&self, request: usize, values: RangeInclusive<u64>) {
        self.reply(request, Ok(values.try_into().unwrap()));
    }

    #[track_caller]
    pub fn reply(&self, request: usize, reply: Result<Range<u64>, BoxError>) {
        assert!(self.alive().contains(&request), "request {request} is not in flight");
        self.change(|state| {
            let request = state.request(request);
            request.reply = Some(reply);
            request.waker.take()
        });
    }

    #[track_caller]
    fn newest(&self) -> usize {
        self.alive().pop().expect("no request is in flight")
    }

    /// Wakes the wakers that `change` returns, after releasing the lock.
    fn change<W: IntoIterator<Item = Waker>>(&self, change: impl FnOnce(&mut State) -> W) {
        let wakers = change(&mut self.state());
        wakers.into_iter().for_each(Waker::wake);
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

fn triggers(state: &Mutex<State>, fault: Fault, used: Option<Use>) -> bool {
    let mut state = state.lock().unwrap();
    let triggers = state.fault.take_if(|injected| *injected == fault).is_some();
    used.into_iter().filter(|_| triggers).for_each(|used| state.record(used));
    triggers
}

fn maybe_panic(state: &Mutex<State>, fault: Fault, used: Option<Use>) {
    if triggers(state, fault, used) {
        // Bypasses the panic hook, whose output would bury a real failure.
        panic::resume_unwind(Box::new(format!("injected {fault:?}")));
    }
}

fn fatal(fault: Fault) -> Option<Use> {
    Some(Use::MetFatal(fault))
}

impl Service<Count> for Upstream {
    type Response = Range<u64>;
    type Error = BoxError;
    type Future = Request;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        maybe_panic(&self.state, Fault::PanicInPollReady, fatal(Fault::PanicInPollReady));
        if triggers(&self.state, Fault::ErrorInPollReady, fatal(Fault::ErrorInPollReady)) {
            return Poll::Ready(Err(Outage(0).into()));
        }
        let mut state = self.state.lock().unwrap();
        state.readiness_polls += 1;
        state.record(Use::PolledReady);
        if state.alive.len() >= state.max_in_flight {
            state.misuse = Some("readiness polled when no request could be sent");
        }
        if state.unready {
            state.waker = Some(cx.waker().clone());
            return Poll::Pending;
        }
        self.readied = true;
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, count: Count) -> Request {
        maybe_panic(&self.state, Fault::PanicInCall, fatal(Fault::PanicInCall));
        let mut state = self.state.lock().unwrap();
        if !mem::take(&mut self.readied) {
            state.misuse = Some("called without being ready");
        }
        if state.alive.len() >= state.max_in_flight {
            state.misuse = Some("too many requests alive");
        }
        let number = state.counts.len();
        state.counts.push(count.get());
        state.alive.push(Alive { number, reply: None, waker: None });
        state.record(Use::Sent { count: count.get() });
        Request { state: self.state.clone(), number }
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.state.lock().unwrap().dropped = true;
        maybe_panic(&self.state, Fault::PanicInServiceDrop, None);
    }
}

impl Future for Request {
    type Output = Result<Range<u64>, BoxError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let request = self.number;
        maybe_panic(&self.state, Fault::PanicInFuture, Some(Use::MetPanic { request }));
        let mut state = self.state.lock().unwrap();
        let alive = state.request(request);
        alive.waker = Some(cx.waker().clone());
        let Some(reply) = alive.reply.take() else { return Poll::Pending };
        state.record(Use::TookReply { request });
        Poll::Ready(reply)
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        self.state.lock().unwrap().alive.retain(|alive| alive.number != self.number);
        maybe_panic(&self.state, Fault::PanicInFutureDrop, None);
    }
}
