//! The `tracing` feature.

use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex, Once};

use tokio_test::task;
use tower::{BoxError, Service, service_fn};
use tower_coalesce::{Coalesce, CoalesceLayer, Count, Range};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Subscriber, info_span};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::{LookupSpan, Registry};

/// Writes down all that a subscriber is told.
#[derive(Clone, Default)]
struct Diary(Arc<Mutex<Vec<String>>>);

impl Diary {
    fn write(&self, mut line: String, fields: impl FnOnce(&mut dyn tracing::field::Visit)) {
        fields(&mut |field: &Field, value: &dyn Debug| write!(line, " {field}={value:?}").unwrap());
        self.0.lock().unwrap().push(line);
    }

    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Diary {
    fn on_new_span(&self, span: &Attributes<'_>, id: &Id, cx: Context<'_, S>) {
        let parent = cx.span(id).unwrap().parent().map(|parent| parent.name());
        self.write(format!("open {} in {parent:?}", span.metadata().name()), |v| span.record(v));
    }

    fn on_follows_from(&self, _: &Id, cause: &Id, cx: Context<'_, S>) {
        self.write(format!("follows {}", cx.span(cause).unwrap().name()), |_| ());
    }

    fn on_record(&self, _: &Id, values: &Record<'_>, _: Context<'_, S>) {
        self.write("record".into(), |v| values.record(v));
    }

    fn on_event(&self, event: &Event<'_>, cx: Context<'_, S>) {
        let span = cx.event_span(event).map(|span| span.name());
        self.write(format!("{} in {span:?}", event.metadata().level()), |v| event.record(v));
    }

    fn on_close(&self, id: Id, cx: Context<'_, S>) {
        self.write(format!("close {}", cx.span(&id).unwrap().name()), |_| ());
    }
}

/// The upstream runs `reply` on the second poll of each request.
fn traced(
    reply: fn(Count) -> Result<Range<u64>, BoxError>,
    test: impl FnOnce(Coalesce<u64>, &mut dyn FnMut(), &Diary),
) -> Vec<String> {
    // With a lone subscriber, callsites cache the interest of whichever thread meets them first.
    static KEEP_CALLSITES_ON: Once = Once::new();
    KEEP_CALLSITES_ON
        .call_once(|| tracing::subscriber::set_global_default(Registry::default()).unwrap());

    let diary = Diary::default();
    let _default = tracing::subscriber::set_default(Registry::default().with(diary.clone()));
    let (clock, worker) = CoalesceLayer::new().pair(service_fn(move |count| async move {
        tokio::task::yield_now().await;
        reply(count)
    }));
    let mut worker = task::spawn(worker);
    test(clock, &mut || _ = worker.poll(), &diary);
    drop(worker);
    diary.take()
}

#[test]
fn request_follows_from_all_its_callers_is_the_child_of_none_and_keeps_none_open() {
    let reply = |_| {
        tracing::info!("from the transport");
        Ok(Range::inclusive(1, 9)?)
    };
    let rest = traced(reply, |mut clock, turn, diary| {
        let (a, b, executor) = (info_span!("a"), info_span!("b"), info_span!("executor"));
        let _calls = [&a, &b, &a].map(|span| span.in_scope(|| clock.call(())));
        diary.take();

        executor.in_scope(&mut *turn);
        let mut lines = diary.take();
        lines[1..].sort();
        assert_eq!(lines, ["open coalesced_request in None count=3", "follows a", "follows b"]);
        drop((a, b, executor));
        assert_eq!(diary.take(), ["close a", "close b", "close executor"]);
        turn();
    });
    assert_eq!(
        rest,
        [
            "INFO in Some(\"coalesced_request\") message=from the transport",
            "record granted=9",
            "record outcome=\"ok\"",
            "close coalesced_request",
        ]
    );
}

#[test]
fn caller_left_over_by_a_short_reply_is_followed_again() {
    let one = |_| Ok(Range::inclusive(1, 1)?);
    traced(one, |mut clock, turn, diary| {
        let spans = [info_span!("a"), info_span!("b")];
        let _calls = spans.each_ref().map(|span| span.in_scope(|| clock.call(())));
        turn();
        diary.take();
        turn();
        assert_eq!(diary.take()[3..], ["open coalesced_request in None count=1", "follows b"]);
    });
}

/// The warnings and outcomes of two calls, one after the other.
fn two_calls(reply: fn(Count) -> Result<Range<u64>, BoxError>) -> Vec<String> {
    let mut lines = traced(reply, |mut clock, turn, _| {
        for _ in 0..2 {
            let _call = clock.call(());
            turn();
            turn();
        }
    });
    lines.retain(|line| line.starts_with("WARN") || line.contains("outcome"));
    lines
}

#[test]
fn error_is_an_outcome_and_no_warning() {
    assert_eq!(two_calls(|_| Err("down".into())), ["record outcome=\"error\""; 2]);
}

#[test]
fn regression_warns() {
    assert_eq!(
        two_calls(|count| Ok(Range::starting_at(5, count)?))[1..],
        [
            "WARN in Some(\"coalesced_request\") message=upstream went backwards: it granted 5 after 5",
            "record outcome=\"regressed\"",
        ]
    );
}

#[test]
fn panic_warns() {
    let lines = two_calls(|_| panic!("boom"));
    assert!(lines[0].ends_with("upstream request panicked cause=panicked with: boom"), "{lines:?}");
    assert_eq!(lines[1], "record outcome=\"panicked\"");
}

#[test]
fn request_without_callers_is_dropped() {
    traced(
        |_| unreachable!(),
        |mut clock, turn, diary| {
            let call = clock.call(());
            turn();
            drop(call);
            turn();
            assert_eq!(
                diary.take()[1..],
                ["record outcome=\"dropped\"", "close coalesced_request"]
            );
        },
    );
}

#[test]
fn closing_warns_if_a_handle_or_caller_is_there_to_notice() {
    const WARNING: &str = "WARN in None message=coalescer is closed cause=the worker was dropped";
    let (mut handle, mut call) = (None, None);
    assert_eq!(traced(|_| unreachable!(), |clock, _, _| handle = Some(clock)), [WARNING]);
    let lines = traced(
        |_| unreachable!(),
        |mut clock, turn, _| {
            call = Some(clock.call(()));
            turn();
        },
    );
    assert_eq!(lines[1..], [WARNING, "record outcome=\"dropped\"", "close coalesced_request"]);
}

#[test]
fn panic_in_a_destructor_warns() {
    struct Grenade;
    impl Drop for Grenade {
        fn drop(&mut self) {
            panic!("boom");
        }
    }
    let lines = traced(
        |_| unreachable!(),
        |_, _, _| {
            let grenade = Grenade;
            drop(CoalesceLayer::new().pair(service_fn(move |count| {
                let _held = &grenade;
                async move { Range::starting_at(1_u64, count) }
            })));
        },
    );
    assert_eq!(
        lines,
        ["WARN in None message=upstream panicked in a destructor cause=panicked with: boom"]
    );
}
