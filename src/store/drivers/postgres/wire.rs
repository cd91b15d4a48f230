//! Sends one of the scheduler's statements, and translates the reply for the scheduler.

use super::connection::Connection;
use super::errors::cause;
use super::scheduler::{Advanced, Cause, Form, Operation, Outcome, Statement};
use super::sql::{self, Increment, RowId, Rows};
use crate::store::error::ErrorKind;
use crate::store::failure::Failure;
use crate::store::hybrid::Kind;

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
            Operation::Command(sql) | Operation::UrgentCommand(sql) => {
                return Ok(vec![Outcome::Rows(commit(sql).await?)]);
            }
        }
    }
    let first = increments[0];
    Ok(match statement.form {
        Form::Simple => {
            let rows = commit(&first.update()).await?;
            vec![only_update(&rows, first.is_hybrid).map_or(Outcome::Unclear, Outcome::Advanced)]
        }
        Form::Isolated => {
            let rows = commit(&first.row.read_before(&first.update())).await?;
            let update = read_update(&first.row, first.is_hybrid, rows);
            let update = update.map_err(|it| (Cause::Row, it))?;
            vec![update.map_or(Outcome::Missing, |(_, after)| Outcome::Advanced(after))]
        }
        Form::SkipLocked => {
            read_all(&commit(&sql::update_all(&increments, true)).await?, &increments)
        }
        Form::WaitForLocks => {
            let turn = sql::wait_for_turn(&increments, statement.limits.reply / 3);
            let limit = sql::set_limit("lock_timeout", statement.limits.lock);
            let update = sql::update_all(&increments, false);
            read_all(&commit(&format!("{turn}; {limit}; {update}")).await?, &increments)
        }
    })
}

/// Reads the reply to [`RowId::read_before`]: the row's value before the update, if it had one,
/// and its value afterwards. Returns `None` if the row is missing.
pub(super) fn read_update(
    row: &RowId,
    is_hybrid: Option<bool>,
    rows: Rows,
) -> Result<Option<(Option<i64>, Advanced)>, Failure> {
    let (before, after): (Rows, Rows) = rows.into_iter().partition(|columns| columns.len() == 1);
    match (only_update(&after, is_hybrid), before.is_empty()) {
        (Some(after), _) => Ok(Some((only_value(&before), after))),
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

/// Reads a reply that has exactly one updated row.
fn only_update(rows: &[impl AsRef<[String]>], is_hybrid: Option<bool>) -> Option<Advanced> {
    let [columns] = rows else { return None };
    let [last, identity, clock @ ..] = columns.as_ref() else { return None };
    let (last, identity) = (last.parse().ok()?, identity.clone());
    let clock = clock.first().and_then(|it| it.parse().ok());
    // A plain counter that has just reached the hybrid range looks hybrid. That is safe, because its
    // requests then use only a part of their values, or are sent again.
    Some(Advanced { last, kind: Kind::of(last, is_hybrid), identity, clock })
}

pub(super) fn bad_counter(row: &RowId) -> Failure {
    let what = format!("the counter {:?} is not one row with an integer", row.name);
    Failure::counter(ErrorKind::BadCounter, what)
}

/// Reads the reply to [`sql::update_all`].
fn read_all(rows: &Rows, increments: &[&Increment]) -> Vec<Outcome> {
    // For each increment, its rows before and after the update.
    let mut found = vec![[Vec::new(), Vec::new()]; increments.len()];
    for row in rows {
        let [index, is_updated, columns @ ..] = &row[..] else { continue };
        if let Some(found) = index.parse().ok().and_then(|index: usize| found.get_mut(index)) {
            found[usize::from(is_updated == "t")].push(columns);
        }
    }
    let outcome = |([before, after], it): (&[Vec<&[String]>; 2], &&Increment)| match (
        &before[..],
        &after[..],
    ) {
        ([], []) => Some(Outcome::Missing),
        ([[last, ..]], []) => last.parse().ok().map(Outcome::Skipped),
        ([_], _) => only_update(after, it.is_hybrid).map(Outcome::Advanced),
        _ => None,
    };
    found.iter().zip(increments).map(|it| outcome(it).unwrap_or(Outcome::Unclear)).collect()
}
