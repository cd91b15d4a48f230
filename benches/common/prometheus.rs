//! A real recorder, to measure what `metrics` costs.

use std::time::Duration;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

/// Often enough that a trial pays for sorting its own samples into buckets.
const UPKEEP: Duration = Duration::from_millis(5);

pub struct Prometheus(PrometheusHandle);

impl Prometheus {
    /// Runs `build` under a new recorder, whose upkeep shares the current runtime.
    pub fn record<R>(build: impl FnOnce() -> R) -> (Self, R) {
        let buckets = [1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0];
        let recorder = PrometheusBuilder::new().set_buckets(&buckets).unwrap().build_recorder();
        let samples = recorder.handle();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(UPKEEP).await;
                samples.run_upkeep();
            }
        });
        (Self(recorder.handle()), metrics::with_local_recorder(&recorder, build))
    }

    pub fn saw_calls(&self) -> bool {
        let is_total = |line: &str| line.starts_with("coalesce_calls_total");
        self.0.render().lines().any(|line| is_total(line) && !line.ends_with(" 0"))
    }
}
