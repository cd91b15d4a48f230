//! The values as serde writes and reads them, alone and in axum's extractors.

#![cfg(feature = "serde")]

use std::collections::BTreeMap;
use std::fmt::Debug;

use axum::body::{Body, to_bytes};
use axum::extract::Path;
use axum::http::{Request, StatusCode};
use axum::routing::post;
use axum::{Json, Router};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tower::ServiceExt;
use tower_coalesce::{Count, Range, Stats, Timestamp};

#[track_caller]
fn round_trips<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: T, json: &str) {
    assert_eq!(serde_json::to_string(&value).unwrap(), json);
    assert_eq!(serde_json::from_str::<T>(json).unwrap(), value);
}

#[track_caller]
fn refused<T: DeserializeOwned + Debug>(json: &str, why: &str) {
    let message = serde_json::from_str::<T>(json).unwrap_err().to_string();
    assert!(message.contains(why), "{message}");
}

#[test]
fn small_values_are_plain_numbers_and_a_range_is_its_ends() {
    round_trips(Timestamp::new(0), "0");
    round_trips(Timestamp::new((1 << 53) - 1), "9007199254740991");
    round_trips(Count::new(u32::MAX).unwrap(), "4294967295");
    let range = Range::inclusive(Timestamp::new(7), Timestamp::new(9)).unwrap();
    round_trips(range, r#"{"first":7,"last":9}"#);
    round_trips(Range::inclusive(-1_i64, -1).unwrap(), r#"{"first":-1,"last":-1}"#);
}

#[test]
fn large_timestamps_are_strings() {
    round_trips(Timestamp::new(1 << 53), r#""9007199254740992""#);
    round_trips(Timestamp::new(u64::MAX), r#""18446744073709551615""#);
    let range = Range::inclusive(Timestamp::new((1 << 53) - 1), Timestamp::new(1 << 53)).unwrap();
    round_trips(range, r#"{"first":9007199254740991,"last":"9007199254740992"}"#);
    let keys = BTreeMap::from([7, u64::MAX].map(|key| (Timestamp::new(key), 0)));
    round_trips(keys, r#"{"7":0,"18446744073709551615":0}"#);
}

#[test]
fn hybrid_timestamps_survive_a_parser_that_has_only_floats() {
    for timestamp in (0..100).map(|n| Timestamp::new(445_644_800_000_000_000 + n)) {
        let parsed = match serde_json::to_value(timestamp).unwrap() {
            Value::Number(number) => Value::from(number.as_f64().unwrap() as u64),
            other => other,
        };
        assert_eq!(serde_json::from_value::<Timestamp>(parsed).unwrap(), timestamp);
    }
}

/// Release 0.1.3 stored large timestamps as numbers.
#[test]
fn both_forms_are_read_at_any_size() {
    for value in [0, 7, 1 << 53, (1 << 53) + 1, u64::MAX] {
        let timestamp = Timestamp::new(value);
        for json in [format!("{value}"), format!(r#""{value}""#)] {
            assert_eq!(serde_json::from_str::<Timestamp>(&json).unwrap(), timestamp);
            let range = format!(r#"{{"first":{json},"last":{value}}}"#);
            assert_eq!(serde_json::from_str::<Range>(&range).unwrap().first(), timestamp);
        }
    }
}

/// This is how quick-xml presents `<ts unit="tick">7</ts>`.
#[test]
fn text_of_an_xml_element_is_read() {
    let element = r#"{"@unit":"tick","$text":"7"}"#;
    assert_eq!(serde_json::from_str::<Timestamp>(element).unwrap(), Timestamp::new(7));
    refused::<Timestamp>(r#"{"$text":"-7"}"#, "timestamp is negative");
    refused::<Timestamp>(r#"{"value":"7"}"#, "expected a whole number");
}

/// Postcard records no types, so it can read a timestamp only if it is asked for a `u64`.
#[test]
fn binary_format_has_a_u64_at_any_size() {
    for value in [0, 7, 1 << 53, u64::MAX] {
        let (timestamp, bytes) = (Timestamp::new(value), postcard::to_allocvec(&value).unwrap());
        assert_eq!(postcard::to_allocvec(&timestamp).unwrap(), bytes);
        assert_eq!(postcard::from_bytes(&bytes), Ok(timestamp));

        let (range, bytes) = (Range::inclusive(timestamp, timestamp).unwrap(), bytes.repeat(2));
        assert_eq!(postcard::to_allocvec(&range).unwrap(), bytes);
        assert_eq!(postcard::from_bytes(&bytes), Ok(range));
    }
}

#[test]
fn what_is_read_is_checked() {
    refused::<Timestamp>("-1", "timestamp is negative");
    refused::<Timestamp>("18446744073709551616", "timestamp does not fit");
    refused::<Timestamp>("1e3", "expected a whole number");
    refused::<Timestamp>("null", "expected a whole number");
    refused::<Timestamp>(r#""-1""#, "timestamp is negative");
    refused::<Timestamp>(r#""18446744073709551616""#, "timestamp does not fit");
    refused::<Timestamp>(r#""1e3""#, "timestamp is not a whole number");
    refused::<Timestamp>(r#""""#, "timestamp is not a whole number");
    refused::<Count>(r#""7""#, "expected a whole number");
    refused::<Count>("0", "count is zero");
    refused::<Count>("0.5", "expected a whole number");
    refused::<Count>("-1", "count is negative");
    refused::<Count>("4294967296", "count does not fit");
    refused::<Range>(r#"{"first":9,"last":7}"#, "range is reversed");
    refused::<Range>(r#"{"first":0,"last":4294967295}"#, "longer than a `Count`");
    refused::<Range>(r#"{"first":7}"#, "missing field `last`");
    refused::<Range>("7", "expected a range with `first` and `last`");
}

/// Posts to a route that takes the start of a range from its path, and the end from its body.
async fn post_range(first: &str, last: &'static str) -> (StatusCode, String) {
    let handler = async |Path(first): Path<Timestamp>, Json(last): Json<Timestamp>| {
        Json(Range::inclusive(first, last).unwrap())
    };
    let request = Request::post(format!("/{first}")).header("content-type", "application/json");
    let app = Router::new().route("/{first}", post(handler));
    let response = app.oneshot(request.body(Body::from(last)).unwrap()).await.unwrap();
    let status = response.status();
    let body = to_bytes(response.into_body(), 1024).await.unwrap();
    (status, String::from_utf8(body.into()).unwrap())
}

#[tokio::test]
async fn axum_extracts_timestamps_from_the_path_and_the_body() {
    assert_eq!(post_range("7", "9").await, (StatusCode::OK, r#"{"first":7,"last":9}"#.into()));

    let (status, message) = post_range("-7", "9").await;
    assert_eq!(status, StatusCode::BAD_REQUEST);
    assert!(message.contains("timestamp is negative"), "{message}");

    let (status, message) = post_range("7", "-9").await;
    assert_eq!(status, StatusCode::UNPROCESSABLE_ENTITY);
    assert!(message.contains("timestamp is negative"), "{message}");
}

#[test]
fn stats_are_written_by_name() {
    let mut stats = Stats::default();
    (stats.calls, stats.in_flight) = (7, 2);
    let json = serde_json::to_value(stats).unwrap();
    assert_eq!([&json["calls"], &json["in_flight"], &json["queued"]], [7, 2, 0]);
}
