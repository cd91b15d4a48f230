//! Decides whether and when a request is retried, and builds its final error.

use std::time::Duration;

use tokio::time::Instant;

use super::node::{Node, Position};
use crate::store::error::Error;
use crate::store::failure::{Failure, Fault};
use crate::store::pacer::Backoff;

/// The retry policy of one request.
pub(super) struct Failover {
    started: Instant,
    retry_for: Duration,
    backoff: Backoff,
    /// The addresses of one host count as one attempt.
    attempts: u64,
    /// The servers that have failed since the last pause.
    round: Vec<Position>,
    report: Report,
}

/// What to do after a failed attempt.
pub(super) struct Decision {
    /// Whether this request and later requests move to the next server.
    pub(super) fails_over: bool,
    /// The pause before the next attempt, or `None` to give up.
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

    /// Decides what follows a `failure` at `node`. `next` is the server after it.
    pub(super) fn plan(&mut self, node: &Node, next: Position, failure: Failure) -> Decision {
        let (position, fault) = (node.position, failure.fault);
        self.report.note(node, failure);
        let time_left = self.retry_for.saturating_sub(self.started.elapsed());
        let (fails_over, pause) = match fault {
            Fault::Busy | Fault::Locked if !time_left.is_zero() => {
                (false, Some(self.backoff.pause(time_left)))
            }
            Fault::Counter(_) | Fault::Locked => (false, None),
            Fault::Permanent(_) => (true, None),
            _ => (true, self.pause_between(position, next, time_left)),
        };
        let is_sibling =
            fails_over && next != position && next.host == position.host && !self.round.is_empty();
        self.attempts += u64::from(pause.is_some() && !is_sibling);
        Decision { fails_over, pause }
    }

    fn pause_between(
        &mut self,
        position: Position,
        next: Position,
        time_left: Duration,
    ) -> Option<Duration> {
        self.round.push(position);
        let has_tried_all = self.report.0.iter().any(|entry| entry.position == next);
        if has_tried_all && (time_left.is_zero() || self.report.is_refused_by_all()) {
            None
        } else if self.round.contains(&next) {
            self.round.clear();
            Some(self.backoff.pause(time_left))
        } else {
            Some(Duration::ZERO)
        }
    }

    pub(super) fn into_error(self, store: &str) -> Error {
        self.report.into_error(store, self.attempts).expect("a failure was noted")
    }
}

/// Each server's last failure, oldest first.
#[derive(Default)]
struct Report(Vec<Entry>);

struct Entry {
    position: Position,
    /// ` at ADDRESS`, or empty if the server has no address.
    place: String,
    failure: Failure,
}

impl Entry {
    fn is_refusal(&self) -> bool {
        matches!(self.failure.fault, Fault::Refused(_))
    }
}

impl Report {
    fn note(&mut self, node: &Node, failure: Failure) {
        self.0.retain(|entry| entry.position != node.position);
        let place = node.address.as_ref().map(|it| format!(" at {it:#}")).unwrap_or_default();
        self.0.push(Entry { position: node.position, place, failure });
    }

    /// If a host refuses at one address, its unreachable addresses are ignored. Many servers listen
    /// on only one of IPv4 and IPv6.
    fn is_refused_by_all(&self) -> bool {
        let refuses = |host| self.0.iter().any(|e| e.position.host == host && e.is_refusal());
        let is_unused =
            |e: &Entry| e.failure.fault == Fault::Unreachable && refuses(e.position.host);
        self.0.iter().all(|entry| entry.is_refusal() || is_unused(entry))
    }

    /// The failure that ended the request comes last in the message, and provides the kind and the
    /// source. That failure is a refusal only if all servers refused.
    fn into_error(mut self, store: &str, attempts: u64) -> Option<Error> {
        let is_refused = self.is_refused_by_all();
        let last = self.0.remove(self.0.iter().rposition(|e| e.is_refusal() == is_refused)?);
        let mut prefix = store.to_owned();
        let cause = |entry: &Entry| format!("{:#}", Error::from(entry.failure.clone()));
        for (entry, next) in self.0.iter().zip(self.0.iter().chain([&last]).skip(1)) {
            // Servers that failed in the same way share one explanation.
            prefix = match cause(entry) {
                same if same == cause(next) => format!("{prefix}{} and", entry.place),
                own => format!("{prefix}{}: {own};", entry.place),
            };
        }
        Some(match attempts {
            1 => last.failure.at(format_args!("{prefix}{}", last.place)),
            _ => last.failure.at(format_args!("{prefix}{}, attempt {attempts}", last.place)),
        })
    }
}
