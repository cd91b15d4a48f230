//! A soak is worth only what its checker can find.

use tower_coalesce::ErrorKind;

use crate::checker::{Violation, check};
use crate::history::{Call, History, Outcome, Request};

fn call(floor: u64, outcome: Outcome) -> Call {
    Call { floor, wants: 3, found_queue_full: false, outcome }
}

fn served(floor: u64, first: u64, last: u64) -> Call {
    call(floor, Outcome::Served { first, last })
}

/// Coalescer 0 may have one in flight, and coalescer 1 two.
fn request(coalescer: usize, began: u64, ended: u64) -> Request {
    Request { coalescer, max_in_flight: coalescer + 1, began, ended: Some(ended) }
}

/// Out of order, and as close to each violation as a good history gets.
fn good() -> History {
    let failed = Outcome::Failed(ErrorKind::Upstream);
    History {
        calls: vec![served(3, 4, 6), call(0, failed), served(0, 1, 3), call(9, Outcome::Cancelled)],
        requests: vec![request(0, 5, 8), request(1, 2, 7), request(0, 1, 4), request(1, 3, 5)],
        too_late: vec![7],
        ..History::default()
    }
}

fn check_with_call(call: Call) -> Result<(), Violation> {
    let mut history = good();
    history.calls.push(call);
    check(&history)
}

fn check_with_request(request: Request) -> Result<(), Violation> {
    let mut history = good();
    history.requests.push(request);
    check(&history)
}

#[test]
fn checker_accepts_a_good_history() {
    assert_eq!(check(&good()), Ok(()));
}

#[test]
fn checker_finds_a_duplicate_anywhere_in_a_range() {
    for value in 1..=6 {
        assert_eq!(check_with_call(served(0, value, value)), Err(Violation::Duplicate(value)));
    }
}

#[test]
fn checker_finds_a_stale_value_that_is_no_duplicate() {
    for stale in [served(10, 10, 12), served(20, 10, 10)] {
        assert_eq!(check_with_call(stale), Err(Violation::Stale(stale)));
    }
}

#[test]
fn checker_finds_a_range_longer_than_was_asked_for() {
    let long = served(9, 10, 13);
    assert_eq!(check_with_call(long), Err(Violation::TooManyValues(long)));
}

#[test]
fn checker_finds_a_caller_who_was_never_answered() {
    let stuck = call(0, Outcome::Unanswered);
    assert_eq!(check_with_call(stuck), Err(Violation::NeverAnswered(stuck)));
}

#[test]
fn checker_finds_a_value_handed_out_after_closing() {
    assert_eq!(check_with_call(served(6, 7, 8)), Err(Violation::TooLate(7)));
}

#[test]
fn checker_finds_too_many_requests_in_flight() {
    for extra in [request(0, 6, 7), request(0, 7, 9), request(1, 4, 9)] {
        assert_eq!(check_with_request(extra), Err(Violation::TooManyInFlight(extra)));
    }
    assert_eq!(check_with_request(request(1, 6, 9)), Ok(()));
    let leaked = Request { ended: None, ..request(1, 0, 0) };
    assert_eq!(check_with_request(leaked), Err(Violation::TooManyInFlight(request(1, 3, 5))));
}
