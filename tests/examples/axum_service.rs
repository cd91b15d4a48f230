#[path = "../../examples/axum/meters.rs"]
mod meters;
#[path = "../../examples/axum/retry.rs"]
mod retry;
#[path = "../../examples/axum/server.rs"]
mod server;
#[path = "../../examples/axum/stack.rs"]
mod stack;

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::join_all;
use metrics::LocalRecorderGuard;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tower::{BoxError, Layer, Service, ServiceExt};
use tower_coalesce::{CoalesceLayer, Count, Range, Timestamp};
use tower_test::mock::{self, Handle, SendResponse};

use crate::support::{PATIENCE, Process, Reply, example, fails_with, get, post, until};
use stack::Limits;

const PATIENT: Limits =
    Limits { attempt: PATIENCE, deadline: PATIENCE, max_queued: NonZeroUsize::MAX };
const BRIEF: Duration = Duration::from_millis(20);

/// The example's server, on a store that the test plays.
struct App {
    address: String,
    store: Handle<Count, Range>,
    stop: Option<oneshot::Sender<()>>,
    server: JoinHandle<anyhow::Result<()>>,
    /// Each test has one thread, and so its own metrics.
    _recorder: LocalRecorderGuard<'static>,
}

impl App {
    async fn start(limits: Limits) -> Self {
        Self::on(limits, |store| store).await
    }

    async fn on<S>(limits: Limits, wrap: impl FnOnce(mock::Mock<Count, Range>) -> S) -> Self
    where
        S: Service<Count, Response = Range, Error = BoxError, Future: Send>,
        S: Clone + Send + 'static,
    {
        let recorder = Box::leak(Box::new(meters::prometheus().unwrap().build_recorder()));
        let _recorder = metrics::set_default_local_recorder(recorder);
        let (mock, store) = mock::pair();
        let (stop, stopped) = oneshot::channel();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let clock = stack::clock(wrap(mock), limits);
        let server = server::serve(listener, clock, recorder.handle(), stopped.map(drop));
        Self { address, store, stop: Some(stop), server: tokio::spawn(server), _recorder }
    }

    fn call(&self) -> JoinHandle<Reply> {
        let url = format!("http://{}/", self.address);
        tokio::spawn(async move { post(&url, "").await })
    }

    async fn request(&mut self) -> (Count, SendResponse<Range>) {
        timeout(PATIENCE, self.store.next_request()).await.expect("no request").unwrap()
    }

    async fn metric(&self, name: &str) -> f64 {
        metric(&format!("http://{}", self.address), name).await
    }

    async fn reaches(&self, name: &str, value: f64) {
        until(name, async || self.metric(name).await == value).await;
    }
}

fn grant((count, reply): (Count, SendResponse<Range>), first: u64) {
    reply.send_response(Range::starting_at(Timestamp::new(first), count).unwrap());
}

async fn metric(url: &str, name: &str) -> f64 {
    let (_, text) = get(&format!("{url}/metrics")).await;
    let prefix = format!("coalesce_{name} ");
    let value = text.lines().find_map(|line| line.strip_prefix(&prefix));
    value.unwrap_or_else(|| panic!("no {name} in {text}")).parse().unwrap()
}

#[tokio::test]
async fn metrics_show_batches_and_the_wait_in_the_queue() {
    let mut app = App::start(PATIENT).await;
    let mut calls = vec![app.call()];
    let first = app.request().await;
    calls.extend((0..5).map(|_| app.call()));
    app.reaches("queued", 5.0).await;
    let all_queued = Instant::now();
    assert_eq!(app.metric("requests_total").await, 1.0);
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
    let mut app = App::start(PATIENT).await;
    let mut client = TcpStream::connect(&app.address).await.unwrap();
    client.write_all(b"POST / HTTP/1.0\r\n\r\n").await.unwrap();
    grant(app.request().await, 7);
    let mut response = String::new();
    timeout(PATIENCE, client.read_to_string(&mut response)).await.unwrap().unwrap();
    assert!(response.contains("\r\nx-timestamp: 7\r\n"), "{response}");
}

