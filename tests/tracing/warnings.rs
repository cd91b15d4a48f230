//! What is worth a warning.

use tower::{BoxError, Service, service_fn};
use tower_coalesce::{CoalesceLayer, Count, Range};

use crate::traced;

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
fn error_is_an_outcome_and_the_first_is_a_warning() {
    let mut lines = two_calls(|_| Err("down".into()));
    assert!(lines.remove(0).starts_with("WARN"));
    assert_eq!(lines, ["record outcome=\"error\""; 2]);
}

#[test]
fn regression_warns_and_so_does_the_closing() {
    assert_eq!(
        two_calls(|count| Ok(Range::starting_at(5, count)?))[1..],
        [
            "WARN in Some(\"coalesced_request\") message=upstream went backwards: it granted 5 after 5",
            "record outcome=\"regressed\"",
            "WARN in None message=coalescer is closed after a regression (raise the counter above \
             every value in use and restart, or set `close_on_regression(false)` if repeated \
             values are harmless) cause=upstream went backwards: it granted 5 after 5",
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
