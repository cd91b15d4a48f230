//! Regrouping through a real worker, polled by hand under a paused clock.

use std::num::NonZeroUsize;
use std::task::Poll;
use std::time::Duration;

use futures::FutureExt;
use tokio_test::assert_pending;
use tokio_test::task::{self, Spawn};
use tower_service::Service;
use tower_test::mock::{self, Mock, SendResponse};

use crate::future::ResponseFuture;
use crate::util::clock::PAUSED;
use crate::{Coalesce, CoalesceLayer, Count, Range, Worker};

const ROUND_TRIP: Duration = Duration::from_millis(1);

type Upstream = Mock<Count, Range<u64>>;
type Calls = Vec<ResponseFuture<u64>>;

struct Rig {
    clock: Coalesce<u64>,
    worker: Spawn<Worker<Upstream>>,
    upstream: Spawn<mock::Handle<Count, Range<u64>>>,
    request: Option<(Count, SendResponse<Range<u64>>)>,
    next_value: u64,
    /// The calls in flight, the queued calls, and the calls that the last reply answered.
    counted: Calls,
    queued: Calls,
    answered: Calls,
}

impl Rig {
    /// Creates a rig with one request in flight for `callers`.
    fn new(layer: CoalesceLayer<Upstream>, callers: usize) -> Self {
        let (service, upstream) = mock::pair();
        let (clock, worker) = layer.pair(service);
        let mut rig = Self {
            clock,
            worker: task::spawn(worker),
            upstream: task::spawn(upstream),
            request: None,
            next_value: 0,
            counted: Vec::new(),
            queued: Vec::new(),
            answered: Vec::new(),
        };
        rig.call(callers);
        rig.turn();
        rig
    }

    /// Creates a rig that has just answered `callers`, and has one more call queued.
    fn answered(callers: usize) -> Self {
        let mut rig = Self::new(CoalesceLayer::new(), callers);
        rig.call(1);
        rig.reply();
        rig
    }

    fn call(&mut self, callers: usize) {
        self.queued.extend((0..callers).map(|_| self.clock.call(())));
    }

    fn collect(&mut self, callers: usize) {
        for call in self.answered.drain(..callers) {
            call.now_or_never().unwrap().unwrap();
        }
    }

    fn come_back(&mut self, callers: usize) {
        self.collect(callers);
        self.call(callers);
    }

    fn reply(&mut self) {
        self.reply_with(self.counted.len());
    }

    fn reply_with(&mut self, values: usize) {
        pass(ROUND_TRIP);
        let range = Range::starting_at(self.next_value, count(values)).unwrap();
        self.next_value = range.last() + 1;
        self.request.take().unwrap().1.send_response(range);
        self.answered.append(&mut self.counted);
        self.turn();
    }

    fn turn(&mut self) {
        assert_pending!(self.worker.poll());
        if let Poll::Ready(request) = self.upstream.enter(|_, mut h| h.poll_request()) {
            self.request = request;
            self.counted.append(&mut self.queued);
        }
    }

    /// Takes turns until a request is sent, and runs `between` before each. Returns the number of
    /// turns.
    fn hold(&mut self, mut between: impl FnMut(&mut Self)) -> usize {
        let mut turns = 0;
        while self.request.is_none() {
            assert!(turns < 200 && self.worker.is_woken(), "the request is held forever");
            between(self);
            self.turn();
            turns += 1;
        }
        turns
    }

    /// One round trip, with 16 new callers. Returns whether it ended in a hold.
    fn round(&mut self, hold_succeeds: bool) -> bool {
        self.call(16);
        self.reply();
        let (is_held, answered) = (self.request.is_none(), self.answered.len());
        self.collect(answered);
        if is_held && hold_succeeds {
            self.call(answered);
        }
        self.hold(|_| {});
        is_held
    }

    fn asked_for(&self) -> Option<u32> {
        self.request.as_ref().map(|(count, _)| count.get())
    }
}

fn count(count: usize) -> Count {
    Count::new(count as u32).unwrap()
}

fn pass(time: Duration) {
    PAUSED.set(PAUSED.get() + time);
}

