//! Loom models of the real channel, queue and worker. Run them with `.ci/loom`.
//!
//! A lost wake-up shows as a deadlock, since every model waits for all its calls and workers. Under
//! loom there are two lanes, which threads take in turn, and a page has two cells.

mod lanes;
mod paired;
mod spawned;
mod tracker;
mod waking;

use std::future::{pending, poll_fn};
use std::num::NonZeroUsize;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::task::{Context, Poll};

use loom::future::block_on;
use loom::thread::{self, JoinHandle};
use tower_service::Service;

use crate::future::ResponseFuture;
use crate::{Coalesce, CoalesceLayer, Count, Error, ErrorKind, Range, Worker};

type Layer = CoalesceLayer<Upstream>;

/// Runs a model with one request in flight, and with two. Where the worker has a thread of its
/// own, a third preemption takes many minutes.
fn model(body: fn(Layer)) {
    model_with_preemptions(2, body);
}

/// `LOOM_MAX_PREEMPTIONS` overrides the bound.
fn model_with_preemptions(bound: usize, body: fn(Layer)) {
    for max_in_flight in [1, 2] {
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound.get_or_insert(bound);
        builder.check(move || {
            LIMIT.set(max_in_flight as u64);
            body(Layer::new().max_in_flight(NonZeroUsize::new(max_in_flight).unwrap()));
        });
    }
}

// Loom runs all threads of a model on one real thread.
std::thread_local!(static LIMIT: std::cell::Cell<u64> = const { std::cell::Cell::new(1) });

fn pair(layer: Layer) -> (Arc<Oracle>, Coalesce<u64>, Worker<Upstream>) {
    let (oracle, upstream) = Oracle::new();
    let (clock, worker) = layer.pair(upstream);
    (oracle, clock, worker)
}

/// An upstream that counts from 1. It uses the standard library's atomics, so that it adds no
/// synchronization that loom can see.
#[derive(Default)]
struct Oracle {
    last: AtomicU64,
    hang_next: AtomicBool,
    /// Requests sent from this thread hang.
    hangs_on: std::sync::Mutex<Option<thread::ThreadId>>,
    fail_next: AtomicBool,
    grants_one: AtomicBool,
    in_flight: AtomicU64,
    most_in_flight: AtomicU64,
    dropped: AtomicBool,
}

struct Upstream(Arc<Oracle>);

struct InFlight(Arc<Oracle>);

impl Oracle {
    fn new() -> (Arc<Self>, Upstream) {
        let oracle = Arc::new(Self::default());
        (oracle.clone(), Upstream(oracle))
    }

    fn take(&self, count: u64) -> u64 {
        self.last.fetch_add(count, SeqCst) + 1
    }

    fn assert_within_limit(&self) {
        assert!(self.most_in_flight.load(SeqCst) <= LIMIT.get(), "too many requests were alive");
    }

    fn assert_released(&self) {
        self.assert_within_limit();
        assert!(self.dropped.load(SeqCst) && self.in_flight.load(SeqCst) == 0);
    }
}

impl Service<Count> for Upstream {
    type Response = Range<u64>;
    type Error = &'static str;
    type Future = Pin<Box<dyn Future<Output = Result<Range<u64>, &'static str>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), &'static str>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, count: Count) -> Self::Future {
        self.0.most_in_flight.fetch_max(self.0.in_flight.fetch_add(1, SeqCst) + 1, SeqCst);
        let in_flight = InFlight(self.0.clone());
        let count = if self.0.grants_one.load(SeqCst) { Count::ONE } else { count };
        let fails = self.0.fail_next.swap(false, SeqCst);
        let (first, hangs) = (self.0.take(count.into()), self.0.hang_next.swap(false, SeqCst));
        let hangs = hangs || *self.0.hangs_on.lock().unwrap() == Some(thread::current().id());
        Box::pin(async move {
            let _in_flight = in_flight;
            if hangs {
                pending::<()>().await;
            }
            if fails { Err("outage") } else { Ok(Range::starting_at(first, count).unwrap()) }
        })
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.0.dropped.store(true, SeqCst);
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, SeqCst);
    }
}

async fn ready_call(clock: &mut Coalesce<u64>) -> ResponseFuture<u64> {
    poll_fn(|cx| clock.poll_ready(cx)).await.unwrap();
    clock.call(())
}

fn fresh(clock: &Coalesce<u64>) -> u64 {
    block_on(clock.fresh()).unwrap()
}

/// Polls once, for a task that will never run again.
fn poll_once<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(std::task::Waker::noop()))
}
