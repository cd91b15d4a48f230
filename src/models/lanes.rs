//! Races around lanes and pages, with the worker's turns taken by hand.

use super::*;

/// Polls the worker on this thread until `call` is answered.
fn serve(worker: &mut Worker<Upstream>, mut call: ResponseFuture<u64>) -> Result<u64, Error> {
    for _ in 0..8 {
        if let Poll::Ready(answer) = poll_once(&mut call) {
            return answer;
        }
        let _ = poll_once(worker);
    }
    panic!("the call is not served");
}

#[test]
fn call_racing_a_seal_on_another_lane_is_fresh_and_keeps_its_position() {
    model_with_preemptions(4, |layer| {
        let (oracle, mut clock, mut worker) = pair(layer);
        let (_flushes, a) = (clock.call(()), clock.call(()));
        let (mut other, other_client) = (clock.clone(), oracle.clone());
        let caller = thread::spawn(move || (other_client.take(1), other.call(()), other.call(())));
        let b = clock.call(());
        assert!(poll_once(&mut worker).is_pending());
        let (taken, c, d) = caller.join().unwrap();
        let e = clock.call(());

        let [a, b, c, d, e] = [a, b, c, d, e].map(|call| serve(&mut worker, call).unwrap());
        assert!(a < b && b < e && taken < c && a < c && c < d && d < e && b != c && b != d);
    });
}

#[test]
fn call_racing_the_worker_to_sleep_is_seen_or_wakes_it() {
    model_with_preemptions(4, |layer| {
        let (_, mut clock, worker) = pair(layer);
        // Never polled, since that would flush its lane.
        let _earlier = clock.call(());
        let caller = thread::spawn(move || (clock.call(()), clock));
        let mut worker = tokio_test::task::spawn(worker);
        assert!(worker.poll().is_pending());
        let (_call, clock) = caller.join().unwrap();
        assert!(worker.is_woken() || clock.stats().queued == 0);
    });
}

#[test]
fn calls_on_two_lanes_fill_the_queue_exactly() {
    model_with_preemptions(4, |layer| {
        let (_, mut clock, _worker) = pair(layer.max_queued(NonZeroUsize::new(2).unwrap()));
        let mut other = clock.clone();
        // The cancellation moves the number of the call that fills the queue.
        let caller = thread::spawn(move || {
            drop(other.call(()));
            other.call(())
        });
        let _calls = (clock.call(()), caller.join().unwrap());
        assert!(poll_once(&mut poll_fn(|cx| clock.poll_ready(cx))).is_pending());
    });
}

#[test]
fn answer_racing_its_cancellation_is_counted_once_and_reaches_no_later_call() {
    model_with_preemptions(4, |layer| {
        let (oracle, mut clock, mut worker) = pair(layer);
        let (a, b) = (clock.call(()), clock.call(()));
        let canceller = thread::spawn(|| drop(a));
        assert!(poll_once(&mut worker).is_pending());
        // This one gets the cell of A, if that was vacated in time.
        let taken = oracle.take(1);
        let c = clock.call(());
        canceller.join().unwrap();

        let [b, c] = [b, c].map(|call| serve(&mut worker, call).unwrap());
        assert!(b < taken && taken < c);
        let stats = clock.stats();
        assert_eq!(oracle.last.load(SeqCst), 3 + stats.discarded_values);
        assert!(stats.cancelled_calls + stats.discarded_values > 0);
    });
}

#[test]
fn page_is_not_wiped_while_a_future_holds_it() {
    model_with_preemptions(4, |layer| {
        let (_, mut clock, mut worker) = pair(layer);
        let (mut a, b) = (clock.call(()), clock.call(()));
        assert_eq!(serve(&mut worker, b).unwrap(), 2);
        let reader = thread::spawn(move || poll_once(&mut a).map(Result::unwrap));
        let c = clock.call(());
        assert_eq!(serve(&mut worker, c).unwrap(), 3);
        assert_eq!(reader.join().unwrap(), Poll::Ready(1));
    });
}

#[test]
fn answer_is_read_whole() {
    model_with_preemptions(4, |layer| {
        let (oracle, mut clock, mut worker) = pair(layer);
        oracle.take(6);
        let mut call = clock.call(());
        assert!(poll_once(&mut call).is_pending());
        let reader = thread::spawn(move || poll_once(&mut call).map(Result::unwrap));
        assert!(poll_once(&mut worker).is_pending());
        assert!(matches!(reader.join().unwrap(), Poll::Pending | Poll::Ready(7)));
    });
}

#[test]
fn observe_racing_a_seal_applies_to_every_later_call_and_to_no_request_in_flight() {
    model_with_preemptions(4, |layer| {
        let (oracle, mut clock, mut worker) = pair(layer.close_on_regression(false));
        let earlier = clock.call(());
        let (mut other, oracle) = (clock.clone(), oracle.clone());
        let observer = thread::spawn(move || {
            let was_sent = oracle.last.load(SeqCst) > 0;
            other.observe(100);
            (was_sent, other.call(()))
        });
        assert!(poll_once(&mut worker).is_pending());
        let (was_sent, later) = observer.join().unwrap();

        assert_eq!(serve(&mut worker, later).unwrap_err().kind(), ErrorKind::Regressed);
        assert!(serve(&mut worker, earlier).is_ok() || !was_sent);
        assert_eq!(clock.latest(), Some(100));
    });
}

#[test]
fn call_racing_a_regression_gets_no_value_once_that_closes_the_layer() {
    model_with_preemptions(4, |layer| {
        let (_, mut clock, mut worker) = pair(layer);
        clock.observe(1);
        let refused = clock.call(());
        let mut other = clock.clone();
        let caller = thread::spawn(move || block_on(other.call(())));
        assert_eq!(serve(&mut worker, refused).unwrap_err().kind(), ErrorKind::Regressed);
        assert!(caller.join().unwrap().unwrap_err().is_regression());
    });
}

#[test]
fn future_that_finds_the_last_handle_gone_does_not_end_the_worker_before_a_later_call() {
    model_with_preemptions(4, |layer| {
        let (_, mut clock, mut worker) = pair(layer);
        let mut earlier = clock.call(());
        assert!(poll_once(&mut worker).is_pending());
        // This wakes the worker, so the next call stays in its lane.
        drop(clock.call(()));
        let reader = thread::spawn(move || {
            assert!(poll_once(&mut earlier).is_ready());
            (poll_once(&mut worker), worker)
        });
        let later = clock.call(());
        drop(clock);
        let (_, mut worker) = reader.join().unwrap();
        assert_eq!(serve(&mut worker, later).unwrap(), 2);
    });
}
