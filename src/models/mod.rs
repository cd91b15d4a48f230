//! Loom models of the real queue, handles and worker. Run them with `.ci/loom`.
//!
//! A lost wake-up shows as a deadlock, since every model waits for all its calls and workers.

mod paired;
pub(crate) mod runtime;
mod spawned;

use std::convert::Infallible;
use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::task::{Context, Poll};

use loom::future::block_on;
use tower_service::Service;

use crate::future::ResponseFuture;
use crate::{Coalesce, Count, Range};

fn model(body: impl Fn() + Send + Sync + 'static) {
    model_with_preemptions(3, body);
}

/// `LOOM_MAX_PREEMPTIONS` overrides the bound.
fn model_with_preemptions(bound: usize, body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(bound);
    builder.check(body);
}

/// An upstream that counts from 1. Its state is not loom's, so that it orders nothing.
#[derive(Default)]
struct Oracle {
    last: AtomicU64,
    hang_next: AtomicBool,
    in_flight: AtomicBool,
    overlapped: AtomicBool,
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

    fn assert_released(&self) {
        assert!(!self.overlapped.load(SeqCst), "two requests were alive at once");
        assert!(self.dropped.load(SeqCst) && !self.in_flight.load(SeqCst));
    }
}

impl Service<Count> for Upstream {
    type Response = Range<u64>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Range<u64>, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, count: Count) -> Self::Future {
        self.0.overlapped.fetch_or(self.0.in_flight.swap(true, SeqCst), SeqCst);
        let in_flight = InFlight(self.0.clone());
        let (first, hangs) = (self.0.take(count.into()), self.0.hang_next.swap(false, SeqCst));
        Box::pin(async move {
            let _in_flight = in_flight;
            if hangs {
                pending::<()>().await;
            }
            Ok(Range::starting_at(first, count).unwrap())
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
        self.0.in_flight.store(false, SeqCst);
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
