//! Races around a worker from `pair`.

use super::*;

fn run(worker: Worker<Upstream>) -> JoinHandle<()> {
    thread::spawn(|| block_on(worker))
}

fn finish(oracle: &Oracle, clock: Coalesce<u64>, worker: JoinHandle<()>) {
    drop(clock);
    worker.join().unwrap();
    oracle.assert_released();
}

#[test]
fn call_racing_a_reply_is_served_and_fresh() {
    model(|layer| {
        let (oracle, mut clock, worker) = pair(layer);
        let a = clock.call(());
        let worker = run(worker);
        thread::yield_now();
        let other_client = oracle.take(1);
        let b = fresh(&clock);
        assert!(b > other_client && b > block_on(a).unwrap());
        finish(&oracle, clock, worker);
    });
}

#[test]
fn call_racing_a_hold_is_served() {
    model(|layer| {
        let (oracle, mut clock, worker) = pair(layer);
        let _never_collected = (clock.call(()), clock.call(()));
        let worker = run(worker);
        assert_eq!(fresh(&clock), 3);
        finish(&oracle, clock, worker);
    });
}

#[test]
fn first_poll_racing_the_answer_loses_no_wake_up() {
    model(|layer| {
        let (oracle, mut clock, worker) = pair(layer);
        let worker = run(worker);
        block_on(async {
            let (a, b) = (ready_call(&mut clock).await, ready_call(&mut clock).await);
            // Waiting for B uses up the wake-up that was meant for A.
            assert!(b.await.unwrap() > a.await.unwrap());
        });
        // This one is awaited by another task than the one that saw ready.
        let moved = block_on(ready_call(&mut clock));
        block_on(moved).unwrap();
        finish(&oracle, clock, worker);
    });
}

#[test]
fn cancellation_racing_seal_and_delivery_harms_nobody() {
    model(|layer| {
        let (oracle, mut clock, worker) = pair(layer);
        let (a, b) = (clock.call(()), clock.call(()));
        let worker = run(worker);
        let canceller = thread::spawn(|| drop(a));
        block_on(b).unwrap();
        canceller.join().unwrap();
        let stats = clock.stats();
        assert_eq!((stats.requests, stats.queued, stats.abandoned_requests), (1, 0, 0));
        assert_eq!(oracle.last.load(SeqCst), 1 + stats.discarded_values);
        finish(&oracle, clock, worker);
    });
}

#[test]
fn last_cancellation_racing_a_new_call_clears_a_hung_request() {
    model(|layer| {
        let (oracle, mut clock, mut worker) = pair(layer);
        oracle.hang_next.store(true, SeqCst);
        let a = clock.call(());
        assert!(poll_once(&mut worker).is_pending());
        let worker = run(worker);
        let canceller = thread::spawn(|| drop(a));
        assert_eq!(fresh(&clock), 2);
        canceller.join().unwrap();
        finish(&oracle, clock, worker);
    });
}

#[test]
fn parked_handle_racing_a_seal_becomes_ready() {
    model(|layer| {
        let (oracle, mut clock, worker) = pair(layer.max_queued(NonZeroUsize::MIN));
        let _fills = clock.call(());
        let worker = run(worker);
        assert_eq!(fresh(&clock), 2);
        finish(&oracle, clock, worker);
    });
}

#[test]
fn parked_handle_racing_a_cancellation_becomes_ready_behind_an_idle_handle() {
    model(|layer| {
        let (oracle, mut clock, mut worker) = pair(layer.max_queued(NonZeroUsize::MIN));
        oracle.hang_next.store(true, SeqCst);
        let hung = clock.call(());
        assert!(poll_once(&mut worker).is_pending());
        let (fills, mut idle) = (clock.call(()), clock.clone());
        assert!(poll_once(&mut poll_fn(|cx| idle.poll_ready(cx))).is_pending());

        let worker = run(worker);
        let canceller = thread::spawn(|| drop((fills, hung)));
        block_on(poll_fn(|cx| clock.poll_ready(cx))).unwrap();
        canceller.join().unwrap();
        drop(idle);
        finish(&oracle, clock, worker);
    });
}

/// Returns two handles with unused permits, and the calls that make the queue overfull.
fn overfill(clock: &mut Coalesce<u64>) -> ([Coalesce<u64>; 2], [ResponseFuture<u64>; 2]) {
    let permitted = [clock.clone(), clock.clone()].map(|mut handle| {
        let _fills = clock.call(());
        assert!(poll_once(&mut poll_fn(|cx| handle.poll_ready(cx))).is_pending());
        handle
    });
    (permitted, [clock.call(()), clock.call(())])
}

