//! The wake queue under a real worker, polled by hand with a paused clock.

use std::cell::Cell;
use std::future::{Ready, ready};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Wake, Waker};

use allocation_counter::measure;
use futures::FutureExt;
use tokio_test::task::{self, Spawn};
use tokio_test::{assert_pending, assert_ready_ok};
use tower::util::{ServiceFn, service_fn};
use tower_service::Service;

use super::{IDLE_FOR, WakeQueue};
use crate::future::ResponseFuture;
use crate::util::clock::PAUSED;
use crate::{Coalesce, CoalesceLayer, Count, Range, RangeError, Worker};

type Upstream = ServiceFn<fn(Count) -> Ready<Result<Range<u64>, RangeError>>>;

thread_local!(static HAS_IDLE_THREAD: Cell<bool> = const { Cell::new(false) });

struct Rig {
    clock: Coalesce<u64>,
    worker: Worker<Upstream>,
    wake_queue: WakeQueue,
    task: Spawn<()>,
}

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

impl Rig {
    fn new(layer: CoalesceLayer<Upstream>) -> Self {
        let upstream: Upstream = service_fn(|count| ready(Range::starting_at(1, count)));
        let (clock, worker) = layer.allow_unordered(true).regroup(false).pair(upstream);
        let wake_queue = WakeQueue::new(|| HAS_IDLE_THREAD.get());
        Self { clock, worker, wake_queue, task: task::spawn(()) }
    }

    fn call(&mut self, waker: &Waker) -> ResponseFuture<u64> {
        let mut call = self.clock.call(());
        assert_pending!(call.poll_unpin(&mut Context::from_waker(waker)));
        call
    }

    fn callers(&mut self, callers: usize) -> Vec<Spawn<ResponseFuture<u64>>> {
        let mut calls: Vec<_> = (0..callers).map(|_| task::spawn(self.clock.call(()))).collect();
        calls.iter_mut().for_each(|call| assert_pending!(call.poll()));
        calls
    }

    /// Returns whether the worker woke itself.
    fn poll(&mut self) -> bool {
        let wake_queue = Some(&mut self.wake_queue);
        assert_pending!(self.task.enter(|cx, _| self.worker.poll_with(cx, wake_queue)));
        self.task.is_woken()
    }
}

/// Also checks that the woken tasks are the first ones.
fn woken<T>(tasks: &[Spawn<T>]) -> usize {
    assert!(tasks.is_sorted_by_key(|task| !task.is_woken()));
    tasks.iter().filter(|task| task.is_woken()).count()
}

#[test]
fn each_poll_wakes_the_128_oldest_callers_and_the_next_request_does_not_wait() {
    let mut rig = Rig::new(CoalesceLayer::new());
    let mut calls = rig.callers(200);
    assert_eq!((rig.poll(), woken(&calls)), (true, 128));
    calls.extend(rig.callers(100));
    assert_eq!((rig.poll(), woken(&calls)), (true, 256));
    assert_eq!(rig.clock.stats().requests, 2);
    assert_eq!((rig.poll(), woken(&calls)), (false, 300));
}

#[test]
fn parked_handles_count_towards_the_limit() {
    let mut rig = Rig::new(CoalesceLayer::new().max_queued(200.try_into().unwrap()));
    let _calls: Vec<_> = (0..200).map(|_| rig.clock.call(())).collect();
    let mut handles = vec![rig.clock.clone(); 200];
    let park = |handle: &mut Coalesce<u64>| {
        let mut task = task::spawn(());
        assert_pending!(task.enter(|cx, _| handle.poll_ready(cx)));
        task
    };
    let parked: Vec<_> = handles.iter_mut().map(park).collect();
    assert_eq!((rig.poll(), woken(&parked)), (true, 128));
    assert_eq!((rig.poll(), woken(&parked)), (false, 200));
}

#[test]
fn all_callers_are_woken_at_once_for_a_moment_after_a_thread_was_idle() {
    let mut rig = Rig::new(CoalesceLayer::new());
    for (has_idle_thread, expected) in [(true, 300), (false, 300), (false, 128)] {
        HAS_IDLE_THREAD.set(has_idle_thread);
        let calls = rig.callers(300);
        rig.poll();
        assert_eq!(woken(&calls), expected);
        PAUSED.set(PAUSED.get() + IDLE_FOR / 2);
    }
}

#[test]
fn wakers_of_a_task_that_awaits_many_calls_do_not_accumulate() {
    let mut rig = Rig::new(CoalesceLayer::new());
    let task = Arc::new(Flag::default());
    for _ in 0..10 {
        let calls: Vec<_> = (0..1_000).map(|_| rig.call(&task.clone().into())).collect();
        rig.poll();
        assert!(task.0.swap(false, Relaxed) && Arc::strong_count(&task) <= 1_001);
        calls.into_iter().for_each(|call| _ = call.now_or_never().unwrap().unwrap());
    }
    assert_eq!((rig.poll(), Arc::strong_count(&task)), (false, 1));
}

#[test]
fn steady_batches_allocate_nothing_and_a_burst_is_freed() {
    let mut rig = Rig::new(CoalesceLayer::new());
    let mut calls = Vec::new();
    let mut serve = |rig: &mut Rig, callers| {
        calls.extend((0..callers).map(|_| rig.call(Waker::noop())));
        while rig.poll() {}
        for mut call in calls.drain(..) {
            assert_ready_ok!(call.poll_unpin(&mut Context::from_waker(Waker::noop())));
        }
    };
    (0..5).for_each(|_| serve(&mut rig, 1_024));
    assert_eq!(measure(|| (0..5).for_each(|_| serve(&mut rig, 1_024))).count_total, 0);

    serve(&mut rig, 100_000);
    let kept = -measure(|| drop(rig.wake_queue)).bytes_current;
    assert!((1..=32 * 1_024).contains(&kept), "{kept} bytes");
}