#[tokio::test]
async fn client_that_hangs_up_is_counted_as_cancelled() {
    let mut app = App::start(PATIENT).await;
    let mut client = TcpStream::connect(&app.address).await.unwrap();
    client.write_all(b"POST / HTTP/1.1\r\nhost: test\r\n\r\n").await.unwrap();
    let _unanswered = app.request().await;
    drop(client);
    app.reaches(r#"upstream_duration_seconds_count{outcome="cancelled"}"#, 1.0).await;
    let timed = r#"call_duration_seconds_count{outcome="cancelled"}"#;
    for name in [timed, "cancelled_calls_total", "abandoned_requests_total"] {
        assert_eq!(app.metric(name).await, 1.0, "{name}");
    }
}

#[tokio::test]
async fn full_queue_is_503() {
    let mut app = App::start(Limits { max_queued: NonZeroUsize::MIN, ..PATIENT }).await;
    let _sent = (app.call(), app.request().await);
    let _queued = app.call();
    app.reaches("queued", 1.0).await;
    assert_eq!(app.call().await.unwrap().0, 503);
    assert_eq!(app.metric(r#"call_duration_seconds_count{outcome="error"}"#).await, 1.0);
}

#[tokio::test]
async fn timeout_above_or_beneath_is_504() {
    let above = App::start(Limits { deadline: BRIEF, ..PATIENT }).await;
    assert_eq!(above.call().await.unwrap().0, 504);
    assert_eq!(above.metric("cancelled_calls_total").await, 1.0);
    drop(above);

    let beneath = App::start(Limits { attempt: BRIEF, ..PATIENT }).await;
    assert_eq!(beneath.call().await.unwrap().0, 504);
    assert_eq!(beneath.metric(r#"upstream_duration_seconds_count{outcome="error"}"#).await, 3.0);
}

#[tokio::test]
async fn two_failures_are_retried_and_a_third_is_502() {
    let mut app = App::start(PATIENT).await;
    let call = app.call();
    for _ in 0..2 {
        app.request().await.1.send_error("down");
    }
    grant(app.request().await, 7);
    assert_eq!(call.await.unwrap(), (200, "7\n".into()));

    let call = app.call();
    for _ in 0..3 {
        app.request().await.1.send_error("down");
    }
    assert_eq!(call.await.unwrap(), (502, "upstream request failed\n".into()));
    assert_eq!(app.metric("failed_requests_total").await, 1.0);
}

async fn assert_regression_is_a_500_without_retry(app: &mut App) {
    for (first, status) in [(100, 200), (1, 500)] {
        let call = app.call();
        grant(app.request().await, first);
        tokio::select! {
            reply = call => assert_eq!(reply.unwrap().0, status),
            _ = app.request() => panic!("it was retried"),
        }
    }
}

#[tokio::test]
async fn regression_is_never_retried() {
    let mut app = App::start(PATIENT).await;
    assert_regression_is_a_500_without_retry(&mut app).await;
    assert_eq!(app.metric("regressions_total").await, 1.0);
    assert_eq!(app.metric("discarded_values_total").await, 1.0);
}

#[tokio::test]
async fn regression_two_coalescers_down_is_never_retried() {
    let nest = |store| {
        let inner = CoalesceLayer::new().layer(store).ranges();
        CoalesceLayer::new().layer(inner).ranges().map_err(BoxError::from)
    };
    assert_regression_is_a_500_without_retry(&mut App::on(PATIENT, nest).await).await;
}

#[tokio::test]
async fn shutdown_refuses_connections_and_answers_the_request_under_way() {
    let mut app = App::start(PATIENT).await;
    let call = app.call();
    let request = app.request().await;
    app.stop.take().unwrap().send(()).unwrap();
    until("it refuses", async || TcpStream::connect(&app.address).await.is_err()).await;
    assert!(!app.server.is_finished());

    grant(request, 7);
    assert_eq!(call.await.unwrap(), (200, "7\n".into()));
    timeout(PATIENCE, app.server).await.unwrap().unwrap().unwrap();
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
