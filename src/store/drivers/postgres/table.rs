//! Decides which table `counters` means, in a store that names no table.
//!
//! Behind a pooler, another client can leave its own search path or role in a session, which may then
//! lead to another counter of the same name. So the table is looked up only in a session that can be
//! trusted, and every statement names its schema.

use tokio_postgres::error::SqlState;

use super::errors::code;
use super::pool::Pool;
use super::sql::{self, Table};
use crate::store::error::ErrorKind;
use crate::store::failover::Attempt;
use crate::store::failure::Failure;
use crate::store::verdict::{DefaultTable, Permit};

const AMBIGUOUS: &str = "several schemas have a table `counters`, and a pooler or another of its \
    clients has changed this session's search path or role, so values could come from the wrong \
    counter; name the schema with `?schema=NAME` or `table`";

/// Returns the table, if the settings or the server tests name it.
pub(super) fn known(at: &Attempt, permit: Option<&Permit>) -> Option<Table> {
    if let Some(table) = &at.table {
        return Some(Table::Qualified(table.clone()));
    }
    match permit.and_then(Permit::verdict).map(|it| &it.default_table) {
        Some(DefaultTable::Found(table)) => Some(Table::Qualified(table.clone())),
        Some(DefaultTable::Withheld) => Some(Table::OnPath),
        _ => at.assume_safe.then_some(Table::OnPath),
    }
}

/// Asks the server, unless the settings name the table.
pub(super) async fn find(pool: &Pool, at: &Attempt) -> Result<Table, Failure> {
    if let Some(table) = known(at, None) {
        return Ok(table);
    }
    let rows = match pool.command(at, sql::find_schema(), false).await {
        Err(it) if code(&it) == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
            return Ok(Table::OnPath);
        }
        rows => rows?,
    };
    let schema = rows.first().and_then(|columns| columns.first()).filter(|it| !it.is_empty());
    Table::new(schema.ok_or_else(|| Failure::counter(ErrorKind::Unsafe, AMBIGUOUS))?, "counters")
}

pub(super) fn is_missing(failure: &Failure) -> bool {
    code(failure) == Some(&SqlState::UNDEFINED_TABLE)
}
