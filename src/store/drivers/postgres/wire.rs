//! Sends one of the scheduler's statements, and translates the reply for the scheduler.

use super::connection::Connection;
use super::errors::cause;
use super::scheduler::{Cause, Form, Operation, Outcome, Statement};
use super::sql::{self, RowId, Rows};
use crate::store::error::ErrorKind;
use crate::store::failure::Failure;

pub(super) async fn execute<C>(
    connection: &mut Connection,
    statement: &Statement<C>,
) -> Result<Vec<Outcome>, (Cause, Failure)> {
    let mut commit = async |sql: &str| {
        connection.commit(sql, statement.limits).await.map_err(|it| (cause(&it), it))
    };
    let mut increments = Vec::new();
    for operation in statement.operations() {
        match operation {
            Operation::Advance(increment) => increments.push(increment),
            Operation::Command(sql) => return Ok(vec![Outcome::Rows(commit(sql).await?)]),
        }
    }
    let first = increments[0];
    Ok(match statement.form {
        Form::Simple => {
            let rows = commit(&first.update()).await?;
            vec![only_value(&rows).map_or(Outcome::Unclear, Outcome::Advanced)]
        }
        Form::Isolated => {
            let rows = commit(&first.row.read_before(&first.update())).await?;
            let last = read_update(&first.row, rows).map_err(|it| (Cause::Row, it))?;
            vec![last.map_or(Outcome::Missing, |(_, last)| Outcome::Advanced(last))]
        }
        Form::SkipLocked => {
            read_all(&commit(&sql::update_all(&increments, true)).await?, increments.len())
        }
        Form::WaitForLocks => {
            let turn = sql::wait_for_turn(&increments, statement.limits.reply / 3);
            let limit = sql::set_limit("lock_timeout", statement.limits.lock);
            let update = sql::update_all(&increments, false);
            read_all(&commit(&format!("{turn}; {limit}; {update}")).await?, increments.len())
        }
    })
}

/// Reads the reply to [`RowId::read_before`]: the row's value before the update, if it had one,
/// and its value afterwards. Returns `None` if the row is missing.
pub(super) fn read_update(row: &RowId, rows: Rows) -> Result<Option<(Option<i64>, i64)>, Failure> {
    let (before, after): (Rows, Rows) = rows.into_iter().partition(|columns| columns.len() > 1);
    match (only_value(&after), before.is_empty()) {
        (Some(last), _) => Ok(Some((only_value(&before), last))),
        (None, _) if !after.is_empty() => Err(bad_counter(row)),
        (None, true) => Ok(None),
        (None, false) => {
            let what = format!(
                "this user can read the counter {:?}, but a row security policy or a trigger \
                 prevents its update; add a policy FOR UPDATE, or change the trigger",
                row.name,
            );
            Err(Failure::counter(ErrorKind::Denied, what))
        }
    }
}

/// The first column of a reply that has exactly one row.
pub(super) fn only_value(rows: &Rows) -> Option<i64> {
    let [columns] = &rows[..] else { return None };
    columns.first()?.parse().ok()
}

pub(super) fn bad_counter(row: &RowId) -> Failure {
    let what = format!("the counter {:?} is not one row with an integer", row.name);
    Failure::counter(ErrorKind::BadCounter, what)
}

/// Reads the reply to [`sql::update_all`].
fn read_all(rows: &Rows, increments: usize) -> Vec<Outcome> {
    // For each increment, the values of its rows before and after the update.
    let mut values = vec![[Vec::new(), Vec::new()]; increments];
    for row in rows {
        let [index, is_updated, last] = &row[..] else { continue };
        if let Some(values) = index.parse().ok().and_then(|index: usize| values.get_mut(index)) {
            values[usize::from(is_updated == "t")].push(last.parse().ok());
        }
    }
    let outcome = |[before, after]: &[Vec<_>; 2]| match (&before[..], &after[..]) {
        ([], []) => Outcome::Missing,
        ([_], [Some(last)]) => Outcome::Advanced(*last),
        ([Some(last)], []) => Outcome::Skipped(*last),
        _ => Outcome::Unclear,
    };
    values.iter().map(outcome).collect()
}
