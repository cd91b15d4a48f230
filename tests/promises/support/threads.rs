//! For tests that need real threads.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Barrier};
use std::time::Duration;
use std::{panic, thread};

use tokio::runtime::{Builder, Runtime};
use tower::Service;
use tower_coalesce::Coalesce;

/// Hundreds of times what any of these tests takes.
const STUCK: Duration = Duration::from_secs(15);

/// Runs `test` on a plain thread, and fails if it hangs.
#[track_caller]
pub fn watchdog(test: impl FnOnce() + Send + 'static) {
    let (running, ended) = mpsc::channel::<()>();
    let thread = thread::spawn(move || {
        let _running = running;
        test();
    });
    assert_eq!(ended.recv_timeout(STUCK), Err(RecvTimeoutError::Disconnected), "the test hangs");
    thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic));
}

/// A multi-thread runtime with two workers, whose threads are called `name`.
pub fn pool(name: &str) -> Runtime {
    Builder::new_multi_thread().worker_threads(2).thread_name(name).enable_time().build().unwrap()
}

type Job = Box<dyn FnOnce() + Send>;

/// Threads that run jobs on demand, so that a test controls which thread calls when.
pub struct Threads(Vec<mpsc::Sender<Job>>);

impl Threads {
    pub fn new(threads: usize) -> Self {
        let hire = |_| {
            let (jobs, inbox) = mpsc::channel::<Job>();
            thread::spawn(|| inbox.into_iter().for_each(|job| job()));
            jobs
        };
        Self((0..threads).map(hire).collect())
    }

    /// Runs `job` on one of the threads, whose numbers wrap around, and waits for it.
    pub fn on<R: Send + 'static>(
        &self,
        thread: usize,
        job: impl FnOnce() -> R + Send + 'static,
    ) -> R {
        self.start(thread, job).recv().unwrap()
    }

    /// Runs `job` on all the threads at once, and waits for them.
    pub fn together<R: Send + 'static>(
        &self,
        job: impl FnOnce() -> R + Clone + Send + 'static,
    ) -> Vec<R> {
        let barrier = Arc::new(Barrier::new(self.0.len()));
        let start = |thread| {
            let (barrier, job) = (barrier.clone(), job.clone());
            self.start(thread, move || {
                barrier.wait();
                job()
            })
        };
        let results: Vec<_> = (0..self.0.len()).map(start).collect();
        results.iter().map(|result| result.recv().unwrap()).collect()
    }

    /// Makes and drops calls on all threads until they have run concurrently, even on a busy
    /// machine. A coalescer gives threads separate lanes only after they have contended.
    pub fn contend(&self, clock: &Coalesce<u64>) {
        assert!(self.0.len() > 1);
        let (mut clock, bursts) = (clock.clone(), Arc::new(AtomicUsize::new(0)));
        let overlaps = Arc::new(AtomicUsize::new(0));
        self.together(move || {
            while overlaps.load(Ordering::SeqCst) < 40 {
                let before = bursts.fetch_add(1, Ordering::SeqCst);
                (0..16).for_each(|_| drop(clock.call(())));
                overlaps.fetch_add(
                    usize::from(bursts.load(Ordering::SeqCst) > before + 1),
                    Ordering::SeqCst,
                );
            }
        });
    }

    fn start<R: Send + 'static>(
        &self,
        thread: usize,
        job: impl FnOnce() -> R + Send + 'static,
    ) -> mpsc::Receiver<R> {
        let (done, result) = mpsc::channel();
        self.0[thread % self.0.len()].send(Box::new(move || done.send(job()).unwrap())).unwrap();
        result
    }
}
