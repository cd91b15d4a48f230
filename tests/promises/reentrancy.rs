//! Wakers and upstreams that call back into the layer.

use std::pin::Pin;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;
use std::{mem, panic, thread};

use futures::FutureExt;
use tokio_test::{assert_pending, assert_ready_err, assert_ready_ok};
use tower::{Layer, Service};
use tower_coalesce::future::ResponseFuture;
use tower_coalesce::{Coalesce, CoalesceLayer, Count, Range, RangeError};

use crate::support::*;

/// Turns a deadlock into a failure.
fn without_deadlock(test: impl FnOnce() + Send + 'static) {
    let (alive, ended) = mpsc::channel::<()>();
    let thread = thread::spawn(move || {
        let _alive = alive;
        test();
    });
    assert_ne!(ended.recv_timeout(Duration::from_secs(30)), Err(RecvTimeoutError::Timeout));
    thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload));
}

#[test]
fn wakers_may_use_the_layer_whenever_they_are_woken_cloned_or_dropped() {
    without_deadlock(|| {
        let (upstream, service) = Script::new();
        let (clock, mut worker) = CoalesceLayer::new().max_queued(limit(1)).pair(service);
        let events = Arc::new(Mutex::new(Vec::new()));
        // Two, since a waker that does not change is not replaced.
        let wakers = [(); 2].map(|()| {
            let (clock, events) = (clock.clone(), events.clone());
            hooked(move |event| {
                clock.stats();
                events.lock().unwrap().push(event);
            })
        });
        let [mut a, mut b] = wakers.each_ref().map(Context::from_waker);
        let [mut caller, mut parked, mut dropped] = [(); 3].map(|()| clock.clone());

        assert_pending!(worker.poll_unpin(&mut a));
        assert_pending!(worker.poll_unpin(&mut b));
        assert_ready_ok!(caller.poll_ready(&mut a));
        let mut cancelled = caller.call(());
        assert_pending!(cancelled.poll_unpin(&mut b));
        assert_pending!(dropped.poll_ready(&mut a));
        assert_pending!(parked.poll_ready(&mut a));
        assert_pending!(parked.poll_ready(&mut b));
        drop((dropped, cancelled));

        assert_ready_ok!(parked.poll_ready(&mut a));
        let mut served = parked.call(());
        assert_pending!(parked.poll_ready(&mut a));
        assert_pending!(worker.poll_unpin(&mut a));
        upstream.grant(1..=1);
        assert_pending!(worker.poll_unpin(&mut b));
        assert_eq!(assert_ready_ok!(served.poll_unpin(&mut b)), 1);

        assert_ready_ok!(caller.poll_ready(&mut a));
        assert_ready_ok!(parked.poll_ready(&mut a));
        let mut failed = caller.call(());
        assert_pending!(caller.poll_ready(&mut a));
        drop(worker);
        assert_ready_err!(failed.poll_unpin(&mut a));
        assert_ready_err!(caller.poll_ready(&mut a));
        assert_ready_err!(parked.call(()).poll_unpin(&mut a));

        let events = events.lock().unwrap().clone();
        assert!([Event::Wake, Event::Clone, Event::Drop].iter().all(|e| events.contains(e)));
    });
}

#[test]
fn call_made_by_a_waker_gets_a_request_of_its_own() {
    for trigger in [Event::Wake, Event::Clone, Event::Drop] {
        without_deadlock(move || {
            let mut rig = Rig::new();
            let inner = Arc::new(Mutex::new(None));
            let (clock, slot) = (rig.clock.clone(), inner.clone());
            let waker = hooked(move |event| {
                if event == trigger {
                    slot.lock().unwrap().get_or_insert_with(|| waiting(clock.clone().call(())));
                }
            });
            let mut outer = rig.clock.call(());
            rig.run();
            assert_pending!(outer.poll_unpin(&mut Context::from_waker(&waker)));
            if trigger == Event::Drop {
                assert_pending!(Probe::default().enter(|cx| outer.poll_unpin(cx)));
            }
            rig.grant(1..=5);
            rig.grant(6..=6);
            let inner = inner.lock().unwrap().take().unwrap();
            assert_eq!((outer.now_or_never().unwrap().unwrap(), value(inner)), (1, 6));
        });
    }
}

