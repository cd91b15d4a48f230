//! The server tests, which apply to all counters. They need no permission beyond the defaults.

use super::errors::code;
use super::pool::Pool;
use super::sql::{self, Rows, Table};
use super::table::Schemas;
use crate::store::error::ErrorKind;
use crate::store::failover::Attempt;
use crate::store::failure::{Failure, Fault};
use crate::store::hybrid;
use crate::store::server::Listed;
use crate::store::verdict::{Replication, Verdict};

const NO_FSYNC: &str = "fsync is off, so a crash can lose commits; turn it on";
const STANDBY: &str = "an asynchronous standby is attached, so a failover can lose commits; add its \
    application_name to synchronous_standby_names, or detach it";
const WITHHELD: &str = "this user cannot read pg_stat_replication, pg_stat_activity, the system \
    catalogs or pg_postmaster_start_time(), so the server is assumed to lose commits; grant access \
    to them";

/// Runs the tests in one round trip, unless the server withholds some answers.
pub(super) async fn server(pool: &Pool, at: &Attempt) -> Result<Verdict, Failure> {
    let asked = hybrid::local_floor();
    for sql in sql::server_tests() {
        let rows = match pool.command(at, sql, !at.is_check).await {
            Err(it) if matches!(it.fault, Fault::Counter(_)) && code(&it).is_some() => continue,
            rows => rows?,
        };
        let verdict = read(&rows, asked)
            .ok_or_else(|| Failure::bad_reply("the server's settings cannot be read"))?;
        // The address may lead to the primary on the next connection.
        if verdict.is_read_only {
            pool.close_idle();
        }
        return Ok(verdict);
    }
    Ok(Verdict { loses_writes: vec![WITHHELD.into()], ..Verdict::default() })
}

/// Reads the reply to any of [`sql::server_tests`]. Each query has its own number of columns.
fn read(rows: &Rows, asked: i64) -> Option<Verdict> {
    let [identity, clock, database, read_only, fsync, synchronous] = &rows.first()?[..] else {
        return None;
    };
    let mut verdict = Verdict {
        identity: Some(identity.clone()),
        skew: hybrid::skew(clock.parse().ok()?, asked),
        database: Some(database.clone()),
        default_table: Schemas::read(rows).existing_table().and_then(|it| it.qualified_name()),
        is_read_only: read_only == "on",
        ..Verdict::default()
    };
    let has_standby = rows.iter().find(|it| it.len() == 1).map(|columns| *columns == ["t"]);
    verdict.loses_writes.extend((fsync != "on").then(|| NO_FSYNC.into()));
    verdict.loses_writes.extend(has_standby.is_none().then(|| WITHHELD.into()));
    if !synchronous.trim().is_empty() {
        verdict.replication = Replication::Synchronous;
    } else if has_standby == Some(true) {
        verdict.replication = Replication::Asynchronous(STANDBY);
    }
    for columns in rows {
        let [schema, name, part] = &columns[..] else { continue };
        let problem = format!(
            "the table {part} is unlogged, so a crash empties it; run ALTER TABLE {part} SET LOGGED"
        );
        verdict.loses_table.insert(Table::new(schema, name).ok()?.to_string(), problem);
    }
    Some(verdict)
}

/// Fails if a failover between the listed servers could lead to another counter. Requests would
/// fail over from a server that has no verdict, so that is not an error.
///
/// No message shows the name of a database, which may contain a password if the URL is malformed.
pub(super) fn compare(listed: &[Listed], databases: &[Option<String>]) -> Result<(), Failure> {
    let refuse = |what| {
        let failure = Failure::new(Fault::Permanent(ErrorKind::Unsafe), what);
        let own = listed[0].verdict.iter().flat_map(|it| &it.loses_writes);
        Err(own.fold(failure, |all, it| all.followed_by(&format!("for a plain counter, {it}"))))
    };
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