#[test]
fn two_groups_that_take_turns_become_one_and_stay_one() {
    let mut rig = Rig::new(CoalesceLayer::new(), 8);
    rig.call(8);
    for _ in 0..3 {
        rig.reply();
        let half = rig.answered.len() / 2;
        assert_eq!(rig.hold(|rig| rig.come_back(half)), 2);
        assert_eq!(rig.asked_for(), Some(16));
    }
}

#[test]
fn it_takes_two_answered_callers_to_hold() {
    assert_eq!(Rig::answered(1).asked_for(), Some(1));
    assert_eq!(Rig::answered(2).asked_for(), None);
}

#[test]
fn hold_ends_when_the_answered_callers_do_not_call_again() {
    assert_eq!(Rig::answered(8).hold(|rig| rig.collect(8)), 1);
}

#[test]
fn hold_waits_a_little_for_the_last_to_call_again() {
    let mut rig = Rig::answered(8);
    rig.collect(2);
    rig.come_back(6);
    rig.turn();
    assert_eq!(rig.hold(|rig| rig.call(2)), 1);
    assert_eq!(rig.asked_for(), Some(9));
}

#[test]
fn lone_call_is_sent_within_two_turns() {
    assert_eq!(Rig::answered(16).hold(|_| {}), 2);
}

#[test]
fn hold_ends_30_microseconds_after_the_last_answer_was_collected() {
    let mut rig = Rig::answered(16);
    for _ in 0..5 {
        pass(Duration::from_micros(100));
        rig.come_back(1);
        rig.turn();
    }
    assert_eq!(rig.hold(|_| pass(Duration::from_micros(10))), 3);
}

#[test]
fn hold_ends_128_turns_after_the_last_answer_was_collected() {
    let mut rig = Rig::answered(16);
    for _ in 0..5 {
        rig.come_back(1);
        rig.turn();
    }
    assert_eq!(rig.hold(|_| {}), 128);
}

#[test]
fn hold_skips_turns_for_25_nanoseconds_per_missing_caller() {
    for (nanoseconds, turns) in [(0, 1), (1_000, 3), (2_500, 1)] {
        let mut rig = Rig::answered(101);
        rig.come_back(1);
        rig.turn();
        rig.come_back(100);
        assert_eq!(rig.hold(|_| pass(Duration::from_nanos(nanoseconds))), turns);
    }
}

#[test]
fn hold_ends_if_the_clock_stops_while_turns_are_skipped() {
    let mut rig = Rig::answered(101);
    rig.come_back(1);
    rig.turn();
    pass(Duration::from_micros(1));
    assert_eq!(rig.hold(|_| {}), 1 + 128);
}

#[test]
fn no_turn_is_skipped_for_a_lone_call() {
    assert_eq!(Rig::answered(1000).hold(|_| pass(Duration::from_nanos(1))), 2);
}

#[test]
fn hold_ends_once_it_has_lasted_a_round_trip() {
    let slowly = |rig: &mut Rig| {
        pass(ROUND_TRIP / 3);
        rig.come_back(rig.answered.len() / 5);
    };
    assert_eq!(Rig::answered(1000).hold(slowly), 4);
}

#[test]
fn full_batch_or_full_queue_is_not_held() {
    let eight = NonZeroUsize::new(8).unwrap();
    for layer in [CoalesceLayer::new().max_batch(count(8)), CoalesceLayer::new().max_queued(eight)]
    {
        let mut rig = Rig::new(layer.clone(), 8);
        rig.call(8);
        rig.reply();
        assert_eq!(rig.asked_for(), Some(8));

        // New callers fill the capacity that the answered callers would need.
        let mut rig = Rig::new(layer, 4);
        rig.call(1);
        rig.reply();
        assert_eq!(rig.hold(|rig| rig.call(7)), 1);
    }
}

#[test]
fn groups_too_large_to_share_a_request_are_not_held() {
    let eight = NonZeroUsize::new(8).unwrap();
    for layer in [CoalesceLayer::new().max_batch(count(8)), CoalesceLayer::new().max_queued(eight)]
    {
        for (queued, asked_for) in [(3, None), (4, Some(4))] {
            let mut rig = Rig::new(layer.clone(), 5);
            rig.call(queued);
            rig.reply();
            assert_eq!(rig.asked_for(), asked_for);
        }
    }
}

