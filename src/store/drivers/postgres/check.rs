//! What `check` verifies. It needs no permission that a request does not need.

use super::row::Row;
use super::sql::{self, RowId, Table};
use super::url::Config;
use crate::Count;
use crate::store::error::ErrorKind;
use crate::store::failure::{Failure, Fault};
use crate::store::hybrid;
use crate::store::server::Listed;
use crate::store::verdict::Verdict;

/// The reply to [`sql::SERVER`].
struct ServerInfo {
    is_read_only: bool,
    has_fsync: bool,
    database: String,
    started: String,
}

impl ServerInfo {
    async fn read(row: &Row<'_>) -> Result<Self, Failure> {
        let columns = row.run(sql::SERVER).await?.concat().try_into();
        let [read_only, fsync, database, started]: [String; 4] =
            columns.map_err(|_| Failure::bad_reply("the server's settings cannot be read"))?;
        Ok(Self { is_read_only: read_only == "on", has_fsync: fsync == "on", database, started })
    }
}

fn unsafe_setup(what: impl Into<String>) -> Failure {
    Failure::counter(ErrorKind::Unsafe, what.into())
}

/// Refuses a read-only server. Its address may lead to the primary on the next connection.
pub(super) fn read_only(row: &Row<'_>) -> Failure {
    row.pool.close_idle();
    let what = "the server is read-only, and may be a standby; list the primary in the URL";
    Failure::new(Fault::Refused(ErrorKind::Unsafe), what)
}

/// Checks the counter on one server. Returns a number that every later value exceeds.
pub(super) async fn counter(row: &Row<'_>) -> Result<i64, Failure> {
    let server = ServerInfo::read(row).await?;
    if server.is_read_only {
        return Err(read_only(row));
    }
    if row.id.table == Table::OnPath {
        check_schemas(row).await?;
    }
    let (last, clock) = row.read().await?;
    check_update(row).await?;

    let lead = last.saturating_sub(clock);
    if !row.is_hybrid {
        check_durability(row, &server).await?;
        return Ok(last);
    }
    if !hybrid::protects(lead) {
        check_durability(row, &server).await.map_err(|it| hybrid::unprotected(lead, it))?;
        check_standbys(row).await.map_err(|it| hybrid::unprotected(lead, it))?;
    }
    Ok(last.max(clock))
}

/// Makes a request and undoes it, so that it meets the same policies, triggers and constraints.
async fn check_update(row: &Row<'_>) -> Result<(), Failure> {
    let RowId { table, name } = &row.id;
    let request = row.id.read_before(&row.increment(Count::ONE).update());
    match row.update("advance", sql::dry_run(&request)).await {
        Ok((Some(before), after)) if after <= before => Err(unsafe_setup(format!(
            "an update does not raise the counter {name:?}; remove the trigger or rule that resets it"
        ))),
        Err(failure) if super::errors::lacks_privilege(&failure) => {
            Err(failure
                .saying(format!("this user may not update the table {table}; grant it UPDATE")))
        }
        result => result.map(drop),
    }
}

async fn check_durability(row: &Row<'_>, server: &ServerInfo) -> Result<(), Failure> {
    if !server.has_fsync {
        return Err(unsafe_setup("fsync is off, so a crash can lose commits; turn it on"));
    }
    match query_if_permitted(row, &row.id.table.unlogged_parts()).await?.concat().first() {
        Some(table) => Err(unsafe_setup(format!(
            "the table {table} is unlogged, so a crash empties it; run ALTER TABLE {table} SET LOGGED"
        ))),
        None => Ok(()),
    }
}

async fn check_standbys(row: &Row<'_>) -> Result<(), Failure> {
    let rows = query_if_permitted(row, sql::STANDBYS).await?;
    let standbys: Vec<_> = rows.iter().filter_map(|columns| Some(&**columns.first()?)).collect();
    let setting = rows.first().and_then(|columns| columns.get(1));
    if setting.is_none_or(|setting| are_synchronous(&standbys, setting)) {
        return Ok(());
    }
    Err(unsafe_setup(
        "an asynchronous standby is attached, so a failover can lose commits; add it to \
         synchronous_standby_names, or detach it",
    ))
}

