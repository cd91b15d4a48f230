//! The field that tells coalescers apart.

use tokio_test::task;
use tower::util::BoxService;
use tower::{BoxError, Service, service_fn};
use tower_coalesce::{CoalesceLayer, Count, Range};

use crate::{Diary, subscribe};

type Layer = CoalesceLayer<BoxService<Count, Range<u64>, BoxError>>;

struct Grenade;

impl Drop for Grenade {
    fn drop(&mut self) {
        std::panic::resume_unwind(Box::new("boom"));
    }
}

/// Checks the `name` in two spans and in every kind of event: a failure, a recovery, the close,
/// and a panic in a destructor.
#[track_caller]
fn assert_named(layer: Layer, name: Option<&str>) {
    let diary = Diary::default();
    let _default = subscribe(diary.clone());
    let (mut replies, grenade) = (vec![Ok(1), Err("down")], Grenade);
    let (mut clock, worker) = layer.pair(BoxService::new(service_fn(move |count| {
        let (reply, _held) = (replies.pop().unwrap(), &grenade);
        async move { Ok(Range::starting_at(reply?, count)?) }
    })));
    let mut worker = task::spawn(worker);
    for _ in 0..2 {
        let _call = clock.call(());
        assert!(worker.poll().is_pending());
    }
    drop(worker);

    let mut lines = diary.take();
    lines.retain(|line| line.starts_with("open") || line.contains("message="));
    let names = lines.iter().map(|line| line.split(" name=").nth(1)?.split('"').nth(1));
    assert_eq!(Vec::from_iter(names), [name; 6], "{lines:#?}");
}

#[test]
fn name_is_on_every_span_and_event_if_there_is_one() {
    assert_named(Layer::new(), None);
    assert_named(Layer::new().name("tenant é").clone(), Some("tenant é"));
}

#[test]
#[cfg(feature = "metrics")]
fn name_defaults_to_that_of_the_metrics() {
    assert_named(Layer::new().metrics("commits"), Some("commits"));
    assert_named(Layer::new().name("acme").metrics("commits"), Some("acme"));
}
