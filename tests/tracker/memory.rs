//! Memory follows the number of values that are held.

use allocation_counter::measure;
use futures::FutureExt;
use tokio_test::task::{self, Spawn};
use tower_coalesce::{CoalesceLayer, Held, Tracker, Worker};

use crate::support::Counter;

struct Rig(Tracker<u64>, Spawn<Worker<Counter>>);

impl Rig {
    /// Makes one call first, so that the coalescer's own buffers exist.
    fn new() -> Self {
        let (clock, worker) = CoalesceLayer::new().pair(Counter::default());
        let mut rig = Self(Tracker::new(clock), task::spawn(worker));
        drop(rig.hold());
        rig
    }

    fn hold(&mut self) -> Held<u64> {
        let mut call = std::pin::pin!(self.0.hold());
        loop {
            if let Some(held) = call.as_mut().now_or_never() {
                return held.unwrap();
            }
            assert!(self.1.poll().is_pending());
        }
    }
}

#[test]
fn value_that_is_held_for_ever_does_not_keep_later_ones() {
    let mut rig = Rig::new();
    let for_ever = rig.hold();
    let churn = measure(|| (0..50_000).for_each(|_| drop(rig.hold())));
    assert!(churn.bytes_max < 8_192, "{churn:?}");
    assert_eq!(rig.0.horizon().now_or_never().unwrap().unwrap(), for_ever.value());
}

#[test]
fn burst_is_freed_as_its_guards_are_dropped() {
    for survivors in [1, 10, 100] {
        let (mut rig, mut kept) = (Rig::new(), Vec::with_capacity(survivors));
        let burst = measure(|| {
            let all: Vec<_> = (0..20_000).map(|_| rig.hold()).collect();
            kept.extend(all.into_iter().rev().step_by(20_000 / survivors));
        });
        assert!(burst.bytes_max > 160_000, "{burst:?}");
        assert!(burst.bytes_current < 8_192 + 512 * survivors as i64, "{survivors}: {burst:?}");
    }
}

#[test]
fn cancelled_holds_leave_nothing_behind() {
    let rig = Rig::new();
    let cancel = |_| assert!(rig.0.hold().now_or_never().is_none());
    let cancelled = measure(|| (0..20_000).for_each(cancel));
    assert!(cancelled.bytes_current < 8_192, "{cancelled:?}");
}

#[test]
fn everything_is_freed_with_the_tracker_and_its_guards() {
    drop(Rig::new());
    let whole = measure(|| {
        let mut rig = Rig::new();
        let held = rig.hold();
        drop(rig);
        drop(held);
    });
    assert_eq!(whole.bytes_current, 0);
}
