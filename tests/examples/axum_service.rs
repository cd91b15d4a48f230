use std::time::Instant;

use axum::http::StatusCode;
use axum::{Json, Router, routing};
use futures::future::join_all;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tower::ServiceExt;
use tower_test::mock::{self, Handle, SendResponse};

use crate::common::{
    DeadPort, PATIENCE, Process, Reply, example, fails_with, get, post, serve, until,
};

/// Longer than any test waits.
const NEVER: &str = "600000";

/// The first value of a range, or a refusal.
type Answer = Result<u64, StatusCode>;

/// The example, connected to a mock TimeLock server that the test controls.
struct App {
    process: Process,
    address: String,
    store: Handle<u32, Answer>,
}

impl App {
    /// Starts the example with no time limits, except those in `flags`.
    async fn start(flags: &[&str]) -> Self {
        let (mock, mut store) = mock::pair::<u32, Answer>();
        let oracle = async move |count: String| {
            let count: u32 = count.parse().unwrap();
            let start = mock.oneshot(count).await.unwrap_or(Err(StatusCode::GONE))?;
            Ok::<_, StatusCode>(Json(json!({ "start": start, "count": count })))
        };
        let url = serve(Router::new().route("/tl/t2/timestamps", routing::post(oracle))).await;

        let mut command = example("axum");
        command.args(["--listen", "127.0.0.1:0", "--store", &format!("timelock+{url}")]);
        for limit in ["--attempt-ms", "--deadline-ms"].iter().filter(|it| !flags.contains(it)) {
            command.args([limit, NEVER]);
        }
        let probe = async { grant(next_request(&mut store).await, 1) };
        let ((process, url), ()) = tokio::join!(Process::listening(command.args(flags)), probe);
        Self { process, address: url.strip_prefix("http://").unwrap().into(), store }
    }

    fn call(&self) -> JoinHandle<Reply> {
        let url = format!("http://{}/", self.address);
        tokio::spawn(async move { post(&url, "").await })
    }

    /// Sends these bytes on a new connection.
    async fn send(&self, bytes: &str) -> TcpStream {
        let mut client = TcpStream::connect(&self.address).await.unwrap();
        client.write_all(bytes.as_bytes()).await.unwrap();
        client
    }

    async fn request(&mut self) -> SendResponse<Answer> {
        next_request(&mut self.store).await
    }

    async fn metric(&self, name: &str) -> f64 {
        metric(&format!("http://{}", self.address), name).await
    }

    async fn reaches(&self, name: &str, value: f64) {
        until(name, async || self.metric(name).await == value).await;
    }

    #[cfg(unix)]
    async fn interrupt(&self) {
        self.process.signal("INT").await;
        until("it refuses", async || TcpStream::connect(&self.address).await.is_err()).await;
    }
}

async fn next_request(store: &mut Handle<u32, Answer>) -> SendResponse<Answer> {
    timeout(PATIENCE, store.next_request()).await.expect("no request").unwrap().1
}

fn grant(request: SendResponse<Answer>, first: u64) {
    request.send_response(Ok(first));
}

