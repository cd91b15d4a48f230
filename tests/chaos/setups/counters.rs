//! The counters that an operator creates for a scenario.

use crate::clients::name;
use crate::scenario::Scenario;

/// The lowest value that marks a counter as hybrid. The clock is far above it.
const LOWEST_HYBRID: u64 = 1 << 58;
/// More values than a scenario takes from a plain counter.
const MOST_USED: u64 = 1 << 40;

pub struct Counters {
    count: usize,
    start: u64,
}

impl Counters {
    /// With default settings, only its value makes a counter hybrid.
    pub fn new(scenario: &Scenario) -> Self {
        let is_marked = scenario.is_hybrid && scenario.has_default_settings;
        Self { count: scenario.sequences, start: if is_marked { LOWEST_HYBRID } else { 0 } }
    }

    pub fn names(&self) -> Vec<String> {
        (0..self.count).map(name).collect()
    }

    /// The value at which a counter is created.
    pub fn start(&self) -> u64 {
        self.start
    }

    /// Moves `start` above every value that a plain counter has granted.
    pub fn skip_used_values(&mut self) {
        self.start += MOST_USED;
    }

    /// Returns a statement for PostgreSQL or SQLite that creates the missing rows.
    pub fn insert(&self) -> String {
        let rows =
            Vec::from_iter(self.names().iter().map(|it| format!("('{it}', {})", self.start)));
        format!("INSERT INTO counters VALUES {} ON CONFLICT DO NOTHING", rows.join(","))
    }
}
