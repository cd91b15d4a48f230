//! `fresh_exact`: as many values as were asked for, whatever the size of replies.

use std::ops::RangeInclusive;

use tokio_test::task;
use tower_coalesce::{CoalesceLayer, Error, ErrorKind};

use crate::support::*;

/// Grants `replies` one by one. The call must be pending before each reply.
#[track_caller]
fn exact(
    rig: &mut Rig,
    wants: u32,
    replies: &[RangeInclusive<u64>],
) -> Result<Vec<RangeInclusive<u64>>, Error> {
    let ranges = rig.clock.ranges();
    let mut call = task::spawn(ranges.fresh_exact(count(wants)));
    for reply in replies {
        assert!(call.poll().is_pending());
        rig.grant(reply.clone());
    }
    Ok(answer(call)?.iter().map(|range| range.first()..=range.last()).collect())
}

#[test]
fn long_reply_gives_no_more_than_was_asked_for() {
    assert_eq!(exact(&mut Rig::new(), 5, &[1..=9]).unwrap(), [1..=5]);
}

#[test]
fn short_replies_are_made_up_for() {
    let mut rig = Rig::new();
    let got = exact(&mut rig, 10, &[1..=4, 11..=15, 21..=29]).unwrap();
    assert_eq!(got, [1..=4, 11..=15, 21..=21]);
    assert_eq!(rig.upstream.counts(), [10, 6, 1]);
}

#[test]
fn count_may_exceed_max_batch() {
    let mut rig = Rig::with(CoalesceLayer::new().max_batch(count(4)));
    let got = exact(&mut rig, 9, &[1..=4, 11..=14, 21..=21]).unwrap();
    assert_eq!(got, [1..=4, 11..=14, 21..=21]);
    assert_eq!(rig.upstream.counts(), [4, 4, 1]);
}

#[test]
fn ranges_ascend_even_if_replies_do_not() {
    let mut rig = Rig::with(CoalesceLayer::new().allow_unordered(true));
    let got = exact(&mut rig, 6, &[21..=22, 1..=2, 11..=12]).unwrap();
    assert_eq!(got, [1..=2, 11..=12, 21..=22]);
}

#[test]
fn failure_part_of_the_way_fails_the_whole_call() {
    let error = exact(&mut Rig::new(), 10, &[11..=14, 1..=6]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Regressed);
}

#[test]
fn it_does_nothing_until_polled_and_nothing_once_dropped() {
    let mut rig = Rig::new();
    let ranges = rig.clock.ranges();
    let mut call = task::spawn(ranges.fresh_exact(count(10)));
    assert_eq!(rig.stats().calls, 0);
    assert!(call.poll().is_pending());
    rig.grant(1..=4);
    assert!(call.poll().is_pending());
    drop(call);
    rig.run();
    assert_eq!((rig.upstream.counts(), rig.stats().queued), (vec![10], 0));
}
