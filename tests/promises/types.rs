//! The traits that users rely on.

use std::fmt::Debug;
use std::panic::UnwindSafe;
use std::rc::Rc;

use tower::Service;
use tower_coalesce::future::{RangeFuture, ResponseFuture};
use tower_coalesce::{Coalesce, CoalesceLayer, CoalesceRanges, Error, RangeError, Stats, Worker};

use crate::support::*;

// Checked when this compiles. The parameters are neither `Send`, `Sync` nor `Clone`.
const _: () = {
    struct Local(#[expect(dead_code)] Rc<()>);
    const fn shareable<T: Clone + Send + Sync + Unpin + UnwindSafe + Debug + 'static>() {}
    const fn movable<T: Send + Sync + Unpin + UnwindSafe + Debug + 'static>() {}
    const fn error<T: std::error::Error + Clone + Send + Sync + 'static>() {}
    const fn spawnable<T: Future<Output = ()> + Send + Debug + 'static>() {}

    shareable::<Coalesce<Local>>();
    shareable::<CoalesceRanges<Local>>();
    shareable::<CoalesceLayer<Local>>();
    shareable::<Stats>();
    movable::<ResponseFuture<Local>>();
    movable::<RangeFuture<Local>>();
    error::<Error>();
    error::<RangeError>();
    spawnable::<Worker<Upstream>>();

    #[expect(dead_code)]
    fn fresh_is_send(clock: &Coalesce, ranges: &CoalesceRanges) -> impl Send {
        (clock.fresh(), ranges.fresh(count(1)))
    }
};

#[test]
fn layer_shows_its_defaults_and_clones_its_settings() {
    assert_eq!(
        format!("{:?}", CoalesceLayer::<Upstream>::default()),
        "CoalesceLayer { max_batch: 10000, max_queued: 40000, allow_unordered: false, \
         finish_abandoned: false, close_on_regression: true, max_in_flight: 1, regroup: true, \
         metrics: None, name: None }"
    );
    let layer = CoalesceLayer::<Upstream>::new().max_queued(limit(7)).max_batch(count(2));
    assert!(format!("{:?}", layer.clone()).contains("max_batch: 2, max_queued: 7"));
}

#[test]
fn debug_names_each_type() {
    let (mut clock, worker) = CoalesceLayer::new().pair(Counter::default());
    let mut ranges = clock.ranges();
    assert_eq!(
        format!("{:?} {:?} {clock:?} {ranges:?} {worker:?}", clock.call(()), ranges.call(count(1))),
        "ResponseFuture { .. } RangeFuture { .. } Coalesce { .. } CoalesceRanges { .. } Worker { .. }"
    );
}
