//! What `check` tests of one counter. It needs no permission that a request does not need.

use super::errors::lacks_privilege;
use super::row::Row;
use super::sql::{self, RowId, Table};
use crate::Count;
use crate::store::error::ErrorKind;
use crate::store::failure::{Failure, Fault};
use crate::store::hybrid::Kind;
use crate::store::verdict::Permit;

/// Returns a number that every later value exceeds.
pub(super) async fn counter(row: &Row<'_>, permit: &Permit) -> Result<i64, Failure> {
    let permit = &permit.for_table(row.id.table.qualified_name());
    if permit.verdict().is_some_and(|it| it.is_read_only) {
        return Err(row.read_only(Fault::Refused(ErrorKind::Unsafe)));
    }
    if row.at.table.is_none() {
        check_schemas(row).await?;
    }
    let (last, clock) = row.read().await?;
    let kind = Kind::of(last, row.at.hybrid);
    if kind == Kind::Hybrid {
        permit.require_hybrid(last.saturating_sub(clock))?;
    }
    // A request does not advance a counter of a kind that is not allowed, however far it is ahead.
    permit.require(kind)?;
    check_update(row, permit).await?;
    Ok(if kind == Kind::Hybrid { last.max(clock) } else { last })
}

/// Makes a request and undoes it, so that it meets the same policies, triggers and constraints.
async fn check_update(row: &Row<'_>, permit: &Permit) -> Result<(), Failure> {
    let RowId { table, name } = &row.id;
    let request = row.id.read_before(&row.increment(permit, Count::ONE).update());
    match row.update("advance", sql::dry_run(&request)).await {
        Ok((Some(before), after)) if after <= before => Err(unsafe_setup(format!(
            "an update does not raise the counter {name:?}; remove the trigger or rule that resets it"
        ))),
        Err(failure) if lacks_privilege(&failure) => {
            Err(failure
                .saying(format!("this user may not update the table {table}; grant it UPDATE")))
        }
        result => result.map(drop),
    }
}

/// Fails if a client with another search path would use another counter of this name.
async fn check_schemas(row: &Row<'_>) -> Result<(), Failure> {
    let schemas = row.run(sql::SCHEMAS).await?.concat();
    let (name, mut holders) = (&row.id.name, Vec::new());
    for schema in schemas.iter().filter(|_| schemas.len() > 1) {
        let id = RowId { table: Table::new(schema, "counters")?, name: name.clone() };
        match row.run(id.read()).await {
            Ok(rows) if !rows.is_empty() => holders.push(schema),
            Err(failure) if !matches!(failure.fault, Fault::Counter(_)) => return Err(failure),
            // Requests could not use a table that this user cannot read.
            _ => {}
        }
        if let [a, b] = &holders[..] {
            return Err(unsafe_setup(format!(
                "the schemas {a:?} and {b:?} both hold the counter {name:?}, and the search path \
                 decides which is used; choose a schema with `table`",
            )));
        }
    }
    Ok(())
}

fn unsafe_setup(what: String) -> Failure {
    Failure::counter(ErrorKind::Unsafe, what)
}
