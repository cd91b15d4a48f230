//! The operations on a counter's row.

use std::fmt;
use std::sync::Arc;

use tokio_postgres::error::SqlState;

use super::batch::{MAX_HYBRID_COUNT, MAX_JOBS, Share};
use super::dispatch::Dispatcher;
use super::errors::code;
use super::sql::{self, Rows, Step, Table};
use super::transaction::{Contention, Server};
use super::url::Config;
use crate::Count;
use crate::store::error::ErrorKind;
use crate::store::failure::{Failure, Fault};
use crate::store::hybrid;
use crate::store::remote::Counter;
use crate::store::values::Block;
use crate::util::sync::Mutex;

#[derive(Clone)]
pub(crate) struct Row {
    name: Arc<str>,
    pub(super) table: Table,
    pub(crate) is_hybrid: bool,
    contention: Arc<Mutex<Contention>>,
}

impl Row {
    pub(super) fn new(name: &str) -> Result<Self, Failure> {
        if name.contains('\0') {
            let what = format!("bad counter name {name:?}: text cannot hold a NUL character");
            return Err(Failure::config(what));
        }
        Ok(Self {
            name: name.into(),
            table: Table::OnPath,
            is_hybrid: false,
            contention: Arc::default(),
        })
    }

    /// The one row of a reply, with the counter's value from its first column.
    fn read(
        &self,
        verb: &str,
        reply: Result<Rows, Failure>,
    ) -> Result<(i64, Vec<String>), Failure> {
        let Self { name, .. } = self;
        let mut rows = reply.map_err(|failure| self.explain(verb, failure))?;
        let missing = || format!("no counter is named {name:?}; `create` makes one");
        let row = rows.pop().ok_or_else(|| Failure::counter(ErrorKind::NoCounter, missing()))?;
        let last = row.first().and_then(|last| last.parse().ok()).filter(|_| rows.is_empty());
        let bad = || format!("the counter {name:?} is not one row with an integer");
        Ok((last.ok_or_else(|| Failure::counter(ErrorKind::BadCounter, bad()))?, row))
    }

    fn explain(&self, verb: &str, failure: Failure) -> Failure {
        let table = &self.table;
        match (failure.fault, table) {
            (Fault::Counter(ErrorKind::NoCounter), Table::OnPath) => failure.saying(
                "the table `counters` is missing from the search path; if it is in another schema, \
                 name that with `table`, and only if there is none yet, call `create`",
            ),
            (Fault::Counter(ErrorKind::NoCounter), _) => {
                failure.saying(format!("the table {table} is missing; `create` makes it"))
            }
            (Fault::Counter(_), _) => failure.saying(format!("cannot {verb} {:?}", self.name)),
            _ => failure,
        }
    }

    /// Fails if another search path would lead to another counter of this name. Behind a pooler,
    /// any client can leave its own in the session.
    async fn check_is_unambiguous(&self, server: &Server) -> Result<(), Failure> {
        let mut holders = Vec::new();
        for schema in server.commit(sql::SCHEMAS).await?.concat() {
            match server.commit(&Table::new(&schema, "counters")?.inspect(&self.name)).await {
                Ok(rows) if !rows.is_empty() => holders.push(schema),
                Err(failure) if !matches!(failure.fault, Fault::Counter(_)) => return Err(failure),
                // A table that cannot be read gives no values either.
                _ => {}
            }
            if let [a, b] = &holders[..] {
                let what = format!(
                    "the schemas {a:?} and {b:?} both hold the counter {:?}, and the search path \
                     picks one; name the right one with `table`",
                    self.name,
                );
                return Err(Failure::counter(ErrorKind::Unsafe, what));
            }
        }
        Ok(())
    }
}

impl Counter for Row {
    const STORE: &'static str = "PostgreSQL";
    type Config = Config;
    type State = Dispatcher;

