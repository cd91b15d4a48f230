//! Decides which requests share a statement, and what the statement's result means for each.
//!
//! The rule is that a request gets the same result in a shared statement as it would alone. So a
//! request whose row was skipped, or whose statement failed, is sent again with fewer other
//! requests, and finally alone. What was learnt about its row also applies to later requests.
//!
//! This is a state machine with no I/O and no clock. Times are durations since any fixed instant.

mod finished;
mod history;
mod statement;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::mem;
use std::time::Duration;

use self::finished::Finished;
use self::history::{FIRST_PAUSE, History, LOCK_TIMEOUT, REMEMBER_FOR, RowState};
pub(super) use self::statement::*;
use super::sql::{RowId, Table};
use crate::store::failure::Failure;

/// A statement that waits for several rows holds some of them meanwhile. It gives up before the
/// server's default `deadlock_timeout`, so that the server never aborts the other transaction.
const LONGEST_SHARED_WAIT: Duration = Duration::from_millis(500);

/// `Rows` for a command. Otherwise `Missing`, or `Advanced` with the request's own last value.
pub(super) type Reply = Result<Outcome, Failure>;

pub(super) trait Caller {
    fn has_cancelled(&self) -> bool;
}

struct Request<C> {
    operation: Operation,
    timeout: Duration,
    caller: C,
    /// A copy, so that the result of another request cannot undo this request's progress.
    history: History,
    locked_since: Option<Duration>,
}

/// Requests can share a statement only if they are in the same lane.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Lane {
    /// `None` for commands.
    table: Option<Table>,
    timeout: Duration,
    state: RowState,
    max_requests: usize,
}

/// A statement in flight whose rows are not free. Such statements may use half of the connections.
struct Restricted {
    id: u64,
    lane: Lane,
    /// When to forget the statement. Its task may be on a runtime that nobody polls.
    expires: Duration,
}

pub(super) struct Scheduler<C> {
    max_connections: usize,
    lanes: HashMap<Lane, VecDeque<Request<C>>>,
    /// The keys of `lanes` in the order of their turns: free rows, and all others.
    turns: [VecDeque<Lane>; 2],
    /// Requests that are pausing, by the time at which they are due.
    delayed: BTreeMap<Duration, Vec<Request<C>>>,
    restricted: Vec<Restricted>,
    histories: HashMap<RowId, History>,
    /// Tables that rejected a shared statement, and when to try one again.
    unshareable: HashMap<Table, Duration>,
    next_cleanup: Duration,
    statements: u64,
}

impl<C: Caller> Scheduler<C> {
    pub(super) fn new(max_connections: usize) -> Self {
        Self {
            max_connections,
            lanes: HashMap::new(),
            turns: Default::default(),
            delayed: BTreeMap::new(),
            restricted: Vec::new(),
            histories: HashMap::new(),
            unshareable: HashMap::new(),
            next_cleanup: REMEMBER_FOR,
            statements: 0,
        }
    }

    pub(super) fn submit(
        &mut self,
        operation: Operation,
        timeout: Duration,
        caller: C,
        now: Duration,
    ) {
        if now >= self.next_cleanup {
            self.histories.retain(|_, history| history.expires > now);
            self.unshareable.retain(|_, expires| *expires > now);
            self.next_cleanup = now + REMEMBER_FOR;
        }
        let mut history = History::NONE;
        if let Operation::Advance(increment) = &operation {
            history = self.histories.get(&increment.row).copied().unwrap_or(history);
            if self.unshareable.contains_key(&increment.row.table) {
                history.max_requests = 1;
            }
        }
        self.enqueue(Request { operation, timeout, caller, history, locked_since: None }, now);
    }

    /// If a statement could be sent now, returns its timeout.
    pub(super) fn ready(&mut self, now: Duration) -> Option<Duration> {
        self.next_turn(now).map(|(kind, index)| self.turns[kind][index].timeout)
    }

