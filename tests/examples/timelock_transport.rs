use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::IntoResponse;
use tower::{Layer, ServiceExt};
use tower_coalesce::{CoalesceLayer, Count, Range, Timestamp};

use crate::support::{DeadPort, Traffic, serve};
use crate::timelock_oracle::oracle;

#[path = "../../examples/timelock/transport/mod.rs"]
pub mod transport;

use transport::{Config, timelock};

const GRANT: (u16, &str) = (200, r#"{"start":9007199254740993,"count":2,"new":true}"#);
/// In a script: never answer.
const HANG: (u16, &str) = (0, "");

pub fn config(nodes: Vec<String>) -> Config {
    Config::new(nodes, "orders".into(), "secret".into())
}

/// Three nodes that take their replies from one script, and note who was asked.
async fn scripted(script: &[(u16, &str)]) -> (Config, Arc<Mutex<Vec<usize>>>) {
    let script: VecDeque<_> = script.iter().map(|&(code, body)| (code, body.to_owned())).collect();
    let (script, asked) = (Arc::new(Mutex::new(script)), Arc::new(Mutex::new(Vec::new())));
    let mut nodes = Vec::new();
    for node in 0..3 {
        let (script, asked) = (script.clone(), asked.clone());
        let handler = move || async move {
            asked.lock().unwrap().push(node);
            let (code, body) = script.lock().unwrap().pop_front().unwrap();
            match StatusCode::from_u16(code) {
                Ok(status) => (status, [("location", "/elsewhere")], body),
                Err(_) => std::future::pending().await,
            }
        };
        nodes.push(serve(Router::new().fallback(handler)).await);
    }
    (config(nodes), asked)
}

async fn ask(config: &Config) -> Result<Range, String> {
    let result = timelock(config).unwrap().oneshot(Count::new(5).unwrap()).await;
    result.map_err(|error| format!("{:#}", anyhow::Error::from_boxed(error)))
}

#[tokio::test]
async fn request_has_the_official_shape_and_the_reply_keeps_every_digit() {
    let check = |uri: Uri, headers: HeaderMap, body: String| async move {
        assert_eq!((uri.path(), &*body), ("/base/tl/t2/orders", "5"));
        assert_eq!(headers["authorization"], "Bearer secret");
        assert_eq!([&headers["content-type"], &headers["accept"]], ["application/json"; 2]);
        assert!(headers.contains_key("user-agent"));
        GRANT.1
    };
    let url = serve(Router::new().fallback(axum::routing::post(check))).await;
    let range = ask(&Config { retries: 0, ..config(vec![format!("{url}/base/")]) }).await.unwrap();
    assert_eq!((range.first(), range.count().get()), (Timestamp::new(9007199254740993), 2));
}

#[tokio::test]
async fn each_status_leads_to_the_right_node_and_the_leader_is_remembered() {
    let (config, asked) = scripted(&[(429, ""), (308, ""), (503, ""), GRANT, GRANT]).await;
    let timelock = timelock(&config).unwrap();
    for _ in 0..2 {
        timelock.clone().oneshot(Count::ONE).await.unwrap();
    }
    assert_eq!(*asked.lock().unwrap(), [0, 0, 1, 2, 2]);
}

#[tokio::test]
async fn refused_connection_and_timeout_lead_to_the_next_node() {
    let (mut config, asked) = scripted(&[HANG, GRANT]).await;
    let dead = DeadPort::new();
    config.nodes[0] = dead.url("http");
    ask(&config).await.unwrap();
    assert_eq!(*asked.lock().unwrap(), [1, 2]);
}

#[tokio::test]
async fn retries_are_bounded() {
    let (config, asked) = scripted(&[(503, ""); 9]).await;
    assert!(ask(&Config { retries: 4, ..config }).await.unwrap_err().contains("answered 503"));
    assert_eq!(asked.lock().unwrap().len(), 5);

    let (config, asked) = scripted(&[HANG; 14]).await;
    let config = Config { timeout: Duration::from_millis(100), ..config };
    assert!(ask(&config).await.unwrap_err().contains("timed out"));
    assert!(asked.lock().unwrap().len() <= 4);
}

#[tokio::test]
async fn refusals_and_bad_replies_are_clear_errors_and_not_retried() {
    let huge = " ".repeat(100_000) + GRANT.1;
    let refusal = r#"{"errorName":"Default:InvalidArgument","parameters":{"n":"0"}}"#;
    for (reply, cause) in [
        ((400, refusal), r#"answered 400 Bad Request: Default:InvalidArgument {"n":"0"}"#),
        ((500, "<html>"), "answered 500"),
        ((200, "<html>"), "malformed reply: expected value"),
        ((200, r#"{"start":1}"#), "malformed reply: missing field `count`"),
        ((200, r#"{"start":1,"count":0}"#), "malformed reply: invalid value"),
        ((200, r#"{"start":-1,"count":1}"#), "malformed reply: invalid value"),
        ((200, r#"{"start":1e3,"count":1}"#), "malformed reply: invalid type"),
        ((200, r#"{"start":18446744073709551615,"count":2}"#), "overflowing"),
        ((200, &*huge), "more than 65536 bytes"),
    ] {
        let (config, asked) = scripted(&[reply, GRANT]).await;
        let message = ask(&config).await.unwrap_err();
        assert!(message.contains(cause), "{message}");
        assert_eq!(asked.lock().unwrap().len(), 1);
    }
}

#[test]
fn text_that_would_change_the_request_is_refused() {
    let good = config(vec!["http://127.0.0.1:1".into()]);
    let at = |url: &str| Config { nodes: vec![url.into()], ..good.clone() };
    for (config, cause) in [
        (Config { nodes: vec![], ..good.clone() }, "no node"),
        (Config { namespace: "a/../b".into(), ..good.clone() }, "bad namespace"),
        (Config { namespace: "leader".into(), ..good.clone() }, "bad namespace"),
        (Config { token: "a\r\nx: y".into(), ..good.clone() }, "bad token"),
        (at("127.0.0.1:1"), "must start with http://"),
        (at("http://127.0.0.1:1/?x"), "no query"),
        (at("http://127.0.0.1:99999"), "port"),
    ] {
        let message = format!("{:#}", timelock(&config).unwrap_err());
        assert!(message.contains(cause), "{message}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn callers_ride_out_leader_changes_among_three_nodes() {
    const ELECTION: usize = usize::MAX;
    let state = tempfile::tempdir().unwrap();
    let oracle = oracle::app(state.path()).unwrap();
    let (leader, unavailable) = (Arc::new(AtomicUsize::new(1)), Arc::new(AtomicUsize::new(0)));
    let mut nodes = Vec::new();
    for node in 0..3 {
        let (oracle, leader, unavailable) = (oracle.clone(), leader.clone(), unavailable.clone());
        let handler = move |request: Request| async move {
            match leader.load(SeqCst) {
                leader if leader == node => oracle.oneshot(request).await.into_response(),
                ELECTION => {
                    unavailable.fetch_add(1, SeqCst);
                    StatusCode::SERVICE_UNAVAILABLE.into_response()
                }
                _ => StatusCode::PERMANENT_REDIRECT.into_response(),
            }
        };
        nodes.push(serve(Router::new().fallback(handler)).await);
    }
    let config = config(nodes);
    let traffic =
        Traffic::start(&[(); 2].map(|()| CoalesceLayer::new().layer(timelock(&config).unwrap())));

    traffic.flows().await;
    for next in [0, 2] {
        unavailable.store(0, SeqCst);
        leader.store(ELECTION, SeqCst);
        crate::support::until("clients meet the election", async || unavailable.load(SeqCst) >= 6)
            .await;
        leader.store(next, SeqCst);
        traffic.flows().await;
    }
    assert_eq!(traffic.errors(), 0);
}
