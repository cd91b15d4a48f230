//! Spreads several requests evenly over a round trip. It counts calls instead of measuring time.

/// The weight of one request in the moving average.
const WEIGHT: f64 = 0.25;

#[derive(Default)]
pub(super) struct Pacing {
    /// The moving average of the calls that arrive during a request.
    calls_per_request: f64,
}

impl Pacing {
    pub(super) fn record(&mut self, calls: u64, max_in_flight: usize) {
        // A stalled request sees the calls of many round trips, so cap its effect on the average.
        let calls = (calls as f64).min(2.0 * self.calls_per_request + max_in_flight as f64);
        self.calls_per_request += (calls - self.calls_per_request) * WEIGHT;
    }

    /// Returns how many calls the next request should wait for. `on_time` is the number of requests
    /// in flight that no later request has overtaken.
    pub(super) fn batch_size(&self, on_time: usize, max_in_flight: usize) -> usize {
        // If no more calls arrive, only a reply ends the wait. A single request may hang, so wait
        // only if two are in flight, unless the limit makes that impossible.
        if on_time < (max_in_flight - 1).clamp(1, 2) {
            return 1;
        }
        ((self.calls_per_request / max_in_flight as f64) as usize).max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_request_moves_the_average_by_a_quarter_and_a_stall_counts_as_twice_the_usual() {
        for (calls, batch_size) in [(0, 75), (400, 100), (1_000_000, 125)] {
            let mut pacing = Pacing { calls_per_request: 400.0 };
            pacing.record(calls, 4);
            assert_eq!(pacing.batch_size(2, 4), batch_size);
        }
    }
}
