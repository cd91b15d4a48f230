//! The `metrics` feature, as a Prometheus server would scrape it. The clock is paused.

#![cfg(all(feature = "metrics", feature = "tokio"))]

use std::num::NonZeroUsize;
use std::time::Duration;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use tokio::task::{JoinHandle, yield_now};
use tokio::time::sleep;
use tower::{Layer, Service};
use tower_coalesce::{Coalesce, CoalesceLayer, Count, Error, Range};
use tower_test::mock::{self, Mock, SendResponse};

type Store = Mock<Count, Range<u64>>;

/// Not a global recorder, so that each test has its own.
struct Prometheus(PrometheusRecorder);

struct Metered<'a> {
    prometheus: &'a Prometheus,
    name: &'static str,
    clock: Coalesce<u64>,
    store: mock::Handle<Count, Range<u64>>,
}

impl Prometheus {
    fn new() -> Self {
        Self(PrometheusBuilder::new().build_recorder())
    }

    fn wrap(&self, name: &'static str, layer: CoalesceLayer<Store>) -> Metered<'_> {
        let (service, store) = mock::pair();
        let layer = layer.metrics(name.to_owned());
        let clock = metrics::with_local_recorder(&self.0, || layer.layer(service));
        Metered { prometheus: self, name, clock, store }
    }

    fn scrape(&self) -> String {
        self.0.handle().render()
    }
}

impl Metered<'_> {
    fn call(&mut self) -> JoinHandle<Result<u64, Error>> {
        tokio::spawn(self.clock.call(()))
    }

    async fn request(&mut self) -> SendResponse<Range<u64>> {
        self.store.next_request().await.unwrap().1
    }

    async fn grant(&mut self, first: u64, last: u64) {
        self.request().await.send_response(Range::inclusive(first, last).unwrap());
        // Lets every task run, with no time passing.
        for _ in 0..200 {
            yield_now().await;
        }
    }

    /// The one sample of `coalesce_{series}` that has this coalescer's name, and `label`.
    #[track_caller]
    fn labelled(&self, series: &str, label: &str) -> f64 {
        let (text, name) = (self.prometheus.scrape(), format!("name=\"{}\"", self.name));
        let samples = text.lines().filter(|line| {
            line.starts_with(&format!("coalesce_{series}{{"))
                && line.contains(&name)
                && line.contains(label)
        });
        let [sample] = samples.collect::<Vec<_>>()[..] else {
            panic!("{series} {label} in {text}")
        };
        sample.rsplit(' ').next().unwrap().parse().unwrap()
    }

    #[track_caller]
    fn get(&self, series: &str) -> f64 {
        self.labelled(series, "")
    }

    /// The count and the sum of a histogram of durations, for `ok`, `error` and `cancelled`.
    #[track_caller]
    fn durations(&self, of: &str) -> [(f64, f64); 3] {
        ["ok", "error", "cancelled"].map(|outcome| {
            let outcome = format!("outcome=\"{outcome}\"");
            let part = |part| self.labelled(&format!("{of}_duration_seconds_{part}"), &outcome);
            (part("count"), part("sum"))
        })
    }

    #[track_caller]
    fn assert_agrees_with_stats(&self) {
        let stats = self.clock.stats();
        for (series, expected) in [
            ("calls_total", stats.calls),
            ("cancelled_calls_total", stats.cancelled_calls),
            ("requests_total", stats.requests),
            ("failed_requests_total", stats.failed_requests),
            ("regressions_total", stats.regressions),
            ("abandoned_requests_total", stats.abandoned_requests),
            ("discarded_values_total", stats.discarded_values),
            ("queued", stats.queued),
            ("in_flight", stats.in_flight),
            ("closed", self.clock.is_closed().into()),
        ] {
            assert_eq!(self.get(series), expected as f64, "{series}");
        }
    }
}