/// Whether this value of `synchronous_standby_names` makes all of these standbys synchronous, or
/// members of a quorum. Its forms are `a, b`, `[FIRST] 2 (a, b)` and `ANY 2 (a, b)`.
fn are_synchronous(standbys: &[&str], setting: &str) -> bool {
    let setting = setting.trim().to_lowercase();
    let (method, list) = setting.split_once('(').unwrap_or(("1", &setting));
    let names = || list.trim_end_matches(')').split(',').map(|it| it.trim().trim_matches('"'));
    let is_listed = |standby: &&str| {
        !list.is_empty() && names().any(|name| name == "*" || name == standby.to_lowercase())
    };
    // In a priority list, only the first standbys are synchronous. A quorum has no such limit.
    let limit = method.trim_start_matches("first").trim().parse().unwrap_or(usize::MAX);
    standbys.len() <= limit && standbys.iter().all(is_listed)
}

/// Runs a query that this user may not be allowed to run. In that case it returns no rows.
async fn query_if_permitted(row: &Row<'_>, sql: &str) -> Result<sql::Rows, Failure> {
    match row.run(sql).await {
        Err(failure) if failure.fault == Fault::Counter(ErrorKind::Denied) => Ok(Vec::new()),
        result => result,
    }
}

/// Fails if another search path would lead to another counter of this name. Behind a pooler, any
/// client can leave its own search path in the session.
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

/// Returns the database's name in the URL. A pooler can map it to another name.
pub(super) fn database(config: &Config) -> Option<String> {
    let database = config.client.get_dbname().filter(|it| !it.is_empty());
    database.or(config.client.get_user()).map(str::to_owned)
}

pub(super) async fn identify(row: &Row<'_>) -> Result<Verdict, Failure> {
    let ServerInfo { is_read_only, database, started, .. } = ServerInfo::read(row).await?;
    if is_read_only {
        row.pool.close_idle();
    }
    let (identity, database) = (Some(started), Some(database));
    Ok(Verdict { identity, database, is_read_only, ..Verdict::default() })
}

/// Fails if a failover between the listed servers could lead to another counter. Requests would
/// fail over from a server that has no verdict, so that is not an error.
///
/// No message shows the name of a database, which may contain a password if the URL is malformed.
pub(super) fn compare(listed: &[Listed], databases: &[Option<String>]) -> Result<(), Failure> {
    let refuse = |what| Err(Failure::new(Fault::Permanent(ErrorKind::Unsafe), what));
    let answered = || listed.iter().filter_map(|it| Some((it, it.verdict.as_ref().ok()?)));
    for ((a, first), b) in answered().flat_map(|a| listed.iter().map(move |b| (a, b))) {
        let both = format!("{} and {}", a.address, b.address);
        let is_same_database = match &b.verdict {
            Ok(second) => first.database == second.database,
            Err(_) => answered().any(|(other, _)| databases[other.host] == databases[b.host]),
        };
        if !is_same_database {
            return refuse(format!(
                "the URL names different databases at {both}, and each would have its own counter; \
                 name the same database for every server"
            ));
        }
        let is_other_primary = |it: &Verdict| !it.is_read_only && it.identity != first.identity;
        if !first.is_read_only && b.verdict.as_ref().is_ok_and(is_other_primary) {
            return refuse(format!(
                "{both} are different servers that both accept writes, so a failover would repeat \
                 values; list only one primary and its standbys"
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::are_synchronous;

    #[test]
    fn standbys_are_synchronous_if_listed_and_not_spare() {
        for (standbys, setting, expected) in [
            (&["a"][..], "", false),
            (&[""], "", false),
            (&["a"], "*", true),
            (&["a"], "b", false),
            (&["A b"], r#"c, "a B""#, true),
            (&["a", "b"], "*", false),
            (&["a", "b"], "a, b", false),
            (&["a", "b"], "2 (a, b)", true),
            (&["a", "b"], "FIRST 1 (a, b)", false),
            (&["a", "b"], "first 2(*)", true),
            (&["a", "b"], "ANY 1 (a, b)", true),
            (&["a", "c"], "ANY 1 (a, b)", false),
        ] {
            assert_eq!(are_synchronous(standbys, setting), expected, "{standbys:?}, {setting}");
        }
    }
}
