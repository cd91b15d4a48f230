//! Whether and when a request tries again, and what it reports if not.

use std::time::Duration;

use tokio::time::Instant;

use super::node::Place;
use crate::store::error::Error;
use crate::store::failure::{Failure, Fault};
use crate::store::remote::net::Address;
use crate::store::retry::Backoff;

/// The retry policy of one request.
pub(super) struct Failover {
    started: Instant,
    retry_for: Duration,
    backoff: Backoff,
    /// The addresses of one host count as one attempt.
    attempts: u64,
    /// The nodes that were left since the last pause.
    round: Vec<Place>,
    report: Report,
}

/// What follows a failed attempt.
pub(super) struct Step {
    /// Whether this request and later ones move to the next node.
    pub(super) leave: bool,
    /// `None` gives up.
    pub(super) pause: Option<Duration>,
}

impl Failover {
    pub(super) fn new(retry_for: Duration) -> Self {
        let (round, report) = Default::default();
        Self {
            started: Instant::now(),
            retry_for,
            backoff: Backoff::new(),
            attempts: 1,
            round,
            report,
        }
    }

    pub(super) fn is_first(&self) -> bool {
        self.report.0.is_empty()
    }

    /// Plans for a `failure` at `place`, which `next` follows.
    pub(super) fn plan(
        &mut self,
        place: Place,
        next: Place,
        address: &Address,
        failure: Failure,
    ) -> Step {
        let fault = failure.fault;
        self.report.note(place, address, failure);
        let left = self.retry_for.saturating_sub(self.started.elapsed());
        let (leave, pause) = match fault {
            Fault::Busy | Fault::Locked if !left.is_zero() => {
                (false, Some(self.backoff.pause(left)))
            }
            Fault::Counter(_) | Fault::Locked => (false, None),
            Fault::Permanent(_) => (true, None),
            _ => (true, self.pause_between(place, next, left)),
        };
        let is_sibling =
            leave && next != place && next.host == place.host && !self.round.is_empty();
        self.attempts += u64::from(pause.is_some() && !is_sibling);
        Step { leave, pause }
    }

    fn pause_between(&mut self, place: Place, next: Place, left: Duration) -> Option<Duration> {
        self.round.push(place);
        let has_tried_all = self.report.0.iter().any(|entry| entry.place == next);
        if has_tried_all && (left.is_zero() || self.report.is_refused_by_all()) {
            None
        } else if self.round.contains(&next) {
            self.round.clear();
            Some(self.backoff.pause(left))
        } else {
            Some(Duration::ZERO)
        }
    }

    pub(super) fn into_error(self, store: &str) -> Error {
        self.report.into_error(store, self.attempts).expect("a failure was noted")
    }
}

/// Each node's last failure, oldest first.
#[derive(Default)]
pub(super) struct Report(Vec<Entry>);

struct Entry {
    place: Place,
    node: String,
    failure: Failure,
}

impl Entry {
    fn is_refusal(&self) -> bool {
        matches!(self.failure.fault, Fault::Refused(_))
    }
}

impl Report {
    pub(super) fn note(&mut self, place: Place, address: &Address, failure: Failure) {
        self.0.retain(|entry| entry.place != place);
        self.0.push(Entry { place, node: format!("{address:#}"), failure });
    }

    /// An address of a host that refuses need not be reachable: many a server listens on only one
    /// of IPv4 and IPv6.
    fn is_refused_by_all(&self) -> bool {
        let refuses = |host| self.0.iter().any(|e| e.place.host == host && e.is_refusal());
        let is_unused = |e: &Entry| e.failure.fault == Fault::Unreachable && refuses(e.place.host);
        self.0.iter().all(|entry| entry.is_refusal() || is_unused(entry))
    }

    /// The failure that ended the request comes last, and gives the kind and the source. A refusal
    /// ends it only if all refuse.
    pub(super) fn into_error(mut self, store: &str, attempts: u64) -> Option<Error> {
        let is_refused = self.is_refused_by_all();
        let last = self.0.remove(self.0.iter().rposition(|e| e.is_refusal() == is_refused)?);
        let mut place = store.to_owned();
        for Entry { node, failure, .. } in self.0 {
            place = format!("{place} {:#};", failure.at(format_args!("at {node}")));
        }
        Some(match attempts {
            1 => last.failure.at(format_args!("{place} at {}", last.node)),
            _ => last.failure.at(format_args!("{place} at {}, attempt {attempts}", last.node)),
        })
    }
}
