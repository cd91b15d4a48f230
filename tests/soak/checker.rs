//! Finds a broken promise in a history.

use crate::history::{Call, History, Outcome, Request};
use crate::ledger::{self, Ledger};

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
    let mut ledger = Ledger::default();
    for &call in &history.calls {
        match call.outcome {
            Outcome::Unanswered => return Err(Violation::NeverAnswered(call)),
            Outcome::Served { first, last } if last - first >= call.wants.into() => {
                return Err(Violation::TooManyValues(call));
            }
            Outcome::Served { first, last } => {
                match ledger.record(Some(call.floor), first..=last) {
                    Ok(()) => {}
                    Err(ledger::Violation::Repeated(value)) => {
                        return Err(Violation::Duplicate(value));
                    }
                    Err(ledger::Violation::Stale { .. }) => return Err(Violation::Stale(call)),
                }
            }
            Outcome::Failed(_) | Outcome::Cancelled => {}
        }
    }

    if let Some(&value) = history.too_late.iter().find(|&&value| ledger.contains(value)) {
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
