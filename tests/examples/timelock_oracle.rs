use std::fs;
use std::path::Path;

use axum::body::Body;
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};
use tower::ServiceExt;
use tower_coalesce::store::{ErrorKind, TimeLock};
use tower_coalesce::{Count, Timestamp};

use crate::common::{Reply, oracle, post, serve};

async fn start() -> (TempDir, String) {
    let state = tempdir().unwrap();
    let url = serve(oracle::app(state.path()).unwrap()).await;
    (state, url)
}

#[track_caller]
fn json((status, body): Reply) -> Value {
    assert_eq!(status, 200, "{body}");
    serde_json::from_str(&body).unwrap()
}

fn refusal(state: &Path) -> String {
    format!("{:#}", oracle::app(state).unwrap_err())
}

#[tokio::test]
async fn endpoints_share_a_sequence_for_each_namespace_and_cap_the_count() {
    let (_state, url) = start().await;
    for (path, body, expected) in [
        ("t2/a", "5", json!({"start": 1, "count": 5})),
        ("ts1/a", "", json!(6)),
        ("ts/a", r#"{"numTimestamps":2}"#, json!({"inclusiveLower": 7, "inclusiveUpper": 8})),
        ("t2/B_-9", "2147483647", json!({"start": 1, "count": 10_000})),
    ] {
        assert_eq!(json(post(&format!("{url}/tl/{path}"), body).await), expected);
    }
}

#[tokio::test]
async fn store_checks_it_verifies_raise_to_and_keeps_its_sequences_apart() {
    let (_state, url) = start().await;
    let store = TimeLock::new([&url], "a").unwrap();
    let next = async |store: &TimeLock| store.clone().oneshot(Count::ONE).await.unwrap().first();
    store.create().await.unwrap();
    store.check().await.unwrap();

    let last = next(&store).await;
    store.raise_to(last).await.unwrap();
    let refusal = store.raise_to(Timestamp::new(1_000)).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Unsupported, "{refusal}");
    assert!((last..Timestamp::new(1_000)).contains(&next(&store).await));
    assert_eq!(next(&store.sequence("b").unwrap()).await.get(), 1);
}

#[tokio::test]
async fn bad_count_or_namespace_gives_400_and_uses_nothing_up() {
    let (_state, url) = start().await;
    let counts = ["0", "-1", "2147483648", "1.5", "five", ""].map(|count| ("a", count, "count"));
    let names = ["tl", "lw", "leader", "a.b", "..%2Fa", "%C3%A9"].map(|n| (n, "1", "namespace"));
    for (namespace, count, cause) in counts.into_iter().chain(names) {
        let (status, body) = post(&format!("{url}/tl/t2/{namespace}"), count).await;
        assert_eq!(status, 400, "{namespace} {count}");
        assert!(body.contains("INVALID_ARGUMENT") && body.contains(cause), "{body}");
    }
    assert_eq!(json(post(&format!("{url}/tl/ts1/a"), "").await), 1);
}

#[tokio::test]
async fn request_without_a_token_gives_401() {
    let state = tempdir().unwrap();
    let request = hyper::Request::post("/tl/ts1/a").body(Body::empty()).unwrap();
    assert_eq!(oracle::app(state.path()).unwrap().oneshot(request).await.unwrap().status(), 401);
}

#[tokio::test]
async fn failed_write_fails_the_request_and_gives_nothing_out() {
    let (state, url) = start().await;
    let (url, obstacle) = (format!("{url}/tl/ts1/a"), state.path().join("bounds.tmp"));
    fs::create_dir(&obstacle).unwrap();
    for _ in 0..2 {
        assert_eq!(post(&url, "").await.0, 500);
    }
    fs::remove_dir(obstacle).unwrap();
    assert_eq!(json(post(&url, "").await), 1);
}

/// A state file from a released version, which every later version must open. Never change it.
const VERSION_1: &str =
    r#"{"version":1,"bounds":{"a":1000005,"b":9223372036854775806},"crc32":4209202765}"#;

fn folder_with(bounds: &str) -> TempDir {
    let state = tempdir().unwrap();
    fs::write(state.path().join("bounds.json"), bounds).unwrap();
    state
}

fn folder_with_names(names: impl IntoIterator<Item = String>) -> TempDir {
    let bounds: Value = names.into_iter().map(|name| (name, 1)).collect();
    let crc32 = crc32fast::hash(bounds.to_string().as_bytes());
    folder_with(&json!({"version": 1, "bounds": bounds, "crc32": crc32}).to_string())
}

#[tokio::test]
async fn version_1_state_opens_and_sequences_go_on_above_it_without_wrapping() {
    let state = folder_with(VERSION_1);
    let url = serve(oracle::app(state.path()).unwrap()).await;
    assert_eq!(json(post(&format!("{url}/tl/ts1/a"), "").await), 1_000_006);
    assert_eq!(json(post(&format!("{url}/tl/ts1/b"), "").await), i64::MAX);
    assert_eq!(post(&format!("{url}/tl/ts1/b"), "").await.0, 500);
}

#[tokio::test]
async fn namespaces_are_limited_to_500() {
    let state = folder_with_names((0..499).map(|n| format!("n{n:03}")));
    let url = serve(oracle::app(state.path()).unwrap()).await;
    for (namespace, status) in [("last", 200), ("excess", 400), ("n000", 200)] {
        assert_eq!(post(&format!("{url}/tl/ts1/{namespace}"), "").await.0, status);
    }
}

#[tokio::test]
async fn new_names_are_limited_to_1024_bytes_and_stored_ones_go_on() {
    let state = folder_with_names(["a".repeat(60_000)]);
    let url = serve(oracle::app(state.path()).unwrap()).await;
    let ask = async |bytes| post(&format!("{url}/tl/ts1/{}", "a".repeat(bytes)), "").await;

    let (status, body) = ask(1025).await;
    assert!(status == 400 && body.contains("at most 1024 bytes"), "{status} {body}");
    assert_eq!(json(ask(1024).await), 1);
    assert_eq!(json(ask(60_000).await), 2);
}

#[test]
fn damaged_state_is_refused_and_left_as_it_is() {
    for (damaged, cause) in [
        (String::new(), "EOF"),
        (VERSION_1[..30].to_owned(), "EOF"),
        (VERSION_1.replace("1000005", "1000004"), "checksum"),
        (VERSION_1.replace("\"version\":1", "\"version\":2"), "version 2"),
    ] {
        let state = folder_with(&damaged);
        let message = refusal(state.path());
        assert!(message.contains("bounds.json is damaged") && message.contains(cause), "{message}");
        assert_eq!(fs::read_to_string(state.path().join("bounds.json")).unwrap(), damaged);
    }
}

#[test]
fn folder_that_has_lost_its_state_is_refused() {
    let state = tempdir().unwrap();
    drop(oracle::app(state.path()).unwrap());
    fs::remove_file(state.path().join("bounds.json")).unwrap();
    // A process that another test is starting can hold the lock for a moment, so look at a copy.
    let copy = tempdir().unwrap();
    fs::copy(state.path().join("lock"), copy.path().join("lock")).unwrap();
    assert!(refusal(copy.path()).contains("cannot read state file"));
}
