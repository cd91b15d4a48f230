//! The operations on a counter's row.

use std::sync::Arc;

use tokio_postgres::error::SqlState;

use super::errors::code;
use super::pool::{self, Pool};
use super::scheduler::{MAX_HYBRID_COUNT, Operation};
use super::sql::{IS_STANDBY, Increment, RowId, Rows, Table};
use super::url::Config;
use super::{check, wire};
use crate::Count;
use crate::store::error::ErrorKind;
use crate::store::failover::Attempt;
use crate::store::failure::{Failure, Fault};
use crate::store::hybrid::Kind;
use crate::store::remote::net::Address;
use crate::store::server::{Change, Listed, Reply, Server};
use crate::store::values::Block;
use crate::store::verdict::{Grant, Permit, Verdict};

const IF_LOST: &str = "if the counter ever existed, call `raise_to` after `create`, with the \
                       highest value in your data";

/// One server of the URL.
pub(super) struct Database {
    pool: Pool,
    /// The name of the database at each host of the URL.
    databases: Arc<[Option<String>]>,
}

/// One attempt for one counter.
pub(super) struct Row<'a> {
    pub(super) pool: &'a Pool,
    at: &'a Attempt,
    pub(super) id: RowId,
    pub(super) is_hybrid: bool,
}

impl Database {
    pub(super) fn new(
        address: Address,
        config: &Config,
        databases: &Arc<[Option<String>]>,
    ) -> Self {
        Self { pool: Pool::new(address, config.clone()), databases: databases.clone() }
    }

    fn row<'a>(&'a self, at: &'a Attempt) -> Row<'a> {
        let table = at.table.clone().map_or(Table::OnPath, Table::Qualified);
        let id = RowId { table, name: at.name.clone() };
        Row { pool: &self.pool, at, id, is_hybrid: at.hybrid == Some(true) }
    }
}

impl Server for Database {
    fn advance<'a>(&'a self, at: &'a Attempt, count: Count) -> Reply<'a, Grant> {
        Box::pin(async move {
            Permit::untested().grant(Kind::Plain, self.row(at).advance(count).await?)
        })
    }

    fn current<'a>(&'a self, at: &'a Attempt) -> Reply<'a, i128> {
        Box::pin(async { Ok(self.row(at).read().await?.0.into()) })
    }

    fn check<'a>(&'a self, at: &'a Attempt) -> Reply<'a, i128> {
        Box::pin(async {
            let floor = check::counter(&self.row(at)).await?;
            at.permit().await.map(|_| floor.into())
        })
    }

    fn change<'a>(&'a self, at: &'a Attempt, change: Change) -> Reply<'a, ()> {
        Box::pin(async move {
            let row = self.row(at);
            if !matches!(change, Change::RaiseTo(_)) {
                row.create().await?;
            }
            let Some(value) = change.value() else { return Ok(()) };
            row.raise_to(value).await
        })
    }

    fn verify<'a>(&'a self, at: &'a Attempt) -> Reply<'a, Verdict> {
        Box::pin(async { check::identify(&self.row(at)).await })
    }

    fn compare(&self, listed: &[Listed]) -> Result<(), Failure> {
        check::compare(listed, &self.databases)
    }

    fn select(&self, name: &str) -> Result<Option<Arc<dyn Server>>, Failure> {
        if name.contains('\0') {
            let what = format!("bad counter name {name:?}: it must not contain a NUL character");
            return Err(Failure::config(what));
        }
        Ok(None)
    }
}

