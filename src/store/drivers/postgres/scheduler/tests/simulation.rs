//! A model of a server and a pool, which drives the scheduler in simulated time.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::super::{
    Advanced, Caller, Cause, Form, MAX_HYBRID_COUNT, Operation, Outcome, Reply, Scheduler,
    Statement,
};
use crate::store::drivers::postgres::sql::{Increment, RowId, Table};
use crate::store::error::ErrorKind;
use crate::store::failure::{Failure, Fault};
use crate::store::hybrid;

pub(super) const TIMEOUT: Duration = Duration::from_secs(2);
pub(super) const MILLISECOND: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Healthy,
    /// Its trigger takes 10 ms.
    Slow,
    /// Other clients always have it locked, and each commits after 20 ms.
    Contended,
    Missing,
    /// Its update violates a constraint.
    Failing,
    /// A policy lets the user read it, but not update it.
    Forbidden,
    Held,
    /// Its trigger waits for a lock that is held.
    Blocked,
    /// Its trigger never ends.
    Endless,
}

#[derive(Debug)]
pub(super) struct Call {
    pub(super) row: usize,
    pub(super) count: u64,
    pub(super) submitted: Duration,
    /// The row's value when the call was submitted.
    pub(super) floor: i64,
}

impl Caller for Call {
    fn has_cancelled(&self) -> bool {
        self.count == 0
    }
}

type Executed = Result<Vec<Outcome>, (Cause, Failure)>;

pub(super) struct Simulation {
    pub(super) scheduler: Scheduler<Call>,
    pub(super) now: Duration,
    pub(super) round_trip: Duration,
    /// The kind and the value of each row. Row `n` starts at `n << 32`, and is hybrid if `n` is odd.
    pub(super) rows: Vec<(Kind, i64)>,
    pub(super) is_table_locked: bool,
    pub(super) rejects_sharing: bool,
    /// Every statement so far: its form, its number of rows and whether it succeeded.
    pub(super) log: Vec<(Form, usize, bool)>,
    /// Each call that has ended, with its reply and its latency.
    pub(super) replies: Vec<(Call, Reply, Duration)>,
    in_flight: BTreeMap<(Duration, usize), (Statement<Call>, Executed)>,
}

impl Simulation {
    pub(super) fn new(connections: usize, kinds: impl IntoIterator<Item = Kind>) -> Self {
        Self {
            scheduler: Scheduler::new(connections),
            now: Duration::ZERO,
            round_trip: MILLISECOND,
            rows: kinds.into_iter().zip((0..).map(|n| n << 32)).collect(),
            is_table_locked: false,
            rejects_sharing: false,
            log: Vec::new(),
            replies: Vec::new(),
            in_flight: BTreeMap::new(),
        }
    }

    /// Leading zeros in `name` give other spellings of one row. A count of zero is a cancelled call.
    /// A row that is hybrid gives half of the values, so that the two counts cannot be confused.
    pub(super) fn submit(&mut self, name: &str, count: u64, is_hybrid: Option<bool>) {
        let row = name.parse().unwrap();
        let call = Call { row, count, submitted: self.now, floor: self.rows[row].1 };
        let row = RowId { table: Table::OnPath, name: name.into() };
        let (if_plain, if_hybrid) = (count, count.div_ceil(2));
        let increment = Increment { row, is_hybrid, if_plain, if_hybrid, identifies: false };
        let operation = Operation::Advance(increment);
        self.scheduler.submit(operation, TIMEOUT, call, self.now);
    }

    /// Calls each of these rows once, and runs until all calls have ended.
    pub(super) fn call(&mut self, rows: impl IntoIterator<Item = usize>) {
        (self.log, self.replies) = Default::default();
        rows.into_iter().for_each(|row| self.submit(&row.to_string(), 1, None));
        self.settle();
    }

    pub(super) fn settle(&mut self) {
        let limit = self.now + 100 * TIMEOUT;
        while self.step(limit) {}
        assert!(self.in_flight.is_empty() && self.scheduler.drain().is_empty(), "calls never end");
    }

    pub(super) fn run_for(&mut self, time: Duration) {
        let end = self.now + time;
        while self.step(end) {}
        self.now = end;
    }