#[test]
fn waker_may_collect_its_own_answer_and_drop_a_neighbour() {
    without_deadlock(|| {
        let mut rig = Rig::new();
        let (mut own, neighbour, last) = (rig.clock.call(()), rig.call(), rig.call());
        let held = Arc::new(Mutex::new(None::<(ResponseFuture<u64>, Call)>));
        let (slot, (report, reported)) = (held.clone(), mpsc::channel());
        let waker = hooked(move |event| {
            if event == Event::Wake {
                let (own, _neighbour) = slot.lock().unwrap().take().unwrap();
                report.send(own.now_or_never()).unwrap();
            }
        });
        assert_pending!(own.poll_unpin(&mut Context::from_waker(&waker)));
        *held.lock().unwrap() = Some((own, neighbour));
        rig.grant(1..=3);
        assert_eq!(reported.try_recv().unwrap().unwrap().unwrap(), 1);
        assert_eq!((value(last), rig.stats().discarded_values), (3, 1));
    });
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Moment {
    PollReady,
    Call,
    Poll,
    Drop,
}

type Callback = (Moment, Box<dyn FnOnce() + Send>);

/// An upstream that runs a callback at a chosen moment. It grants surplus values, so a call that
/// wrongly joined the request would be served.
#[derive(Clone, Default)]
struct Meddler {
    callback: Arc<Mutex<Option<Callback>>>,
    next: u64,
}

struct Reply(Meddler);

impl Meddler {
    fn plan(&self, moment: Moment, callback: impl FnOnce() + Send + 'static) {
        *self.callback.lock().unwrap() = Some((moment, Box::new(callback)));
    }

    fn reach(&self, now: Moment) {
        let callback = self.callback.lock().unwrap().take_if(|(moment, _)| *moment == now);
        callback.into_iter().for_each(|(_, callback)| callback());
    }
}

impl Service<Count> for Meddler {
    type Response = Range<u64>;
    type Error = RangeError;
    type Future = Reply;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), RangeError>> {
        self.reach(Moment::PollReady);
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Count) -> Reply {
        self.reach(Moment::Call);
        let next = Self { next: self.next + 100, ..self.clone() };
        Reply(mem::replace(self, next))
    }
}

impl Future for Reply {
    type Output = Result<Range<u64>, RangeError>;

    fn poll(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.reach(Moment::Poll);
        Poll::Ready(Range::starting_at(self.0.next, count(100)))
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        self.0.reach(Moment::Drop);
    }
}

fn at_each_moment<F: Future<Output = ()>>(
    test: impl Fn(Moment, Meddler, Coalesce<u64>) -> F + Send + 'static,
) {
    without_deadlock(move || {
        for moment in [Moment::PollReady, Moment::Call, Moment::Poll, Moment::Drop] {
            let upstream = Meddler::default();
            let clock = CoalesceLayer::new().layer(upstream.clone());
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            runtime.block_on(test(moment, upstream, clock));
        }
    });
}

#[test]
fn call_made_by_the_upstream_joins_only_a_request_that_is_not_yet_sent() {
    at_each_moment(|moment, upstream, clock| async move {
        let (mut handle, (report, reported)) = (clock.clone(), mpsc::channel());
        upstream.plan(moment, move || report.send(handle.call(())).unwrap());
        assert_eq!(clock.fresh().await.unwrap(), 0);
        let expected = if moment == Moment::PollReady { 1 } else { 100 };
        assert_eq!(reported.try_recv().unwrap().await.unwrap(), expected, "{moment:?}");
    });
}

#[test]
fn upstream_may_cancel_its_only_caller_and_call_in_its_place() {
    at_each_moment(|moment, upstream, mut clock| async move {
        let (cancelled, (report, reported)) = (clock.call(()), tokio::sync::oneshot::channel());
        upstream.plan(moment, move || {
            drop(cancelled);
            report.send(clock.call(())).unwrap();
        });
        let expected = if moment == Moment::PollReady { 0 } else { 100 };
        assert_eq!(reported.await.unwrap().await.unwrap(), expected, "{moment:?}");
    });
}

/// The waker is cloned after the queue was seen to be full, and before the handle parks.
#[test]
fn capacity_freed_just_before_a_handle_parks_is_not_missed() {
    without_deadlock(|| {
        let rig = Rig::queueing(1);
        let fills = Mutex::new(Some(rig.call()));
        let waker = hooked(move |_| drop(fills.lock().unwrap().take()));
        assert_ready_ok!(rig.clock.clone().poll_ready(&mut Context::from_waker(&waker)));
    });
}