    /// When `ready` may next change without a call of `submit` or `finish`.
    pub(super) fn wake_at(&self) -> Option<Duration> {
        let expiries = self.restricted.iter().filter(|_| !self.turns[1].is_empty());
        self.delayed.keys().next().copied().into_iter().chain(expiries.map(|it| it.expires)).min()
    }

    /// Takes the next statement. Call it only when a connection is free: a request that joins a
    /// statement after it was sent would get a stale value.
    pub(super) fn next(&mut self, now: Duration) -> Option<Statement<C>> {
        let (kind, index) = self.next_turn(now)?;
        let lane = self.turns[kind].remove(index)?;
        let mut queue = self.lanes.remove(&lane)?;
        let groups = take_groups(&mut queue, &lane);
        let backlog = queue.len();
        if backlog > 0 {
            self.turns[kind].push_back(lane.clone());
            self.lanes.insert(lane.clone(), queue);
        }

        let contended = Lane { state: RowState::Contended, ..lane.clone() };
        let form = match lane.state {
            _ if lane.table.is_none() => Form::Simple,
            _ if lane.max_requests == 1 => Form::Isolated,
            RowState::Unconfirmed | RowState::Failing => Form::Isolated,
            RowState::Contended if groups.len() > 1 => Form::WaitForLocks,
            RowState::Contended => Form::Simple,
            // While rows are contended, this row would take its own turn between their statements.
            RowState::Free if groups.len() == 1 && !self.is_in_flight(&contended) => Form::Simple,
            RowState::Free | RowState::Held => Form::SkipLocked,
        };
        let requests = groups.iter().flat_map(|(_, requests)| requests);
        let learnt = requests.map(|it| it.history.lock_timeout).max().unwrap_or_default();
        let lock_timeout = match (lane.state, form) {
            (_, Form::SkipLocked) => LOCK_TIMEOUT,
            (_, Form::WaitForLocks) => learnt.min(LONGEST_SHARED_WAIT),
            (RowState::Free | RowState::Contended, _) => learnt,
            (RowState::Unconfirmed, _) => FIRST_PAUSE,
            // The wait will probably time out, so it must not delay other requests for long.
            _ if self.max_connections == 1 => learnt.min(2 * LOCK_TIMEOUT) / (backlog as u32 + 1),
            _ => learnt / (backlog as u32 + 1),
        };

        self.statements += 1;
        let (id, timeout) = (self.statements, lane.timeout);
        if lane.state != RowState::Free {
            let expires = now.saturating_add(timeout);
            self.restricted.push(Restricted { id, lane: lane.clone(), expires });
        }
        // To learn from a timeout, the server must report it before the client gives up.
        let statement = match form {
            Form::Simple => timeout,
            Form::Isolated => timeout / 8 * 7,
            Form::SkipLocked | Form::WaitForLocks => timeout / 2,
        };
        let limits = Limits { reply: timeout, statement, lock: lock_timeout.min(timeout / 3) };
        Some(Statement { form, limits, groups, lane, id, sent: now })
    }

    /// Takes a statement's result, which has an outcome for each operation. Returns the replies for
    /// the requests that are complete, and queues the other requests again.
    pub(super) fn finish(
        &mut self,
        mut statement: Statement<C>,
        result: Result<Vec<Outcome>, (Cause, Failure)>,
        now: Duration,
    ) -> Vec<(C, Reply)> {
        self.restricted.retain(|it| it.id != statement.id);
        let groups = mem::take(&mut statement.groups);
        let size = groups.iter().map(|(_, requests)| requests.len()).sum();
        let mut finished = Finished { statement, size, now, confirmations: 0 };
        let Statement { lane, form, id, sent, .. } = &finished.statement;
        if let (Err((Cause::Rejected, _)), Form::SkipLocked | Form::WaitForLocks) = (&result, form)
        {
            self.unshareable.extend(lane.table.clone().map(|table| (table, now + REMEMBER_FOR)));
        }
        // A turn at contended rows is expensive. So the lane stays blocked for a moment, until the
        // callers who are answered now have called again.
        if lane.state == RowState::Contended && (size > 1 || self.lanes.contains_key(lane)) {
            let expires = now + FIRST_PAUSE.max((now - *sent) / 32);
            self.restricted.push(Restricted { id: *id, lane: lane.clone(), expires });
        }

        let mut replies = Vec::with_capacity(size);
        for (index, (_, requests)) in groups.into_iter().enumerate() {
            let outcome = result.as_ref().map(|outcomes| &outcomes[index]);
            let count = |request: &Request<C>| match (&request.operation, outcome) {
                (Operation::Advance(it), Ok(Outcome::Advanced(row))) => it.count(row.kind),
                _ => 0,
            };
            // The sum of the counts of the later requests for this row.
            let mut later: u64 = requests.iter().map(count).sum();
            for mut request in requests {
                later -= count(&request);
                let reply = match outcome {
                    Ok(outcome) => finished.succeeded(&mut request, outcome, later),
                    Err((cause, failure)) => finished.failed(&mut request, *cause, failure),
                };
                let reply = reply.or_else(|| finished.lock_expired(&mut request));
                self.remember(&request, now);
                match reply {
                    Some(reply) => replies.push((request.caller, reply)),
                    None => self.enqueue(request, now),
                }
            }
        }
        replies
    }