#[test]
fn rest_of_a_short_reply_is_not_held() {
    let mut rig = Rig::new(CoalesceLayer::new(), 8);
    rig.reply_with(5);
    assert_eq!(rig.asked_for(), Some(3));
}

#[test]
fn failed_batch_is_not_waited_for() {
    let mut rig = Rig::new(CoalesceLayer::new(), 8);
    rig.call(1);
    rig.request.take().unwrap().1.send_error("outage");
    rig.turn();
    assert_eq!(rig.asked_for(), Some(1));
}

#[test]
fn nothing_is_held_while_many_older_answers_lie_uncollected() {
    for (uncollected, is_held) in [(2, true), (3, false)] {
        let mut rig = Rig::new(CoalesceLayer::new(), 1);
        for callers in [1, 1, 16].into_iter().skip(3 - uncollected) {
            rig.call(callers);
            rig.reply();
        }
        rig.call(1);
        rig.reply();
        assert_eq!(rig.request.is_none(), is_held, "{uncollected} uncollected");
    }
}

#[test]
fn cancelled_calls_are_not_taken_for_uncollected_answers() {
    let mut rig = Rig::new(CoalesceLayer::new(), 8);
    (0..8).for_each(|_| drop(rig.clock.call(())));
    rig.call(1);
    rig.reply();
    assert_eq!(rig.asked_for(), None);
}

#[test]
fn hold_does_not_wait_for_an_older_answer() {
    let mut rig = Rig::new(CoalesceLayer::new(), 1);
    rig.call(16);
    rig.reply();
    rig.reply();
    assert_eq!(rig.hold(|rig| rig.come_back(16)), 1);
}

/// Returns the number of batches between consecutive holds, when no caller calls again.
fn backoffs(rig: &mut Rig, holds: usize) -> Vec<usize> {
    let mut backoff = || (0..1000).position(|_| rig.round(false)).unwrap();
    (0..holds).map(|_| backoff()).collect()
}

#[test]
fn failed_holds_back_off_exponentially() {
    let mut rig = Rig::new(CoalesceLayer::new(), 16);
    assert_eq!(backoffs(&mut rig, 10), [0, 2, 6, 14, 30, 62, 126, 254, 256, 256]);
}

#[test]
fn successful_holds_slowly_reduce_the_backoff() {
    let mut rig = Rig::new(CoalesceLayer::new(), 16);
    assert_eq!(backoffs(&mut rig, 4), [0, 2, 6, 14]);
    assert_eq!((0..1000).position(|_| rig.round(true)), Some(30));
    // That success reduced the backoff from 30 to 26.
    assert_eq!(backoffs(&mut rig, 2), [0, 54]);
}

#[test]
fn hold_succeeds_if_three_quarters_are_back_within_a_round_trip() {
    for (back, time, succeeds) in [(12, 1, true), (11, 1, false), (16, 2, false)] {
        let mut rig = Rig::answered(16);
        rig.collect(16);
        rig.call(back);
        pass(ROUND_TRIP * time);
        rig.hold(|_| {});
        assert_eq!(rig.round(false), succeeds, "{back} back after {time} round trips");
    }
}

/// Tokio delivers its deferred wake-ups only once the task that blocks it has returned.
#[tokio::test]
async fn paired_worker_is_not_left_holding_when_another_executor_blocks_tokio() {
    assert_eq!(Rig::answered(16).hold(|_| {}), 2);
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn spawned_worker_ends_a_hold_unprompted() {
    use tower_layer::Layer;

    let (service, mut upstream) = mock::pair();
    let mut clock: Coalesce<u64> = CoalesceLayer::new().layer(service);
    let _never_collected = [clock.call(()), clock.call(())];
    let (asked, reply) = upstream.next_request().await.unwrap();
    let _queued = clock.call(());
    reply.send_response(Range::starting_at(0, asked).unwrap());
    let next = tokio::time::timeout(ROUND_TRIP, upstream.next_request()).await;
    assert_eq!(next.unwrap().unwrap().0, Count::ONE);
}