async fn seconds(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

/// An alert on a rate misses the first event of a series that did not exist before.
#[tokio::test(start_paused = true)]
async fn every_series_exists_before_the_first_call() {
    let prometheus = Prometheus::new();
    let metered = prometheus.wrap("any name, é", CoalesceLayer::new());
    metered.assert_agrees_with_stats();
    assert_eq!([metered.durations("call"), metered.durations("upstream")], [[(0.0, 0.0); 3]; 2]);
    assert_eq!(metered.get("upstream_batch_size_count"), 0.0);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_published_without_the_setting() {
    let prometheus = Prometheus::new();
    let _default = metrics::set_default_local_recorder(&prometheus.0);
    let upstream = tower::service_fn(|count| async move { Range::starting_at(1_u64, count) });
    let layer = CoalesceLayer::new();
    #[cfg(feature = "tracing")]
    let layer = layer.name("only for spans");
    layer.layer(upstream).fresh().await.unwrap();
    assert_eq!(prometheus.scrape(), "");
}

#[cfg(feature = "store")]
#[tokio::test]
async fn regression_that_a_store_detects_is_counted_and_closes() {
    let (prometheus, memory) = (Prometheus::new(), tower_coalesce::store::Memory::new());
    memory.set(100.into());
    memory.check_above(100.into()).await.unwrap();
    memory.set(0.into());
    let layer = CoalesceLayer::new().metrics("commits");
    let clock = metrics::with_local_recorder(&prometheus.0, || layer.layer(memory));
    assert!(clock.fresh().await.unwrap_err().is_regression());
    for series in ["regressions_total", "closed"] {
        let (text, sample) = (prometheus.scrape(), format!("{series}{{name=\"commits\"}} 1\n"));
        assert!(text.contains(&sample), "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn counters_follow_stats_through_every_outcome() {
    let prometheus = Prometheus::new();
    let mut metered = prometheus.wrap("commits", CoalesceLayer::new().close_on_regression(false));

    // A surplus, and an answer that is dropped unread.
    let (_read, unread) = (metered.call(), metered.clock.call(()));
    metered.grant(11, 15).await;
    drop(unread);
    metered.assert_agrees_with_stats();

    let regressed = metered.call();
    metered.grant(1, 2).await;
    regressed.await.unwrap().unwrap_err();
    metered.assert_agrees_with_stats();

    let failed = metered.call();
    metered.request().await.send_error("down");
    failed.await.unwrap().unwrap_err();
    metered.assert_agrees_with_stats();

    let abandoning = metered.clock.call(());
    let _request = metered.request().await;
    drop(abandoning);
    seconds(1).await;
    metered.assert_agrees_with_stats();

    let expected = [("calls", 5.0), ("requests", 4.0), ("discarded_values", 6.0)];
    let once = ["cancelled_calls", "failed_requests", "regressions", "abandoned_requests"];
    for (series, expected) in expected.into_iter().chain(once.map(|series| (series, 1.0))) {
        assert_eq!(metered.get(&format!("{series}_total")), expected, "{series}");
    }
    assert_eq!(
        ["count", "sum"].map(|it| metered.get(&format!("upstream_batch_size_{it}"))),
        [4.0, 5.0]
    );
}

#[tokio::test(start_paused = true)]
async fn call_latency_includes_the_wait_in_the_queue() {
    let prometheus = Prometheus::new();
    let mut metered = prometheus.wrap("commits", CoalesceLayer::new());
    let _first = metered.call();
    seconds(1).await;
    let _queued = metered.call();
    seconds(9).await;
    metered.grant(1, 1).await;
    seconds(10).await;
    metered.grant(2, 2).await;
    assert_eq!(metered.durations("call")[0], (2.0, 10.0 + 19.0));
    assert_eq!(metered.durations("upstream")[0], (2.0, 10.0 + 10.0));
}

#[tokio::test(start_paused = true)]
async fn failures_and_cancellations_are_timed_apart() {
    let prometheus = Prometheus::new();
    let mut metered = prometheus.wrap("commits", CoalesceLayer::new());
    let _failed = [metered.call(), metered.call()];
    seconds(3).await;
    let impatient = metered.clock.call(());
    seconds(2).await;
    metered.request().await.send_error("down");
    seconds(7).await;
    drop(impatient);
    seconds(1).await;
    assert_eq!(metered.durations("call"), [(0.0, 0.0), (2.0, 10.0), (1.0, 9.0)]);
    assert_eq!(metered.durations("upstream"), [(0.0, 0.0), (1.0, 5.0), (1.0, 7.0)]);
}

#[tokio::test(start_paused = true)]
async fn gauges_are_right_during_a_stall() {
    let prometheus = Prometheus::new();
    let two = CoalesceLayer::new().max_in_flight(NonZeroUsize::new(2).unwrap());
    let mut metered = prometheus.wrap("commits", two);
    let mut calls = Vec::new();
    for _ in 0..7 {
        calls.push(metered.clock.call(()));
        seconds(1).await;
    }
    assert_eq!(["queued", "in_flight", "calls_total"].map(|it| metered.get(it)), [5.0, 2.0, 7.0]);
    calls.truncate(4);
    assert_eq!(metered.get("queued"), 2.0);
    metered.assert_agrees_with_stats();

    calls.clear();
    seconds(1).await;
    assert_eq!(["queued", "in_flight"].map(|it| metered.get(it)), [0.0, 0.0]);
}

#[tokio::test(start_paused = true)]
async fn gauges_follow_a_short_reply_and_fall_to_zero_on_closing() {
    let prometheus = Prometheus::new();
    let mut metered = prometheus.wrap("commits", CoalesceLayer::new());
    metered.store.allow(1);
    let _calls = [(); 4].map(|()| metered.clock.call(()));
    metered.grant(10, 10).await;
    assert_eq!(["queued", "in_flight"].map(|it| metered.get(it)), [3.0, 0.0]);

    metered.store.allow(1);
    seconds(1).await;
    let _queued = metered.clock.call(());
    metered.grant(1, 3).await;
    let _refused = metered.clock.call(());
    assert_eq!(["queued", "in_flight"].map(|it| metered.get(it)), [0.0, 0.0]);
    metered.assert_agrees_with_stats();
}

#[tokio::test(start_paused = true)]
async fn two_coalescers_are_kept_apart_by_name() {
    let prometheus = Prometheus::new();
    let [mut busy, mut quiet] =
        ["busy", "quiet"].map(|name| prometheus.wrap(name, CoalesceLayer::new()));
    let _calls = [busy.call(), busy.call(), busy.call(), quiet.call()];
    busy.grant(1, 3).await;
    assert_eq!([&busy, &quiet].map(|it| it.get("calls_total")), [3.0, 1.0]);
    assert_eq!([&busy, &quiet].map(|it| it.durations("call")[0].0), [3.0, 0.0]);
    busy.assert_agrees_with_stats();
    quiet.assert_agrees_with_stats();
}

#[tokio::test(start_paused = true)]
async fn two_coalescers_of_one_name_add_up() {
    let prometheus = Prometheus::new();
    let [mut a, mut b] = [(); 2].map(|()| prometheus.wrap("shards", CoalesceLayer::new()));
    let _calls = [a.call(), a.call(), b.call()];
    seconds(1).await;
    let _queued = [a.call(), b.call()];
    assert_eq!(["calls_total", "in_flight", "queued"].map(|it| a.get(it)), [5.0, 2.0, 2.0]);
}

#[tokio::test(start_paused = true)]
async fn closed_counts_the_coalescers_that_have_closed_and_still_have_a_handle() {
    let prometheus = Prometheus::new();
    let [mut a, mut b, mut open] =
        [(); 3].map(|()| prometheus.wrap("shards", CoalesceLayer::new()));
    for (metered, observed, closed) in [(&mut open, 0, 0.0), (&mut a, 9, 1.0), (&mut b, 9, 2.0)] {
        metered.clock.observe(observed);
        let _call = metered.call();
        metered.grant(1, 1).await;
        assert_eq!(metered.get("closed"), closed);
    }

    let ranges = a.clock.ranges();
    drop((a, open));
    seconds(1).await;
    assert_eq!(b.get("closed"), 2.0);
    drop(ranges);
    assert_eq!(b.get("closed"), 1.0);
}