impl Row<'_> {
    /// Runs `sql` in a transaction of its own, and commits it durably.
    pub(super) async fn run(&self, sql: impl Into<String>) -> Result<Rows, Failure> {
        pool::run(self.pool, self.at, Operation::Command(sql.into())).await
    }

    pub(super) fn increment(&self, count: Count) -> Increment {
        Increment { row: self.id.clone(), count: count.into(), is_hybrid: self.is_hybrid }
    }

    /// Returns the counter's value, and the floor that the server's clock gives a hybrid counter.
    pub(super) async fn read(&self) -> Result<(i64, i64), Failure> {
        // The second query gives a row even if a standby has not received the counter yet.
        let sql = format!("{}; {IS_STANDBY}", self.id.read());
        let mut rows = self.run(sql).await.map_err(|it| self.explain("read", it))?;
        if rows.pop().is_some_and(|columns| columns == ["t"]) {
            return Err(check::read_only(self));
        }
        let clock = rows.first().and_then(|columns| columns.get(1)?.parse().ok());
        Ok((self.value(&rows)?, clock.unwrap_or(0)))
    }

    /// Runs `sql`, which contains [`RowId::read_before`]. Returns the row's value before the update,
    /// if it had one, and its value afterwards.
    pub(super) async fn update(
        &self,
        verb: &str,
        sql: String,
    ) -> Result<(Option<i64>, i64), Failure> {
        let rows = self.run(sql).await.map_err(|it| self.explain(verb, it))?;
        wire::read_update(&self.id, rows)?.ok_or_else(|| self.missing())
    }

    fn value(&self, rows: &Rows) -> Result<i64, Failure> {
        let failure = || if rows.is_empty() { self.missing() } else { wire::bad_counter(&self.id) };
        wire::only_value(rows).ok_or_else(failure)
    }

    fn missing(&self) -> Failure {
        let what = format!("no counter is named {:?}; `create` makes one; {IF_LOST}", self.id.name);
        Failure::counter(ErrorKind::NoCounter, what)
    }

    /// Adds the counter's name, and advice if there is any, to an error from the server.
    fn explain(&self, verb: &str, failure: Failure) -> Failure {
        let RowId { table, name } = &self.id;
        match (failure.fault, table) {
            _ if code(&failure).is_none() => failure,
            (Fault::Counter(ErrorKind::NoCounter), Table::OnPath) => failure.saying(format!(
                "the table `counters` is missing from the search path; if it is in another schema, \
                 name that with `table`; if it does not exist, call `create`; {IF_LOST}",
            )),
            (Fault::Counter(ErrorKind::NoCounter), _) => failure
                .saying(format!("the table {table} is missing; `create` makes it; {IF_LOST}")),
            (Fault::Counter(_), _) => failure.saying(format!("cannot {verb} {name:?}")),
            _ => failure,
        }
    }

    async fn advance(&self, mut count: Count) -> Result<Block, Failure> {
        if self.is_hybrid {
            count = count.min(const { Count::new(MAX_HYBRID_COUNT).unwrap() });
        }
        let operation = Operation::Advance(self.increment(count));
        let reply = pool::run(self.pool, self.at, operation).await;
        Ok(Block::ending_at(self.value(&reply.map_err(|it| self.explain("advance", it))?)?, count))
    }

    async fn create(&self) -> Result<(), Failure> {
        /// If two clients create the table at the same time, the slower one gets one of these errors.
        const RACES: [SqlState; 3] =
            [SqlState::DUPLICATE_OBJECT, SqlState::DUPLICATE_TABLE, SqlState::UNIQUE_VIOLATION];
        let failed_with = |result: &Result<_, _>, codes: &[SqlState]| {
            result.as_ref().err().and_then(code).is_some_and(|code| codes.contains(code))
        };

        let insert = self.id.insert();
        let mut result = self.run(&insert).await;
        if failed_with(&result, &[SqlState::UNDEFINED_TABLE]) {
            result = self.run(format!("{}; {insert}", self.id.table.create())).await;
        }
        if failed_with(&result, &RACES) {
            result = self.run(&insert).await;
        }
        result.map(drop).map_err(|failure| self.explain("create", failure))
    }

    async fn raise_to(&self, value: i64) -> Result<(), Failure> {
        self.update("raise", self.id.read_before(&self.id.raise(value))).await.map(drop)
    }
}
