//! Finds a broken promise in a history.

use crate::history::{Call, History, Outcome, Request};

#[derive(Debug, PartialEq)]
pub enum Violation {
    Duplicate(u64),
    /// The value was granted before its call began.
    Stale(Call),
    TooManyValues(Call),
    NeverAnswered(Call),
    Overlap(Request, Request),
}

pub fn check(history: &History) -> Result<(), Violation> {
    let mut served = Vec::with_capacity(history.calls.len());
    for &call in &history.calls {
        match call.outcome {
            Outcome::Unanswered => return Err(Violation::NeverAnswered(call)),
            Outcome::Served { first, .. } if first <= call.floor => {
                return Err(Violation::Stale(call));
            }
            Outcome::Served { first, last } if last - first >= call.wants.into() => {
                return Err(Violation::TooManyValues(call));
            }
            Outcome::Served { first, last } => served.push((first, last)),
            Outcome::Failed(_) | Outcome::Cancelled => {}
        }
    }

    // Once sorted by their start, intervals overlap only if two neighbours do.
    served.sort_unstable();
    if let Some(pair) = served.windows(2).find(|pair| pair[1].0 <= pair[0].1) {
        return Err(Violation::Duplicate(pair[1].0));
    }

    let mut requests = history.requests.clone();
    requests.sort_unstable_by_key(|request| (request.coalescer, request.began));
    for (&a, &b) in requests.iter().zip(requests.iter().skip(1)) {
        if a.coalescer == b.coalescer && a.ended.is_none_or(|ended| ended > b.began) {
            return Err(Violation::Overlap(a, b));
        }
    }
    Ok(())
}
