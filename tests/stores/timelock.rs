use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::Router;
use axum::extract::{ConnectInfo, Request};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::IntoResponse;
use futures::future::try_join_all;
use tokio::sync::Barrier;
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_coalesce::store::TimeLock;
use tower_coalesce::{CoalesceLayer, Count, Timestamp};

use crate::common::checks::{
    PASSWORD, assert_reconnects, fails_at_once, one, serves_impatient_callers, traffic,
};
use crate::common::mock::{HANG, Scripted, answering};
use crate::common::{DeadPort, PATIENCE, Proxy, oracle, serve, until};

const GRANT: (u16, &str) = (200, r#"{"start":9007199254740993,"count":2,"new":true}"#);

fn timelock(nodes: impl IntoIterator<Item: AsRef<str>>) -> TimeLock {
    TimeLock::new(nodes, "orders").unwrap().token(PASSWORD)
}

fn grant(start: impl std::fmt::Display) -> String {
    format!(r#"{{"start":{start},"count":1}}"#)
}

/// Serves `app` behind a proxy, and returns a client that does not retry.
async fn proxied(app: Router) -> (Proxy, TimeLock) {
    let proxy = Proxy::to(serve(app).await.parse::<Uri>().unwrap().port_u16().unwrap());
    let timelock = timelock([format!("http://127.0.0.1:{}", proxy.port)]);
    (proxy, timelock.retry_for(Duration::ZERO))
}

#[tokio::test]
async fn request_has_the_official_shape_and_the_reply_keeps_every_digit() {
    let check = |uri: Uri, headers: HeaderMap, body: String| async move {
        assert_eq!((uri.path(), &*body), ("/base/tl/t2/orders", "5"));
        assert_eq!(headers["authorization"], format!("Bearer {PASSWORD}"));
        assert_eq!([&headers["content-type"], &headers["accept"]], ["application/json"; 2]);
        assert!(headers.contains_key("user-agent") && headers.contains_key("host"));
        GRANT.1
    };
    let url = serve(Router::new().fallback(axum::routing::post(check))).await;
    let timelock = timelock([format!("{url}/base/")]).retry_for(Duration::ZERO);
    let range = timelock.oneshot(Count::new(5).unwrap()).await.unwrap();
    assert_eq!((range.first(), range.count().get()), (Timestamp::new(9007199254740993), 2));
}

#[tokio::test]
async fn each_status_leads_to_the_right_node_and_the_leader_is_remembered() {
    let script = [(429, ""), (308, ""), (503, ""), (502, "<html>"), (500, ""), GRANT, GRANT];
    let nodes = Scripted::new(&script).await;
    let timelock = timelock(&nodes.urls);
    for _ in 0..2 {
        one(&timelock).await.unwrap();
    }
    assert_eq!(nodes.asked(), [0, 0, 1, 2, 0, 1, 1]);
}

#[tokio::test]
async fn refused_connection_and_timeout_lead_to_the_next_node() {
    let (dead, nodes) = (DeadPort::new(), Scripted::new(&[HANG, GRANT]).await);
    one(&timelock([&dead.url("http"), &nodes.urls[1], &nodes.urls[2]])).await.unwrap();
    assert_eq!(nodes.asked(), [1, 2]);
}

#[tokio::test]
async fn short_deadline_does_not_pin_callers_to_a_hung_node() {
    let hung = serve(Router::new().fallback(std::future::pending::<()>)).await;
    let leader = serve(Router::new().fallback(async || GRANT.1)).await;
    serves_impatient_callers(timelock([hung, leader]).timeout(PATIENCE)).await;
}

#[tokio::test]
async fn silent_connection_is_replaced() {
    let state = tempfile::tempdir().unwrap();
    let (proxy, timelock) = proxied(oracle::app(state.path()).unwrap()).await;
    assert_reconnects(&proxy, timelock).await;
}

#[tokio::test]
async fn silent_connections_cost_one_timeout_together() {
    let (all, requests) = (Arc::new(Barrier::new(4)), Arc::new(AtomicU64::new(0)));
    let (proxy, timelock) = proxied(Router::new().fallback(async move || {
        if (1..=4).contains(&requests.fetch_add(1, SeqCst)) {
            all.wait().await;
        }
        GRANT.1
    }))
    .await;
    one(&timelock).await.unwrap();
    try_join_all((0..4).map(|_| one(&timelock))).await.unwrap();
    proxy.silence();
    fails_at_once(&timelock, "no reply in 2s").await;
    one(&timelock).await.unwrap();
}

#[tokio::test]
async fn connection_closed_while_idle_is_no_failure() {
    for header in ["", "connection: close\r\n"] {
        let (length, body) = (GRANT.1.len(), GRANT.1);
        let reply = format!("HTTP/1.1 200 OK\r\n{header}content-length: {length}\r\n\r\n{body}");
        let url = format!("http://127.0.0.1:{}", answering(reply.into()).await);
        let timelock = timelock([url]).retry_for(Duration::ZERO);
        for _ in 0..3 {
            one(&timelock).await.unwrap();
        }
    }
}

#[tokio::test]
async fn sequences_share_connections() {
    type Peer = std::net::SocketAddr;
    let app = Router::new().fallback(async |ConnectInfo(peer): ConnectInfo<Peer>, uri: Uri| {
        grant(format!("{}{}", peer.port(), uri.path().strip_prefix("/tl/t2/").unwrap()))
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let timelock = timelock([format!("http://{}", listener.local_addr().unwrap())]);
    let server = axum::serve(listener, app.into_make_service_with_connect_info::<Peer>());
    tokio::spawn(server.into_future());

    let first = one(&timelock.sequence("1").unwrap()).await.unwrap();
    assert_eq!(one(&timelock.sequence("2").unwrap()).await.unwrap(), first + 1);
}

#[tokio::test]
async fn token_is_asked_for_each_time_and_must_fit_in_a_header() {
    let echo = async |headers: HeaderMap| grant(&headers["authorization"].to_str().unwrap()[7..]);
    let timelock = timelock([serve(Router::new().fallback(echo)).await]);
    let next = AtomicU64::new(1);
    let rotating = timelock.clone().token_with(move || format!("{}\n", next.fetch_add(1, SeqCst)));
    assert_eq!((one(&rotating).await.unwrap(), one(&rotating).await.unwrap()), (1, 2));

    fails_at_once(&timelock.token(&format!("{PASSWORD}\r\nx: y")), "bad token").await;
}

#[tokio::test]
async fn refusals_and_bad_replies_are_clear_errors_and_not_retried() {
    let huge = " ".repeat(100_000) + GRANT.1;
    let refusal = r#"{"errorName":"Default:InvalidArgument","parameters":{"n":"0"}}"#;
    for (reply, cause) in [
        ((400, refusal), r#"answered 400 Bad Request: Default:InvalidArgument {"n":"0"}"#),
        ((401, ""), "answered 401"),
        ((200, "<html>"), "malformed reply: expected value"),
        ((200, r#"{"start":1}"#), "malformed reply: missing field `count`"),
        ((200, r#"{"start":1,"count":0}"#), "malformed reply: invalid value"),
        ((200, r#"{"start":-1,"count":1}"#), "out of range for Timestamp"),
        ((200, r#"{"start":1e3,"count":1}"#), "malformed reply: invalid type"),
        ((200, r#"{"start":9223372036854775807,"count":2}"#), "out of range"),
        ((200, &*huge), "more than 65536 bytes"),
    ] {
        let nodes = Scripted::new(&[reply, GRANT]).await;
        fails_at_once(&timelock(&nodes.urls), cause).await;
        assert_eq!(nodes.asked(), [0]);
    }

    let hint = async || (StatusCode::SERVICE_UNAVAILABLE, [("qos-retry-hint", "do-not-retry")]);
    fails_at_once(&timelock([serve(Router::new().fallback(hint)).await]), "answered 503").await;
    let other = format!("http://127.0.0.1:{}", answering(b"-ERR unknown\r\n".into()).await);
    fails_at_once(&timelock([other]), "did not answer in HTTP").await;
}

#[tokio::test]
async fn store_stacks_beneath_a_buffer_and_is_called_from_a_task() {
    let nodes = Scripted::new(&[GRANT]).await;
    let buffered = ServiceBuilder::new().buffer(1).service(timelock(&nodes.urls));
    let task = tokio::spawn(async move { CoalesceLayer::new().layer(buffered).fresh().await });
    assert_eq!(task.await.unwrap().unwrap().get(), 9007199254740993);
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
    let traffic = traffic([timelock(&nodes), timelock(&nodes)]);

    traffic.flows().await;
    for next in [0, 2] {
        unavailable.store(0, SeqCst);
        leader.store(ELECTION, SeqCst);
        until("clients meet the election", async || unavailable.load(SeqCst) >= 30).await;
        leader.store(next, SeqCst);
        traffic.flows().await;
    }
    assert_eq!(traffic.errors(), 0);
}
