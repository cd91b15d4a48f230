//! The series that the `metrics` feature publishes.

use std::panic::AssertUnwindSafe;
use std::time::Instant;

use metrics::{Counter, Gauge, Histogram, Unit};

use super::{Outcome, Reading};
use crate::stats::Stats;
use crate::util::clock;
use crate::util::unwind::contain;
use crate::value::Count;

/// A counter's name, its description, and a function that reads its total.
type Total = (&'static str, &'static str, fn(&Stats) -> u64);

const TOTALS: [Total; 6] = [
    ("coalesce_cancelled_calls_total", "Calls cancelled before their answer.", |s| {
        s.cancelled_calls
    }),
    ("coalesce_requests_total", "Requests sent upstream.", |s| s.requests),
    ("coalesce_failed_requests_total", "Requests that failed or panicked.", |s| s.failed_requests),
    ("coalesce_regressions_total", "Replies rejected as a rewind.", |s| s.regressions),
    ("coalesce_abandoned_requests_total", "Requests whose calls were all cancelled.", |s| {
        s.abandoned_requests
    }),
    ("coalesce_discarded_values_total", "Values granted and not used.", |s| s.discarded_values),
];

/// Every series is updated by increments, so coalescers with the same name can share it.
pub(crate) struct Metrics(Option<Box<AssertUnwindSafe<Series>>>);

struct Series {
    calls: Counter,
    totals: [Counter; TOTALS.len()],
    queued: Gauge,
    in_flight: Gauge,
    closed: Gauge,
    batch_size: Histogram,
    /// Indexed by [`Outcome`].
    call_duration: [Histogram; 3],
    request_duration: [Histogram; 3],
}

/// The start time of a call or a request, if metrics are enabled.
#[derive(Default)]
pub(crate) struct Timer(Option<Instant>);

impl Metrics {
    pub(crate) fn new(name: Option<&str>) -> Self {
        Self(name.map(|name| Box::new(AssertUnwindSafe(Series::register(name)))))
    }

    #[inline]
    pub(crate) fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// Each caller updates these series itself, because its lane may not be flushed during a stall.
    #[inline]
    pub(crate) fn call_started(&self) -> Timer {
        self.record(|series| {
            series.calls.increment(1);
            series.queued.increment(1);
        });
        self.start()
    }

    #[inline]
    pub(crate) fn call_ended(&self, timer: &Timer, outcome: Outcome) {
        self.record(|series| timer.stop(&series.call_duration[outcome as usize]));
    }

    #[inline]
    pub(crate) fn request_started(&self, count: Count) -> Timer {
        self.record(|series| series.batch_size.record(count.get()));
        self.start()
    }

    #[inline]
    pub(crate) fn request_ended(&self, timer: &Timer, outcome: Outcome) {
        self.record(|series| timer.stop(&series.request_duration[outcome as usize]));
    }

    pub(crate) fn changed(&self, (before, was_closed): Reading, (after, is_closed): Reading) {
        let change = |of: fn(&Stats) -> u64| of(&after).wrapping_sub(of(&before)) as i64;
        self.record(|series| {
            for (counter, (.., total)) in series.totals.iter().zip(TOTALS) {
                if change(total) > 0 {
                    counter.increment(change(total) as u64);
                }
            }
            let queued = change(|stats| stats.queued) - change(|stats| stats.calls);
            let in_flight = change(|stats| stats.in_flight);
            let closed = i64::from(is_closed) - i64::from(was_closed);
            let gauges = [&series.queued, &series.in_flight, &series.closed];
            for (gauge, change) in gauges.into_iter().zip([queued, in_flight, closed]) {
                if change != 0 {
                    gauge.increment(change as f64);
                }
            }
        });
    }

    #[inline]
    fn start(&self) -> Timer {
        Timer(self.0.as_ref().and_then(|_| clock::now()))
    }

    #[inline]
    fn record(&self, f: impl FnOnce(&Series)) {
        #[inline(never)]
        fn record(series: &Series, f: impl FnOnce(&Series)) {
            let _ = contain(|| f(series));
        }
        if let Some(series) = &self.0 {
            record(series, f);
        }
    }
}

impl Timer {
    fn stop(&self, histogram: &Histogram) {
        if let Some((start, now)) = self.0.zip(clock::now()) {
            histogram.record(now.saturating_duration_since(start));
        }
    }
}

impl Series {
    fn register(name: &str) -> Self {
        let counter = |series: &'static str, help: &'static str| {
            metrics::describe_counter!(series, help);
            metrics::counter!(series, "name" => name.to_owned())
        };
        let gauge = |series: &'static str, help: &'static str| {
            metrics::describe_gauge!(series, help);
            metrics::gauge!(series, "name" => name.to_owned())
        };
        let durations = |series: &'static str, help: &'static str| {
            metrics::describe_histogram!(series, Unit::Seconds, help);
            ["ok", "error", "cancelled"].map(|outcome| {
                metrics::histogram!(series, "name" => name.to_owned(), "outcome" => outcome)
            })
        };
        const BATCH_SIZE: &str = "coalesce_upstream_batch_size";
        metrics::describe_histogram!(BATCH_SIZE, "Number of values in a request.");
        Self {
            calls: counter("coalesce_calls_total", "Calls made, for one value or for a range."),
            totals: TOTALS.map(|(series, help, _)| counter(series, help)),
            queued: gauge("coalesce_queued", "Calls waiting for their request to be sent."),
            in_flight: gauge("coalesce_in_flight", "Requests that were sent and have not ended."),
            closed: gauge(
                "coalesce_closed",
                "Coalescers that have closed and still have a handle.",
            ),
            batch_size: metrics::histogram!(BATCH_SIZE, "name" => name.to_owned()),
            call_duration: durations(
                "coalesce_call_duration_seconds",
                "Time from a call to its answer, including time in the queue.",
            ),
            request_duration: durations(
                "coalesce_upstream_duration_seconds",
                "Time from a request to its reply, including retries beneath the layer.",
            ),
        }
    }
}
