//! Spreads several requests evenly over a round trip, by counting calls in place of time.

/// The weight of one request in the moving average.
const WEIGHT: f64 = 0.25;

#[derive(Default)]
pub(super) struct Pacing {
    /// The moving average of the calls that arrive during a request.
    calls_per_request: f64,
}

impl Pacing {
    pub(super) fn record(&mut self, calls: u64, max_in_flight: usize) {
        // A stall gathers many round trips' worth of calls, and says nothing about their rate.
        let calls = (calls as f64).min(2.0 * self.calls_per_request + max_in_flight as f64);
        self.calls_per_request += (calls - self.calls_per_request) * WEIGHT;
    }

    /// How many callers the next request is to wait for, given how many requests are `on_time`:
    /// out, and not overtaken by a later one.
    pub(super) fn batch_size(&self, on_time: usize, max_in_flight: usize) -> usize {
        // If no more calls come, only a reply ends the wait. Where the limit leaves a choice, that
        // must not rest on a single request, which may hang.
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