    /// Removes every request that is not in flight.
    pub(super) fn drain(&mut self) -> Vec<C> {
        self.turns = Default::default();
        let delayed = mem::take(&mut self.delayed).into_values().flatten();
        let queued = mem::take(&mut self.lanes).into_values().flatten();
        queued.chain(delayed).map(|request| request.caller).collect()
    }

    fn enqueue(&mut self, request: Request<C>, now: Duration) {
        let History { state, max_requests, not_before, .. } = request.history;
        if not_before > now {
            return self.delayed.entry(not_before).or_default().push(request);
        }
        let table = match &request.operation {
            Operation::Advance(increment) => Some(increment.row.table.clone()),
            Operation::Command(_) | Operation::UrgentCommand(_) => None,
        };
        let lane = Lane { table, timeout: request.timeout, state, max_requests };
        let queue = self.lanes.entry(lane).or_insert_with_key(|lane| {
            self.turns[usize::from(state != RowState::Free)].push_back(lane.clone());
            VecDeque::new()
        });
        match request.operation {
            Operation::UrgentCommand(_) => queue.push_front(request),
            _ => queue.push_back(request),
        }
    }

    /// Finds the lane whose turn it is, as indices into `turns`. The two kinds of lane alternate.
    fn next_turn(&mut self, now: Duration) -> Option<(usize, usize)> {
        while let Some(due) = self.delayed.first_entry().filter(|it| *it.key() <= now) {
            due.remove().into_iter().for_each(|request| self.enqueue(request, now));
        }
        self.restricted.retain(|it| it.expires > now);
        loop {
            let free = (!self.turns[0].is_empty()).then_some((0, 0));
            // Several statements for the contended rows of one table would only wait for each other.
            let may_send = |it: &Lane| it.state != RowState::Contended || !self.is_in_flight(it);
            let has_capacity = self.restricted.len() < (self.max_connections / 2).max(1);
            let restricted = has_capacity.then(|| self.turns[1].iter().position(may_send));
            let restricted = restricted.flatten().map(|index| (1, index));
            let (kind, index) =
                if self.statements % 2 == 0 { free.or(restricted) } else { restricted.or(free) }?;

            let lane = &self.turns[kind][index];
            let queue = self.lanes.get_mut(lane)?;
            while queue.front().is_some_and(|request| request.caller.has_cancelled()) {
                queue.pop_front();
            }
            if !queue.is_empty() {
                return Some((kind, index));
            }
            self.lanes.remove(lane);
            self.turns[kind].remove(index);
        }
    }

    fn is_in_flight(&self, lane: &Lane) -> bool {
        self.restricted.iter().any(|it| it.lane == *lane)
    }

    fn remember(&mut self, request: &Request<C>, now: Duration) {
        let Operation::Advance(increment) = &request.operation else { return };
        if request.history.expires > now {
            self.histories.insert(increment.row.clone(), request.history);
        } else {
            self.histories.remove(&increment.row);
        }
    }
}
