//! What the scheduler sends, and what it is told about the result.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use super::history::RowState;
use super::{Lane, Request};
use crate::store::drivers::postgres::sql::{Increment, Rows};
use crate::store::hybrid::Kind;

/// The most that one commit adds to a hybrid counter. The clock passes that many values in 16 µs.
/// Commits on one row take turns and take longer, so the counter cannot run ahead of the clock.
pub(crate) const MAX_HYBRID_COUNT: u32 = 4096;

#[derive(Clone, Debug)]
pub(crate) enum Operation {
    Advance(Increment),
    /// Any other SQL. It never shares a statement.
    Command(String),
    /// A command that goes before all others, because requests may be waiting for its result.
    UrgentCommand(String),
}

/// How a statement is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// A command, or the cheapest update of one row.
    Simple,
    /// An update for one request, which also finds out why no row was changed.
    Isolated,
    /// An update of those rows that are not locked.
    SkipLocked,
    /// An update that waits for each row. It locks them in order, so two of these cannot deadlock.
    WaitForLocks,
}

/// What a successful statement reports for one operation.
#[derive(Clone, Debug)]
pub(crate) enum Outcome {
    /// The reply to a command.
    Rows(Rows),
    Advanced(Advanced),
    Missing,
    /// The row has this value, and was not updated.
    Skipped(i64),
    /// Only an isolated statement can tell what is wrong with the row.
    Unclear,
}

/// A row that was updated.
#[derive(Clone, Debug)]
pub(crate) struct Advanced {
    pub(crate) last: i64,
    pub(crate) kind: Kind,
    /// The server's identity and its clock, if the statement asked for them.
    pub(crate) identity: String,
    pub(crate) clock: Option<i64>,
}

/// Why a statement failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// It waited too long for the lock of a row or a partition, or for a lock in a trigger.
    Lock,
    /// It waited too long for the lock of the whole table.
    TableLock,
    /// The server cancelled it because it ran for too long.
    Slow,
    /// The server did not reply in time.
    NoReply,
    /// The server rejected the statement's text before it looked at any row.
    Rejected,
    /// An error that one row can cause, such as a constraint violation.
    Row,
    /// An error that every request would get alone too.
    Common,
}

/// The time limits of one transaction. The client enforces `reply`, and the server the others.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) reply: Duration,
    pub(crate) statement: Duration,
    pub(crate) lock: Duration,
}

pub(crate) struct Statement<C> {
    pub(crate) form: Form,
    pub(crate) limits: Limits,
    /// A statement can change a row only once, so requests with the same name are added up.
    pub(super) groups: Vec<(Operation, Vec<Request<C>>)>,
    pub(super) lane: Lane,
    pub(super) id: u64,
    pub(super) sent: Duration,
}

impl<C> Statement<C> {
    /// There is only one, unless the form is `SkipLocked` or `WaitForLocks`.
    pub(crate) fn operations(&self) -> impl Iterator<Item = &Operation> {
        self.groups.iter().map(|(operation, _)| operation)
    }

    pub(crate) fn callers(&self) -> impl Iterator<Item = &C> {
        self.groups.iter().flat_map(|(_, requests)| requests).map(|request| &request.caller)
    }
}

/// Takes the requests for one statement from the front of `queue`, and groups them by name.
pub(super) fn take_groups<C>(
    queue: &mut VecDeque<Request<C>>,
    lane: &Lane,
) -> Vec<(Operation, Vec<Request<C>>)> {
    let is_alone = lane.table.is_none() || lane.state == RowState::Unconfirmed;
    let count = if is_alone { 1 } else { lane.max_requests.min(queue.len()) };
    let (mut groups, mut indices, mut later) = (Vec::new(), HashMap::new(), Vec::new());
    for request in queue.drain(..count) {
        let index = match &request.operation {
            Operation::Advance(it) if count > 1 => {
                *indices.entry(it.row.name.clone()).or_insert(groups.len())
            }
            _ => 0,
        };
        match (groups.get_mut(index), &request.operation) {
            (None, operation) => groups.push((operation.clone(), vec![request])),
            (Some((Operation::Advance(sum), requests)), Operation::Advance(it))
                if sum.is_like(it) && sum.if_hybrid + it.if_hybrid <= MAX_HYBRID_COUNT.into() =>
            {
                sum.if_plain += it.if_plain;
                sum.if_hybrid += it.if_hybrid;
                requests.push(request);
            }
            _ => later.push(request),
        }
    }
    later.into_iter().rev().for_each(|request| queue.push_front(request));
    groups
}