/// Returns a metric's value. Pass `name` without the prefix and without the label `name`.
async fn metric(url: &str, name: &str) -> f64 {
    let (_, text) = get(&format!("{url}/metrics")).await;
    let prefix = match name.split_once('{') {
        Some((name, labels)) => format!(r#"coalesce_{name}{{name="http",{labels} "#),
        None => format!(r#"coalesce_{name}{{name="http"}} "#),
    };
    let value = text.lines().find_map(|line| line.strip_prefix(&prefix));
    value.unwrap_or_else(|| panic!("no {name} in {text}")).parse().unwrap()
}

async fn read_to_end(mut client: TcpStream) -> String {
    let mut response = String::new();
    timeout(PATIENCE, client.read_to_string(&mut response)).await.expect("it stays open").unwrap();
    response
}

#[tokio::test]
async fn metrics_show_batches_and_the_wait_in_the_queue() {
    let mut app = App::start(&[]).await;
    let mut calls = vec![app.call()];
    let first = app.request().await;
    calls.extend((0..5).map(|_| app.call()));
    app.reaches("queued", 5.0).await;
    let all_queued = Instant::now();
    assert_eq!(app.metric("requests_total").await, 1.0);
    assert_eq!(app.metric("in_flight").await, 1.0);
    let held = all_queued.elapsed().as_secs_f64();
    grant(first, 10);
    grant(app.request().await, 20);

    let mut replies: Vec<_> = join_all(calls).await.into_iter().map(Result::unwrap).collect();
    replies.sort();
    assert_eq!(replies, [10, 20, 21, 22, 23, 24].map(|value| (200, format!("{value}\n"))));
    for (name, value) in [
        ("calls_total", 6.0),
        ("requests_total", 2.0),
        ("queued", 0.0),
        ("upstream_batch_size_sum", 6.0),
        (r#"upstream_batch_size_bucket{le="3"}"#, 1.0),
        (r#"upstream_batch_size_bucket{le="10"}"#, 2.0),
        (r#"upstream_duration_seconds_count{outcome="ok"}"#, 2.0),
        (r#"call_duration_seconds_count{outcome="ok"}"#, 6.0),
    ] {
        assert_eq!(app.metric(name).await, value, "{name}");
    }
    assert!(app.metric(r#"call_duration_seconds_sum{outcome="ok"}"#).await >= 6.0 * held);
    assert!(app.metric(r#"upstream_duration_seconds_sum{outcome="ok"}"#).await >= held);
}

#[tokio::test]
async fn response_carries_the_timestamp_in_a_header() {
    let mut app = App::start(&[]).await;
    let client = app.send("POST / HTTP/1.0\r\n\r\n").await;
    grant(app.request().await, 7);
    let response = read_to_end(client).await;
    assert!(response.contains("\r\nx-timestamp: 7\r\n"), "{response}");
}

#[tokio::test]
async fn client_that_hangs_up_is_counted_as_cancelled() {
    let mut app = App::start(&[]).await;
    let client = app.send("POST / HTTP/1.1\r\nhost: test\r\n\r\n").await;
    let _unanswered = app.request().await;
    drop(client);
    app.reaches(r#"upstream_duration_seconds_count{outcome="cancelled"}"#, 1.0).await;
    let timed = r#"call_duration_seconds_count{outcome="cancelled"}"#;
    for name in [timed, "cancelled_calls_total", "abandoned_requests_total"] {
        app.reaches(name, 1.0).await;
    }
}

#[tokio::test]
async fn full_queue_is_503() {
    let mut app = App::start(&["--max-queued", "1"]).await;
    let _sent = (app.call(), app.request().await);
    let _queued = app.call();
    app.reaches("queued", 1.0).await;
    assert_eq!(app.call().await.unwrap().0, 503);
    let (_, metrics) = get(&format!("http://{}/metrics", app.address)).await;
    assert!(metrics.contains("\nshed_calls_total 1\n"), "{metrics}");
}

#[tokio::test]
async fn timeout_above_or_beneath_is_504() {
    let above = App::start(&["--deadline-ms", "500"]).await;
    assert_eq!(above.call().await.unwrap().0, 504);
    above.reaches("cancelled_calls_total", 1.0).await;

    let beneath = App::start(&["--attempt-ms", "2000"]).await;
    assert_eq!(beneath.call().await.unwrap().0, 504);
    beneath.reaches(r#"upstream_duration_seconds_count{outcome="error"}"#, 1.0).await;
}

#[tokio::test]
async fn transient_failure_is_retried_and_a_permanent_one_is_502() {
    let mut app = App::start(&[]).await;
    let call = app.call();
    for _ in 0..2 {
        app.request().await.send_response(Err(StatusCode::SERVICE_UNAVAILABLE));
    }
    grant(app.request().await, 7);
    assert_eq!(call.await.unwrap(), (200, "7\n".into()));

    let call = app.call();
    app.request().await.send_response(Err(StatusCode::FORBIDDEN));
    assert_eq!(call.await.unwrap(), (502, "upstream request failed\n".into()));
    app.reaches("failed_requests_total", 1.0).await;
}

#[tokio::test]
async fn regression_is_500_from_then_on_and_never_retried() {
    let mut app = App::start(&[]).await;
    for (first, status) in [(Some(100), 200), (Some(1), 500), (None, 500)] {
        let call = app.call();
        if let Some(first) = first {
            grant(app.request().await, first);
        }
        tokio::select! {
            reply = call => assert_eq!(reply.unwrap().0, status),
            _ = app.request() => panic!("the store was asked again"),
        }
    }
    app.reaches("regressions_total", 1.0).await;
    app.reaches("discarded_values_total", 1.0).await;
}

#[tokio::test]
async fn connections_that_stall_are_closed() {
    let app = App::start(&["--deadline-ms", "50"]).await;
    for bytes in ["", "POST / HTTP/1.1\r\nho", "GET /metrics HTTP/1.1\r\nhost: test\r\n\r\n"] {
        read_to_end(app.send(bytes).await).await;
    }
}

#[cfg(unix)]
#[tokio::test]
async fn shutdown_refuses_connections_and_answers_the_request_under_way() {
    let mut app = App::start(&[]).await;
    let (call, request) = (app.call(), app.request().await);
    app.interrupt().await;
    grant(request, 7);
    assert_eq!(call.await.unwrap(), (200, "7\n".into()));
    assert!(app.process.ended().await.success());
}

#[cfg(unix)]
#[tokio::test]
async fn second_signal_stops_it_at_once() {
    let mut app = App::start(&[]).await;
    let _half = app.send("POST / HTTP/1.1\r\nho").await;
    let _unanswered = (app.call(), app.request().await);
    app.interrupt().await;
    assert_eq!(app.process.stop("INT").await.code(), Some(1));
}

#[tokio::test]
async fn scheme_chooses_the_store_and_an_unreachable_one_gets_one_line() {
    let port = DeadPort::new();
    let node = format!("127.0.0.1:{}", port.number());
    for (url, cause) in [
        (format!("redis://{node}"), format!("Redis at {node}")),
        (format!("postgres://me@{node}/db"), format!("PostgreSQL at {node}")),
        (format!("ETCD+HTTP://{node},http://{node}"), format!("etcd at {node}")),
        (format!("timelock+http://{node},timelock+http://{node}"), format!("TimeLock at {node}")),
        (format!("http://{node}"), "etcd+http(s)://, timelock+http(s)://".into()),
    ] {
        fails_with(example("axum").args(["--store", &url]), &cause).await;
    }
}

#[cfg(unix)]
#[tokio::test]
async fn example_stamps_requests_and_ends_cleanly_on_a_signal() {
    for signal in ["TERM", "INT"] {
        let (process, url) =
            Process::listening(example("axum").args(["--listen", "127.0.0.1:0"])).await;
        assert_eq!(post(&url, "").await, (200, "1\n".into()));
        assert_eq!(metric(&url, r#"call_duration_seconds_count{outcome="ok"}"#).await, 1.0);

        let taken = url.strip_prefix("http://").unwrap();
        fails_with(example("axum").args(["--listen", taken]), "cannot listen on").await;
        assert!(process.stop(signal).await.success());
    }
}
