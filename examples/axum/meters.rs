//! Metrics for a coalescer, through the `metrics` facade: a layer above, one below, and `stats()`.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use futures::future::BoxFuture;
use metrics::{Histogram, counter, gauge, histogram};
use metrics_exporter_prometheus::{BuildError, Matcher, PrometheusBuilder};
use tower::util::MapRequest;
use tower::{Service, ServiceExt};
use tower_coalesce::{Count, Stats};

/// An exporter with buckets that suit these metrics.
pub fn prometheus() -> Result<PrometheusBuilder, BuildError> {
    let seconds = [1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5];
    let sizes = [1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1e3, 3e3, 9_999.0];
    PrometheusBuilder::new()
        .set_buckets_for_metric(Matcher::Suffix("_seconds".into()), &seconds)?
        .set_buckets_for_metric(Matcher::Suffix("_batch_size".into()), &sizes)
}

/// The layer above: latency as callers see it, their wait in the queue included.
///
/// It starts at `call`. Put it above `load_shed`, where nobody waits in `poll_ready`.
pub fn callers<S>(inner: S) -> Timed<S> {
    Timed::new("coalesce_call_duration_seconds", inner)
}

/// The layer below: the size and the latency of each request to the store.
pub fn upstream<S: Service<Count>>(
    inner: S,
) -> Timed<MapRequest<S, impl FnMut(Count) -> Count + Clone>> {
    let sizes = histogram!("coalesce_upstream_batch_size");
    let inner = inner.map_request(move |count: Count| {
        sizes.record(count.get());
        count
    });
    Timed::new("coalesce_upstream_duration_seconds", inner)
}

/// Call this before each scrape.
pub fn publish(stats: Stats) {
    counter!("coalesce_calls_total").absolute(stats.calls);
    counter!("coalesce_cancelled_calls_total").absolute(stats.cancelled_calls);
    counter!("coalesce_requests_total").absolute(stats.requests);
    counter!("coalesce_failed_requests_total").absolute(stats.failed_requests);
    counter!("coalesce_regressions_total").absolute(stats.regressions);
    counter!("coalesce_abandoned_requests_total").absolute(stats.abandoned_requests);
    counter!("coalesce_discarded_values_total").absolute(stats.discarded_values);
    gauge!("coalesce_queued").set(stats.queued as f64);
}

/// Records how long each call takes, by outcome.
#[derive(Clone)]
pub struct Timed<S> {
    inner: S,
    outcomes: Arc<[Histogram; 3]>,
}

impl<S> Timed<S> {
    fn new(name: &'static str, inner: S) -> Self {
        let outcomes = ["ok", "error", "cancelled"].map(|it| histogram!(name, "outcome" => it));
        Self { inner, outcomes: Arc::new(outcomes) }
    }
}

impl<S: Service<R, Future: Send + 'static>, R> Service<R> for Timed<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: R) -> Self::Future {
        let timer = Timer { outcomes: self.outcomes.clone(), start: Instant::now(), ok: None };
        let response = self.inner.call(request);
        Box::pin(async move {
            let result = response.await;
            timer.stop(result.is_ok());
            result
        })
    }
}

/// Records on drop, because the calls that are given up on are the slowest.
struct Timer {
    outcomes: Arc<[Histogram; 3]>,
    start: Instant,
    ok: Option<bool>,
}

impl Timer {
    fn stop(mut self, ok: bool) {
        self.ok = Some(ok);
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        let [ok, error, cancelled] = &*self.outcomes;
        let histogram = match self.ok {
            Some(true) => ok,
            Some(false) => error,
            None => cancelled,
        };
        histogram.record(self.start.elapsed());
    }
}
