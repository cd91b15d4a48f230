//! Counts, timestamps, ordinals and ranges.

use std::fmt::Debug;
use std::num::NonZeroU32;
use std::time::{Duration, UNIX_EPOCH};

use tower_coalesce::{Count, Ordinal, Range, RangeError, Timestamp};

use crate::support::count;

#[track_caller]
fn refused<T: Debug>(result: Result<T, RangeError>, why: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(why), "{message}");
}

#[test]
fn count_is_never_zero_and_converts_without_loss() {
    assert_eq!((Count::new(0), Count::new(1)), (None, Some(Count::ONE)));
    let max = Count::from(NonZeroU32::MAX);
    assert_eq!(NonZeroU32::from(max), NonZeroU32::MAX);
    assert_eq!(
        (u32::from(max), u64::from(max), i64::from(max)),
        (u32::MAX, 4294967295, 4294967295)
    );
    assert_eq!(max.to_string(), "4294967295");
}

#[test]
fn timestamp_is_its_number() {
    let timestamp = Timestamp::from(7);
    assert_eq!((timestamp.get(), u64::from(timestamp), timestamp.to_ordinal()), (7, 7, 7));
    assert_eq!(Timestamp::from_ordinal(7), Some(Timestamp::new(7)));
    assert_eq!(format!("{timestamp:03}"), "007");
}

#[test]
fn hybrid_timestamp_is_milliseconds_above_18_bits() {
    let at = |micros| UNIX_EPOCH + Duration::from_micros(micros);
    let values = [0, 262_143, 262_144, 5 * 262_144 + 7].map(Timestamp::new);
    assert_eq!(values.map(Timestamp::hybrid_time), [0, 0, 1_000, 5_000].map(at));
    let lowest = [0, 999, 1_000, 5_999].map(|micros| Timestamp::from_hybrid_time(at(micros)));
    assert_eq!(lowest, [0, 0, 262_144, 5 * 262_144].map(|value| Some(Timestamp::new(value))));
}

#[test]
fn time_that_no_hybrid_timestamp_has_is_none() {
    let last = Timestamp::new(u64::MAX).hybrid_time();
    assert_eq!(Timestamp::from_hybrid_time(last), Some(Timestamp::new(u64::MAX - 262_143)));
    let millisecond = Duration::from_millis(1);
    let farthest = UNIX_EPOCH.checked_add(Duration::from_secs(i64::MAX as u64));
    for time in [UNIX_EPOCH - millisecond, last + millisecond].into_iter().chain(farthest) {
        assert_eq!(Timestamp::from_hybrid_time(time), None);
    }
}

#[test]
fn bare_literals_convert() {
    assert_eq!(Timestamp::try_from(5), Ok(Timestamp::new(5)));
    assert_eq!(Count::try_from(5), Ok(count(5)));
    refused(Timestamp::try_from(-5), "timestamp is negative");
    refused(Count::try_from(-5), "count is negative");
}

#[test]
fn ordinals_keep_order_and_round_trip() {
    let signed = [i64::MIN, -1, 0, i64::MAX];
    let ordinals = signed.map(i64::to_ordinal);
    assert_eq!(ordinals, [0, (1 << 63) - 1, 1 << 63, u64::MAX]);
    assert_eq!(ordinals.map(i64::from_ordinal), signed.map(Some));
    assert_eq!(u32::from_ordinal(u32::MAX.to_ordinal()), Some(u32::MAX));
    assert_eq!(u32::from_ordinal(1 << 32), None);
}

#[test]
fn constructors_agree() {
    let range = Range::starting_at(-1_i64, count(3)).unwrap();
    let others = [
        Range::ending_at(1, count(3)),
        Range::inclusive(-1, 1),
        (-1..2).try_into(),
        (-1..=1).try_into(),
    ];
    assert_eq!(others.map(Result::unwrap), [range; 4]);
    assert_eq!((range.first(), range.last(), range.count()), (-1, 1, count(3)));
    assert_eq!([-2, -1, 1, 2].map(|value| range.contains(value)), [false, true, true, false]);
    assert_eq!(range.into_iter().collect::<Vec<_>>(), [-1, 0, 1]);
    assert_eq!(format!("{range:?}"), "-1..=1");
}

#[test]
fn ranges_reach_both_ends_of_their_type() {
    let top = Range::starting_at(u64::MAX - 1, count(2)).unwrap();
    assert_eq!(top.into_iter().collect::<Vec<_>>(), [u64::MAX - 1, u64::MAX]);
    assert_eq!(Range::ending_at(1_u32, count(2)).unwrap().first(), 0);
    assert_eq!(Range::try_from(0..u32::MAX).unwrap().count(), count(u32::MAX));
}

#[test]
#[expect(clippy::reversed_empty_ranges)]
fn bad_ranges_say_what_is_wrong() {
    let mut spent = 5_u64..=5;
    spent.next();

    refused(Range::try_from(5_u64..5), "empty");
    refused(Range::try_from(spent), "empty");
    refused(Range::try_from(5_u64..4), "reversed");
    refused(Range::inclusive(5_u64, 4), "reversed");
    refused(Range::starting_at(u64::MAX, count(2)), "does not fit");
    refused(Range::starting_at(u32::MAX, count(2)), "does not fit");
    refused(Range::ending_at(i64::MIN, count(2)), "does not fit");
    refused(Range::inclusive(0, u32::MAX), "longer than a `Count`");
    refused(Range::inclusive(0, u64::MAX), "longer than a `Count`");
}

#[test]
fn numbers_parse_and_convert_up_to_their_limits() {
    for timestamp in [0, u64::MAX].map(Timestamp::new) {
        assert_eq!(timestamp.to_string().parse(), Ok(timestamp));
    }
    for signed in [0, i64::MAX] {
        let timestamp = Timestamp::new(signed as u64);
        assert_eq!((signed.try_into(), timestamp.try_into()), (Ok(timestamp), Ok(signed)));
    }
    for n in [1, u32::MAX] {
        let counts: [Result<Count, _>; 4] =
            [n.to_string().parse(), n.try_into(), u64::from(n).try_into(), (n as usize).try_into()];
        assert_eq!(counts.map(Result::unwrap), [count(n); 4]);
    }
}

#[test]
fn bad_numbers_say_what_is_wrong() {
    refused(Timestamp::try_from(-1_i64), "timestamp is negative");
    refused(i64::try_from(Timestamp::new(1 << 63)), "timestamp does not fit in an `i64`");
    refused(Count::try_from(0_u32), "count is zero");
    refused(Count::try_from(0_usize), "count is zero");
    refused(Count::try_from((1_u64 << 32) + 1), "count does not fit");
}

#[test]
fn bad_text_says_what_is_wrong() {
    let huge = "9".repeat(50);
    for (text, why) in [
        ("-1", "is negative"),
        (&format!("-{huge}"), "is negative"),
        ("18446744073709551616", "does not fit"),
        (&huge, "does not fit"),
        ("", "not a whole number, such as"),
        ("1.5", "not a whole number, such as"),
        ("1,000", "not a whole number, such as"),
    ] {
        refused(text.parse::<Timestamp>(), why);
        refused(text.parse::<Count>(), why);
    }
    refused("0".parse::<Count>(), "count is zero");
    refused("4294967296".parse::<Count>(), "count does not fit");
}