    fn debug(&self, f: &mut fmt::DebugStruct<'_, '_>) {
        f.field("name", &self.name).field("table", &format_args!("{}", self.table));
        f.field("hybrid", &self.is_hybrid);
    }

    fn sequence(&self, name: &str) -> Result<Self, Failure> {
        Ok(Self { table: self.table.clone(), is_hybrid: self.is_hybrid, ..Self::new(name)? })
    }

    fn is_hybrid(&self) -> bool {
        self.is_hybrid
    }

    fn set_hybrid(&mut self, is_hybrid: bool) {
        self.is_hybrid = is_hybrid;
    }

    async fn advance(&self, server: &Server, mut count: Count) -> Result<Block, Failure> {
        let Self { name, table, is_hybrid, .. } = self.clone();
        if is_hybrid {
            count = count.min(const { Count::new(MAX_HYBRID_COUNT).unwrap() });
        }
        let step = Step { name, count: count.into(), is_hybrid };
        let sql = table.advance(&step);
        let reply = server
            .commit_shared(&sql, Some(Share { table, step, max_jobs: MAX_JOBS }), &self.contention)
            .await;
        Ok(Block::ending_at(self.read("advance", reply)?.0, count))
    }

    async fn current(&self, server: &Server) -> Result<i128, Failure> {
        let reply = server.commit(&self.table.inspect(&self.name)).await;
        Ok(self.read("read", reply)?.0.into())
    }

    async fn check(&self, server: &Server) -> Result<Option<i128>, Failure> {
        let settings = server.commit(sql::SETTINGS).await?.concat();
        let [is_read_only, has_fsync] =
            [0, 1].map(|i| settings.get(i).is_some_and(|it| it == "on"));
        if is_read_only {
            server.state.close_idle(server.timeout);
            let what = "it is read-only, as a standby is; list the primary in the URL";
            return Err(Failure::new(Fault::Refused(ErrorKind::Unsafe), what));
        }
        if self.table == Table::OnPath {
            self.check_is_unambiguous(server).await?;
        }
        let reply = server.commit(&self.table.inspect(&self.name)).await;
        let (last, row) = self.read("read", reply)?;
        if row.get(2).is_none_or(|may_update| may_update != "t") {
            let what =
                format!("this user may not update the table {}; grant it UPDATE", self.table);
            return Err(Failure::counter(ErrorKind::Denied, what));
        }
        let clock = row[1].parse().unwrap_or(0);
        let lead = last.saturating_sub(clock);
        let floor = if self.is_hybrid { last.max(clock) } else { last };
        let what = "fsync is off, so a crash can lose commits; turn it on";
        match Failure::counter(ErrorKind::Unsafe, what) {
            _ if has_fsync || self.is_hybrid && hybrid::protects(lead) => Ok(Some(floor.into())),
            failure if self.is_hybrid => Err(hybrid::unprotected(lead, failure)),
            failure => Err(failure),
        }
    }

    async fn create(&self, server: &Server) -> Result<(), Failure> {
        /// What is said to the slower of two who create a table at once.
        const RACES: [SqlState; 3] =
            [SqlState::DUPLICATE_OBJECT, SqlState::DUPLICATE_TABLE, SqlState::UNIQUE_VIOLATION];
        let failed_with = |result: &Result<_, _>, codes: &[SqlState]| {
            result.as_ref().err().and_then(code).is_some_and(|code| codes.contains(code))
        };

        let insert = self.table.insert(&self.name);
        let mut result = server.commit(&insert).await;
        if failed_with(&result, &[SqlState::UNDEFINED_TABLE]) {
            result = server.commit(&format!("{}; {insert}", self.table.create())).await;
        }
        if failed_with(&result, &RACES) {
            result = server.commit(&insert).await;
        }
        result.map(drop).map_err(|failure| self.explain("create", failure))
    }

    async fn raise_to(&self, server: &Server, value: i64) -> Result<(), Failure> {
        let reply = server.commit(&self.table.raise(&self.name, value)).await;
        self.read("raise", reply).map(drop)
    }
}
