//! The operations on a counter's row.

use std::fmt;

use tokio_postgres::error::SqlState;

use super::errors::code;
use super::pool::{self, Pool};
use super::scheduler::{MAX_HYBRID_COUNT, Operation};
use super::sql::{IS_STANDBY, Increment, RowId, Rows, Table};
use super::url::Config;
use super::{check, wire};
use crate::Count;
use crate::store::error::{Error, ErrorKind};
use crate::store::failover::ServerList;
use crate::store::failure::{Failure, Fault};
use crate::store::remote::{At, Counter};
use crate::store::values::Block;

/// Each connection is a process on the server, which allows 100 by default.
const MAX_CONNECTIONS: usize = 8;

const IF_LOST: &str = "if the counter ever existed, call `raise_to` after `create`, with the \
                       highest value in your data";

#[derive(Clone)]
pub(crate) struct Row {
    pub(super) id: RowId,
    pub(super) is_hybrid: bool,
    pub(super) max_connections: usize,
}

impl Row {
    pub(super) fn new(name: &str) -> Result<Self, Failure> {
        if name.contains('\0') {
            let what = format!("bad counter name {name:?}: it must not contain a NUL character");
            return Err(Failure::config(what));
        }
        let id = RowId { table: Table::OnPath, name: name.into() };
        Ok(Self { id, is_hybrid: false, max_connections: MAX_CONNECTIONS })
    }

    /// Runs `sql` in a transaction of its own, and commits it durably.
    pub(super) async fn run(&self, at: &At<Self>, sql: impl Into<String>) -> Result<Rows, Failure> {
        pool::run(at, self.max_connections, Operation::Command(sql.into())).await
    }

    pub(super) fn increment(&self, count: Count) -> Increment {
        Increment { row: self.id.clone(), count: count.into(), is_hybrid: self.is_hybrid }
    }

    /// Returns the counter's value, and the floor that the server's clock gives a hybrid counter.
    pub(super) async fn read(&self, at: &At<Self>) -> Result<(i64, i64), Failure> {
        // The second query gives a row even if a standby has not received the counter yet.
        let sql = format!("{}; {IS_STANDBY}", self.id.read());
        let mut rows = self.run(at, sql).await.map_err(|it| self.explain("read", it))?;
        if rows.pop().is_some_and(|columns| columns == ["t"]) {
            return Err(check::read_only(at));
        }
        let clock = rows.first().and_then(|columns| columns.get(1)?.parse().ok());
        Ok((self.value(&rows)?, clock.unwrap_or(0)))
    }

    /// Runs `sql`, which contains [`RowId::read_before`]. Returns the row's value before the update,
    /// if it had one, and its value afterwards.
    pub(super) async fn update(
        &self,
        at: &At<Self>,
        verb: &str,
        sql: String,
    ) -> Result<(Option<i64>, i64), Failure> {
        let rows = self.run(at, sql).await.map_err(|it| self.explain(verb, it))?;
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
}

impl Counter for Row {
    const STORE: &'static str = "PostgreSQL";
    type Config = Config;
    type State = Pool;

    fn debug(&self, f: &mut fmt::DebugStruct<'_, '_>) {
        f.field("name", &self.id.name).field("table", &format_args!("{}", self.id.table));
        f.field("hybrid", &self.is_hybrid).field("max_connections", &self.max_connections);
    }

    fn sequence(&self, name: &str) -> Result<Self, Failure> {
        Ok(Self { id: RowId { table: self.id.table.clone(), ..Self::new(name)?.id }, ..*self })
    }

    fn is_hybrid(&self) -> bool {
        self.is_hybrid
    }

    fn set_hybrid(&mut self, is_hybrid: bool) {
        self.is_hybrid = is_hybrid;
    }

    async fn advance(&self, at: &At<Self>, mut count: Count) -> Result<Block, Failure> {
        if self.is_hybrid {
            count = count.min(const { Count::new(MAX_HYBRID_COUNT).unwrap() });
        }
        let operation = Operation::Advance(self.increment(count));
        let reply = pool::run(at, self.max_connections, operation).await;
        Ok(Block::ending_at(self.value(&reply.map_err(|it| self.explain("advance", it))?)?, count))
    }

    async fn current(&self, at: &At<Self>) -> Result<i128, Failure> {
        Ok(self.read(at).await?.0.into())
    }

    async fn check(&self, at: &At<Self>) -> Result<Option<i128>, Failure> {
        Ok(Some(check::counter(self, at).await?.into()))
    }

    async fn check_each_server(&self, servers: &ServerList<Config, Pool>) -> Result<(), Error> {
        check::servers(self, servers).await
    }

    async fn create(&self, at: &At<Self>) -> Result<(), Failure> {
        /// If two clients create the table at the same time, the slower one gets one of these errors.
        const RACES: [SqlState; 3] =
            [SqlState::DUPLICATE_OBJECT, SqlState::DUPLICATE_TABLE, SqlState::UNIQUE_VIOLATION];
        let failed_with = |result: &Result<_, _>, codes: &[SqlState]| {
            result.as_ref().err().and_then(code).is_some_and(|code| codes.contains(code))
        };

        let insert = self.id.insert();
        let mut result = self.run(at, &insert).await;
        if failed_with(&result, &[SqlState::UNDEFINED_TABLE]) {
            result = self.run(at, format!("{}; {insert}", self.id.table.create())).await;
        }
        if failed_with(&result, &RACES) {
            result = self.run(at, &insert).await;
        }
        result.map(drop).map_err(|failure| self.explain("create", failure))
    }

    async fn raise_to(&self, at: &At<Self>, value: i64) -> Result<(), Failure> {
        self.update(at, "raise", self.id.read_before(&self.id.raise(value))).await.map(drop)
    }
}