#[test]
fn overfull_queue_honours_only_one_of_two_racing_permits() {
    model_with_preemptions(4, |layer| {
        let (_, mut clock, _worker) = pair(layer.max_queued(NonZeroUsize::MIN));
        let ([a, b], _calls) = overfill(&mut clock);
        let try_call = |mut handle: Coalesce<u64>| {
            let is_ready = poll_once(&mut poll_fn(|cx| handle.poll_ready(cx))).is_ready();
            (is_ready.then(|| handle.call(())), handle)
        };
        let other = thread::spawn(move || try_call(a));
        let _tries = (try_call(b), other.join().unwrap());
        assert_eq!(clock.stats().queued, 3);
    });
}

#[test]
fn handle_whose_permit_is_revoked_as_a_request_is_sent_is_served() {
    model(|layer| {
        let (oracle, mut clock, worker) = pair(layer.max_queued(NonZeroUsize::MIN).regroup(false));
        let ([mut idle, mut late], calls) = overfill(&mut clock);
        assert!(poll_once(&mut poll_fn(|cx| idle.poll_ready(cx))).is_ready());
        let worker = run(worker);
        assert_eq!(block_on(async { ready_call(&mut late).await.await }).unwrap(), 3);
        drop((idle, late, calls));
        finish(&oracle, clock, worker);
    });
}

#[test]
fn calls_racing_the_close_all_resolve() {
    model(|layer| {
        let (oracle, clock, worker) = pair(layer.max_queued(NonZeroUsize::MIN));
        let refused = |clock: Coalesce<u64>| block_on(clock.fresh()).unwrap_err().kind();
        let callers = [clock.clone(), clock.clone()].map(|c| thread::spawn(move || refused(c)));
        drop(worker);
        assert_eq!(callers.map(|caller| caller.join().unwrap()), [ErrorKind::Closed; 2]);
        let mut clock = clock;
        assert!(matches!(poll_once(&mut poll_fn(|cx| clock.poll_ready(cx))), Poll::Ready(Err(_))));
        oracle.assert_released();
    });
}

#[test]
fn dropping_the_last_handle_ends_the_worker_after_the_answer() {
    model(|layer| {
        let (oracle, mut clock, worker) = pair(layer);
        let worker = run(worker);
        let other = clock.clone();
        let dropper = thread::spawn(|| drop(other));
        let call = clock.call(());
        drop(clock);
        assert_eq!(block_on(call).unwrap(), 1);
        dropper.join().unwrap();
        worker.join().unwrap();
        oracle.assert_released();
    });
}

#[test]
fn abandoned_request_is_dropped_when_the_last_future_races_the_last_handle() {
    model(|layer| {
        let (oracle, mut clock, mut worker) = pair(layer.finish_abandoned(true));
        let kept = clock.call(());
        assert!(poll_once(&mut worker).is_pending());
        oracle.hang_next.store(true, SeqCst);
        let abandoned = clock.call(());
        assert!(poll_once(&mut worker).is_pending());
        drop(abandoned);

        let worker = run(worker);
        let reader = thread::spawn(|| block_on(kept).unwrap());
        finish(&oracle, clock, worker);
        assert_eq!(reader.join().unwrap(), 1);
    });
}

#[test]
fn calls_overtake_a_hung_request_whose_cancellation_they_race() {
    model(|layer| {
        let (oracle, mut clock, mut worker) = pair(layer);
        oracle.hang_next.store(true, SeqCst);
        let hung = clock.call(());
        assert!(poll_once(&mut worker).is_pending());
        let worker = run(worker);
        let overtaking = clock.call(());
        // With one in flight, the next request is sent only after the cancellation.
        let hung = (LIMIT.get() > 1).then_some(hung);
        assert_eq!(block_on(overtaking).unwrap(), 2);
        let last = clock.call(());
        drop(hung);
        assert_eq!(block_on(last).unwrap(), 3);
        finish(&oracle, clock, worker);
    });
}

#[test]
fn call_racing_a_short_reply_comes_after_those_left_over() {
    model(|layer| {
        let (oracle, mut clock, worker) = pair(layer);
        oracle.grants_one.store(true, SeqCst);
        let (a, b) = (clock.call(()), clock.call(()));
        let worker = run(worker);
        let c = clock.call(());
        assert_eq!([c, b, a].map(|call| block_on(call).unwrap()), [3, 2, 1]);
        finish(&oracle, clock, worker);
    });
}

#[test]
fn error_racing_a_cancellation_reaches_the_rest_of_its_batch_only() {
    model(|layer| {
        let (oracle, mut clock, worker) = pair(layer);
        oracle.fail_next.store(true, SeqCst);
        let (a, b) = (clock.call(()), clock.call(()));
        let worker = run(worker);
        drop(a);
        assert_eq!(block_on(b).unwrap_err().kind(), ErrorKind::Upstream);
        fresh(&clock);
        finish(&oracle, clock, worker);
    });
}
