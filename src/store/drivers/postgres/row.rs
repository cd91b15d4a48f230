//! The operations on a counter's row.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio_postgres::error::SqlState;

use super::errors::code;
use super::pool::Pool;
use super::scheduler::{Advanced, MAX_HYBRID_COUNT, Outcome};
use super::sql::{IS_STANDBY, Increment, RowId, Rows, SCHEMAS_ON_PATH, Table};
use super::table::Schemas;
use super::wire;
use crate::Count;
use crate::store::error::ErrorKind;
use crate::store::failover::Attempt;
use crate::store::failure::{Failure, Fault};
use crate::store::hybrid::{self, Kind};
use crate::store::values::Block;
use crate::store::verdict::{Grant, Permit};

const IF_LOST: &str = "if the counter ever existed, call `create_above` with the highest value in \
                       your data instead";

/// One attempt for one counter.
pub(super) struct Row<'a> {
    pool: &'a Pool,
    pub(super) at: &'a Attempt,
    pub(super) id: RowId,
}

impl<'a> Row<'a> {
    fn new(pool: &'a Pool, at: &'a Attempt, table: Table) -> Self {
        Self { pool, at, id: RowId { table, name: at.name.clone() } }
    }

    /// Uses the table that the server tests found, if the store names none.
    pub(super) fn verified(pool: &'a Pool, at: &'a Attempt, permit: &Permit) -> Option<Self> {
        let table = permit.verdict()?.default_table.as_ref().filter(|_| at.table.is_none())?;
        Some(Self::new(pool, at, Table::Qualified(table.clone())))
    }

    /// Asks the server for the table, if the store names none.
    pub(super) async fn find(pool: &'a Pool, at: &'a Attempt) -> Result<Self, Failure> {
        let table = match &at.table {
            Some(name) => Table::Qualified(name.clone()),
            None if at.assume_safe => Table::OnPath,
            None => match pool.command(at, SCHEMAS_ON_PATH.into(), false).await {
                Err(it) if code(&it) == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => Table::OnPath,
                rows => Schemas::read(&rows?).table()?,
            },
        };
        Ok(Self::new(pool, at, table))
    }

    /// `has_hybrid` is whether a request has found a hybrid counter on this server.
    pub(super) async fn advance(
        &self,
        permit: &Permit,
        count: Count,
        has_hybrid: &AtomicBool,
    ) -> Result<Grant, Failure> {
        let permit = &permit.for_table(self.id.table.qualified_name());
        // A standby keeps its identity when it is promoted, so its verdict must never grant values.
        if permit.verdict().is_some_and(|it| it.is_read_only) {
            return Err(self.read_only(Fault::Unavailable));
        }
        if let Some(is_hybrid) = self.at.hybrid {
            permit.require(if is_hybrid { Kind::Hybrid } else { Kind::Plain })?;
        }
        let mut increment = self.increment(permit, count);
        // The clock makes an update a quarter more expensive, even if the row is plain. So it is
        // left out until a row needs it, and then that one request is sent again.
        let may_be_plain = increment.if_plain > 0 && self.at.hybrid.is_none();
        let omits_clock = may_be_plain && !has_hybrid.load(Relaxed);
        if omits_clock {
            increment.if_hybrid = 0;
        }
        let mut row = self.add(permit, increment).await?;
        if omits_clock && row.kind == Kind::Hybrid {
            has_hybrid.store(true, Relaxed);
            row = self.add(permit, self.increment(permit, count)).await?;
        }
        permit.require(row.kind)?;
        let block = Block::ending_at(row.last, limit(count, row.kind));
        if row.kind == Kind::Plain {
            return permit.grant(Kind::Plain, block);
        }
        // The server's clock is missing only if a plain counter is allowed too.
        let lead = row.last.saturating_sub(row.clock.unwrap_or_else(hybrid::local_floor));
        permit.require_hybrid(lead)?;
        permit.grant(if hybrid::protects(lead) { Kind::Hybrid } else { Kind::Plain }, block)
    }

    async fn add(&self, permit: &Permit, increment: Increment) -> Result<Advanced, Failure> {
        let reply = self.pool.advance(self.at, permit, increment).await;
        let Outcome::Advanced(row) = reply.map_err(|it| self.explain("advance", it))? else {
            return Err(self.missing());
        };
        if identity(permit).is_some_and(|verified| *verified != row.identity) {
            return Err(Failure::new(Fault::Stale, "the server has changed behind the connection"));
        }
        Ok(row)
    }

    /// A counter of a kind that `permit` refuses keeps its value, so that refusals use up no values.
    pub(super) fn increment(&self, permit: &Permit, count: Count) -> Increment {
        let amount = |kind| if permit.allows(kind) { limit(count, kind).into() } else { 0 };
        Increment {
            row: self.id.clone(),
            is_hybrid: self.at.hybrid,
            if_plain: amount(Kind::Plain),
            if_hybrid: if self.at.hybrid == Some(false) { 0 } else { amount(Kind::Hybrid) },
            identifies: identity(permit).is_some(),
        }
    }