    /// Sends what is ready, and moves to the next event. Returns false if there is none before `end`.
    fn step(&mut self, end: Duration) -> bool {
        while self.in_flight.len() < self.scheduler.max_connections {
            let Some(statement) = self.scheduler.next(self.now) else { break };
            let (time, result) = self.execute(&statement);
            self.log.push((statement.form, statement.operations().count(), result.is_ok()));
            self.in_flight
                .insert((self.now + self.round_trip + time, self.log.len()), (statement, result));
        }
        let is_idle = self.in_flight.len() < self.scheduler.max_connections;
        let wake_at = self.scheduler.wake_at().filter(|_| is_idle);
        let next = self.in_flight.keys().next().map(|key| key.0).into_iter().chain(wake_at).min();
        let Some(next) = next.filter(|next| *next <= end) else { return false };
        self.now = next;
        if let Some(entry) = self.in_flight.first_entry().filter(|it| it.key().0 == next) {
            let (statement, result) = entry.remove();
            for (call, reply) in self.scheduler.finish(statement, result, next) {
                let latency = next - call.submitted;
                self.replies.push((call, reply, latency));
            }
        }
        true
    }

    /// Returns how long the statement takes, and its result.
    fn execute(&mut self, statement: &Statement<Call>) -> (Duration, Executed) {
        let form = statement.form;
        let fail = |time, cause, fault| (time, Err((cause, Failure::new(fault, "simulated"))));
        let refuse = |cause, kind| fail(Duration::ZERO, cause, Fault::Counter(kind));
        if self.is_table_locked {
            return fail(statement.limits.lock, Cause::TableLock, Fault::Locked);
        }
        if self.rejects_sharing && matches!(form, Form::SkipLocked | Form::WaitForLocks) {
            return refuse(Cause::Rejected, ErrorKind::Other);
        }
        let (mut time, mut updated, mut outcomes) = (Duration::ZERO, HashMap::new(), Vec::new());
        for operation in statement.operations() {
            let Operation::Advance(increment) = operation else { panic!("{operation:?}") };
            assert!(increment.if_hybrid <= MAX_HYBRID_COUNT.into());
            let row: usize = increment.row.name.parse().unwrap();
            let (kind, last) = self.rows[row];
            outcomes.push(match (kind, form) {
                _ if updated.contains_key(&row) => Outcome::Skipped(last),
                (Kind::Missing | Kind::Forbidden, Form::Simple) => Outcome::Unclear,
                (Kind::Missing, _) => Outcome::Missing,
                (Kind::Forbidden, Form::Isolated) => return refuse(Cause::Row, ErrorKind::Denied),
                (Kind::Forbidden, _) | (Kind::Held, Form::SkipLocked) => Outcome::Skipped(last),
                (Kind::Contended, Form::SkipLocked) => {
                    Outcome::Skipped(last + (self.now.as_millis() / 20) as i64)
                }
                (Kind::Failing, _) => return refuse(Cause::Row, ErrorKind::BadCounter),
                (Kind::Held | Kind::Blocked, _) => {
                    return fail(statement.limits.lock, Cause::Lock, Fault::Locked);
                }
                (Kind::Contended, _) if statement.limits.lock < 20 * MILLISECOND => {
                    return fail(statement.limits.lock, Cause::Lock, Fault::Locked);
                }
                (Kind::Healthy | Kind::Slow | Kind::Contended | Kind::Endless, _) => {
                    time = match kind {
                        Kind::Slow => time + 10 * MILLISECOND,
                        Kind::Contended => time.max(20 * MILLISECOND),
                        Kind::Endless => 2 * TIMEOUT,
                        _ => time,
                    };
                    let is_hybrid = increment.is_hybrid.or(Some(row % 2 == 1));
                    let kind = hybrid::Kind::of(last, is_hybrid);
                    let last = last + increment.count(kind) as i64;
                    updated.insert(row, last);
                    Outcome::Advanced(Advanced { last, kind, identity: String::new(), clock: None })
                }
            });
        }
        if time > statement.limits.statement {
            return fail(statement.limits.statement, Cause::Slow, Fault::Locked);
        }
        updated.into_iter().for_each(|(row, last)| self.rows[row].1 = last);
        (time, Ok(outcomes))
    }

    pub(super) fn failed_statements(&self) -> usize {
        self.log.iter().filter(|(_, _, is_ok)| !is_ok).count()
    }

    pub(super) fn served(&self) -> usize {
        self.replies.iter().filter(|(_, reply, _)| reply.is_ok()).count()
    }
}
