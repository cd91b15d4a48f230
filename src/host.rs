//! Runs a worker on its callers' Tokio runtime.
//!
//! The worker lives here and not in the task that polls it, so it outlives a runtime, and can be
//! taken over from one that nobody drives any more.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tower_service::Service;

use crate::contain::wake_all;
use crate::queue::Wakers;
use crate::runtime::{self, Runtime};
use crate::shared::Shared;
use crate::sync::{AtomicU64, Mutex, MutexGuard, Ordering};
use crate::{Count, Error, Worker};

const NO_RUNTIME: &str = "no tokio runtime to run the coalescer's worker on";
const SHUT_DOWN: &str = "the tokio runtime of the coalescer's worker shut down";

pub(crate) struct Host<S: Service<Count>> {
    shared: Arc<Shared>,
    /// Held for a whole turn, and contended only while one task takes over from another.
    worker: Mutex<Pin<Box<Worker<S>>>>,
    /// Where the current task is, if there is one. Locked before the queue, never after.
    seat: Mutex<Option<Seat>>,
    /// The number of the current task. Written under `seat`.
    generation: AtomicU64,
}

struct Seat {
    runtime: runtime::Id,
    has_own_threads: bool,
}

struct Task<S: Service<Count>> {
    host: Arc<Host<S>>,
    generation: u64,
}

impl<S: Service<Count>> Host<S> {
    pub(crate) fn new(shared: Arc<Shared>, upstream: S) -> Self {
        let worker = Worker::new(shared.clone(), upstream, runtime::defer);
        Self {
            shared,
            worker: Mutex::new(Box::pin(worker)),
            seat: Mutex::new(None),
            generation: AtomicU64::new(0),
        }
    }

    /// Sees to it that a task will serve the callers who wait, or else fails them. Called by each
    /// caller who found nobody waiting, after it has joined the queue.
    pub(crate) fn summon(self: &Arc<Self>)
    where
        S: 'static,
        Worker<S>: Future<Output = ()> + Send,
    {
        let runtime = Runtime::current();
        let mut seat = self.seat.lock();
        let runtime = match (&*seat, runtime) {
            (None, None) => return self.vacate(seat, NO_RUNTIME),
            (Some(_), None) => return,
            (Some(seat), Some(runtime)) if seat.serves(&runtime) => return,
            (_, Some(runtime)) => runtime,
        };
        *seat = Some(Seat { runtime: runtime.id(), has_own_threads: runtime.has_own_threads() });
        let generation = self.generation.fetch_add(1, Ordering::Relaxed) + 1;
        let superseded = self.shared.with(|queue| queue.take_worker_waker());
        drop(seat);

        wake_all(superseded);
        runtime.spawn(Task { host: self.clone(), generation });
    }

    /// Both steps happen under `seat`. So a caller either is failed here, or finds the seat empty
    /// and starts a task.
    fn vacate(&self, mut seat: MutexGuard<'_, Option<Seat>>, why: &'static str) {
        *seat = None;
        let (error, mut wakers) = (Error::runtime(why), Wakers::default());
        self.shared.answer(&mut wakers, |queue, wakers| queue.fail_all(&error, wakers));
        drop(seat);
        wakers.wake();
    }
}

impl Seat {
    /// A worker that is sure to be run does not move to a runtime that may stop being driven.
    fn serves(&self, caller: &Runtime) -> bool {
        self.runtime == caller.id() || (self.has_own_threads && !caller.has_own_threads())
    }
}

impl<S: Service<Count>> Task<S> {
    fn is_superseded(&self) -> bool {
        self.host.generation.load(Ordering::Relaxed) != self.generation
    }
}

impl<S: Service<Count>> Future for Task<S>
where
    Worker<S>: Future<Output = ()>,
{
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let mut worker = self.host.worker.lock();
        // Checked first, so as not to replace the successor's waker with this task's. Checked
        // again, since a successor that came during the turn may have found no waker to wake.
        if self.is_superseded() || worker.as_mut().poll(cx).is_ready() || self.is_superseded() {
            return Poll::Ready(());
        }
        Poll::Pending
    }
}

impl<S: Service<Count>> Drop for Task<S> {
    fn drop(&mut self) {
        let seat = self.host.seat.lock();
        if self.is_superseded() {
            return;
        }
        self.host.vacate(seat, SHUT_DOWN);
        // Waiting could deadlock: a dead runtime drops a task inside `spawn`, which a waker may
        // reach from within a turn. If this fails, the next turn drops the request.
        if let Some(mut worker) = self.host.worker.try_lock() {
            worker.as_mut().drop_unwanted_request();
        }
    }
}