    /// Returns the counter's value, and the floor that the server's clock gives a hybrid counter.
    pub(super) async fn read(&self) -> Result<(i64, i64), Failure> {
        // The second query gives a row even if a standby has not received the counter yet.
        let sql = format!("{}; {IS_STANDBY}", self.id.read());
        let mut rows = self.run(sql).await.map_err(|it| self.explain("read", it))?;
        if rows.pop().is_some_and(|columns| columns == ["t"]) {
            return Err(self.read_only(Fault::Refused(ErrorKind::Unsafe)));
        }
        let failure = || if rows.is_empty() { self.missing() } else { wire::bad_counter(&self.id) };
        let clock = rows.first().and_then(|columns| columns.get(1)?.parse().ok());
        Ok((wire::only_value(&rows).ok_or_else(failure)?, clock.unwrap_or(0)))
    }

    /// Creates the row if it is missing. The same transaction raises it to `above`.
    pub(super) async fn create(&self, above: Option<i64>) -> Result<(), Failure> {
        /// If two clients create the table at the same time, the slower one gets one of these errors.
        const RACES: [SqlState; 3] =
            [SqlState::DUPLICATE_OBJECT, SqlState::DUPLICATE_TABLE, SqlState::UNIQUE_VIOLATION];
        let failed_with = |result: &Result<_, _>, codes: &[SqlState]| {
            result.as_ref().err().and_then(code).is_some_and(|code| codes.contains(code))
        };

        let mut sql = self.id.insert(above.unwrap_or(0));
        if let Some(value) = above {
            sql = format!("{sql}; {}", self.id.raise(value));
        }
        let mut result = self.run(&sql).await;
        if failed_with(&result, &[SqlState::UNDEFINED_TABLE]) {
            result = self.run(format!("{}; {sql}", self.id.table.create())).await;
        }
        if failed_with(&result, &RACES) {
            result = self.run(&sql).await;
        }
        let rows = result.map_err(|failure| self.explain("create", failure))?;
        above.map_or(Ok(()), |_| self.updated(rows).map(drop))
    }

    pub(super) async fn raise_to(&self, value: i64) -> Result<(), Failure> {
        self.update("raise", self.id.raise(value)).await.map(drop)
    }

    /// Runs `sql` in a transaction of its own, and commits it durably.
    pub(super) async fn run(&self, sql: impl Into<String>) -> Result<Rows, Failure> {
        self.pool.command(self.at, sql.into(), false).await
    }

    /// Runs `sql`, which contains [`RowId::read_before`]. Returns the row's value before the update,
    /// if it had one, and its value afterwards.
    pub(super) async fn update(
        &self,
        verb: &str,
        sql: String,
    ) -> Result<(Option<i64>, i64), Failure> {
        self.updated(self.run(sql).await.map_err(|it| self.explain(verb, it))?)
    }

    /// Refuses a read-only server. Its address may lead to the primary on the next connection.
    pub(super) fn read_only(&self, fault: Fault) -> Failure {
        self.pool.close_idle();
        let what =
            "the server is read-only, and may be a standby; if the URL lacks the primary, add it";
        Failure::new(fault, what)
    }

    fn updated(&self, rows: Rows) -> Result<(Option<i64>, i64), Failure> {
        let update = wire::read_update(&self.id, None, rows)?;
        update.map(|(before, after)| (before, after.last)).ok_or_else(|| self.missing())
    }

    fn missing(&self) -> Failure {
        let what = format!("no counter is named {:?}; `create` makes one; {IF_LOST}", self.id.name);
        Failure::counter(ErrorKind::NoCounter, what)
    }

    /// Adds the counter's name, and advice if there is any, to an error from the server.
    fn explain(&self, verb: &str, failure: Failure) -> Failure {
        let RowId { table, name } = &self.id;
        match (failure.fault, &self.at.table) {
            _ if code(&failure).is_none() => failure,
            (Fault::Counter(ErrorKind::NoCounter), None) => failure.saying(format!(
                "the table `counters` is missing from the search path; if it is in another schema, \
                 name that with `table`; if it does not exist, call `create`; {IF_LOST}",
            )),
            (Fault::Counter(ErrorKind::NoCounter), _) => failure
                .saying(format!("the table {table} is missing; `create` makes it; {IF_LOST}")),
            (Fault::Counter(_), _) => failure.saying(format!("cannot {verb} {name:?}")),
            _ => failure,
        }
    }
}

/// Returns how many of `count` values one request takes from a counter of this `kind`.
fn limit(count: Count, kind: Kind) -> Count {
    match kind {
        Kind::Plain => count,
        Kind::Hybrid => count.min(const { Count::new(MAX_HYBRID_COUNT).unwrap() }),
    }
}

fn identity(permit: &Permit) -> Option<&String> {
    permit.verdict()?.identity.as_ref()
}
