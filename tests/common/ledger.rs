//! The tests' one checker that values are unique and fresh. It needs only `std`.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// The values that one sequence has handed out.
///
/// Read [`highest`](Self::highest) before a call, and pass it to [`record`](Self::record) with the
/// call's result.
#[derive(Default)]
pub struct Ledger {
    /// Disjoint runs of values. Maps the first value of each run to its last value.
    runs: BTreeMap<u64, u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Violation {
    Repeated(u64),
    /// The value is new, but `floor` had been handed out before its call began.
    Stale {
        value: u64,
        floor: u64,
    },
}

/// A ledger that counts its violations, for tests that may expect some.
#[derive(Default)]
pub struct Tally {
    pub ledger: Ledger,
    pub repeated: usize,
    pub stale: usize,
}

impl Tally {
    pub fn record(&mut self, floor: Option<u64>, values: RangeInclusive<u64>) {
        match self.ledger.record(floor, values) {
            Ok(()) => {}
            Err(Violation::Repeated(_)) => self.repeated += 1,
            Err(Violation::Stale { .. }) => self.stale += 1,
        }
    }
}

impl Ledger {
    pub fn highest(&self) -> Option<u64> {
        self.runs.last_key_value().map(|(_, &last)| last)
    }

    pub fn contains(&self, value: u64) -> bool {
        self.runs.range(..=value).next_back().is_some_and(|(_, &last)| last >= value)
    }

    /// Records the values of a call that began after `floor` had been handed out. The values are
    /// recorded even if they are a violation.
    pub fn record(
        &mut self,
        floor: Option<u64>,
        values: RangeInclusive<u64>,
    ) -> Result<(), Violation> {
        let (first, last) = values.into_inner();
        let (mut start, mut end, mut repeated) = (first, last, None);
        // Merge every run that overlaps or touches the new one, from the highest down.
        while let Some((&from, &to)) = self.runs.range(..=last.saturating_add(1)).next_back() {
            if to.saturating_add(1) < first {
                break;
            }
            if from <= last && first <= to {
                repeated = Some(from.max(first));
            }
            (start, end) = (start.min(from), end.max(to));
            self.runs.remove(&from);
        }
        self.runs.insert(start, end);

        match (repeated, floor) {
            (Some(value), _) => Err(Violation::Repeated(value)),
            (None, Some(floor)) if first <= floor => Err(Violation::Stale { value: first, floor }),
            _ => Ok(()),
        }
    }
}
