//! Summarises the latencies of a case.

use std::time::Duration;

/// Returns the latency at each of `percents`. All are zero if there are no latencies.
pub fn percentiles<const N: usize>(mut all: Vec<Duration>, percents: [usize; N]) -> [Duration; N] {
    all.sort();
    let last = all.len().saturating_sub(1);
    percents.map(|percent| all.get(last * percent / 100).copied().unwrap_or_default())
}
