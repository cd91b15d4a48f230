//! Finds a broken promise in a history.

use crate::history::{Call, History, Outcome, Request};

#[derive(Debug, PartialEq)]
pub enum Violation {
    Duplicate(u64),
    /// The value was granted before its call began.
    Stale(Call),
    TooManyValues(Call),
    NeverAnswered(Call),
    /// The value was handed out after a regression should have closed its coalescer.
    TooLate(u64),
    TooManyInFlight(Request),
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

    let is_served = |value| served.binary_search_by_key(value, |&(first, _)| first).is_ok();
    if let Some(&value) = history.too_late.iter().find(|&value| is_served(value)) {
        return Err(Violation::TooLate(value));
    }

    let mut requests = history.requests.clone();
    requests.sort_unstable_by_key(|request| (request.coalescer, request.began));
    let mut alive = Vec::<Request>::new();
    for request in requests {
        alive.retain(|other| {
            other.coalescer == request.coalescer
                && other.ended.is_none_or(|end| end > request.began)
        });
        alive.push(request);
        if alive.len() > request.max_in_flight {
            return Err(Violation::TooManyInFlight(request));
        }
    }
    Ok(())
}
