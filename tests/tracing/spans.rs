//! The span of each request.

use tower::Service;
use tower_coalesce::Range;
use tracing::info_span;

use crate::traced;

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
fn only_the_first_request_of_a_caller_follows_from_it() {
    let one = |_| Ok(Range::inclusive(1, 1)?);
    traced(one, |mut clock, turn, diary| {
        let spans = [info_span!("a"), info_span!("b")];
        let _calls = spans.each_ref().map(|span| span.in_scope(|| clock.call(())));
        turn();
        diary.take();
        turn();
        assert_eq!(diary.take()[3..], ["open coalesced_request in None count=1"]);
    });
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
fn cancelled_call_keeps_no_span_open() {
    traced(
        |_| unreachable!(),
        |mut clock, _, diary| {
            drop(info_span!("a").in_scope(|| clock.call(())));
            assert_eq!(diary.take(), ["open a in None", "close a"]);
        },
    );
}
