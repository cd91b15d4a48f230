//! The SQL text. Names that come from users enter a statement only here, and are always quoted.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use postgres_protocol::escape::{escape_identifier, escape_literal};

use crate::store::failure::Failure;
use crate::store::hybrid::{Kind, LOWEST};

/// The floor of a hybrid counter. Before version 14 it is rounded to a double, which is harmless.
const CLOCK: &str = "(extract(epoch FROM clock_timestamp()) * 262144000)::bigint";

/// When the server started, in a form that no time zone changes. This identifies a server, even
/// behind a pooler or among copies of one cluster.
const IDENTITY: &str = "timestamptz_send(pg_postmaster_start_time())";

/// A reply's rows and columns, as text. NULL is empty.
pub(super) type Rows = Vec<Vec<String>>;

/// A table's name, quoted for a statement.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Table {
    /// `counters`, wherever the session's search path finds it.
    OnPath,
    Qualified(Arc<str>),
}

impl Table {
    pub(super) fn new(schema: &str, name: &str) -> Result<Self, Failure> {
        let quote = |part: &str| {
            // The server would truncate a longer name, and could then pick another table.
            if !(1..=63).contains(&part.len()) || part.contains('\0') {
                let rule = "it must have 1 to 63 bytes, and no NUL character";
                return Err(Failure::config(format!("bad schema or table {part:?}: {rule}")));
            }
            Ok(escape_identifier(part))
        };
        Ok(Self::Qualified(format!("{}.{}", quote(schema)?, quote(name)?).into()))
    }

    pub(super) fn qualified_name(&self) -> Option<Arc<str>> {
        let Self::Qualified(name) = self else { return None };
        Some(name.clone())
    }

    /// Creates the table. `IF NOT EXISTS` would look only in the first schema of the search path, so
    /// the new table could hide the counter's table in a later schema.
    pub(super) fn create(&self) -> String {
        format!("CREATE TABLE {self} (name text PRIMARY KEY, last bigint NOT NULL)")
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OnPath => "counters",
            Self::Qualified(name) => name,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RowId {
    pub(super) table: Table,
    pub(super) name: Arc<str>,
}

impl RowId {
    pub(super) fn insert(&self, last: i64) -> String {
        let (table, name) = (&self.table, escape_literal(&self.name));
        // A conflict would wait for any transaction that is updating the row.
        let is_missing = format!("NOT EXISTS (SELECT FROM {table} WHERE name = {name})");
        format!(
            "INSERT INTO {table} (name, last) SELECT {name}, {last} WHERE {is_missing} \
             ON CONFLICT (name) DO NOTHING"
        )
    }

    /// Returns the row's value, and the floor of a hybrid counter.
    pub(super) fn read(&self) -> String {
        let (table, name) = (&self.table, escape_literal(&self.name));
        format!("SELECT last, {CLOCK} FROM {table} WHERE name = {name}")
    }

    /// Reads the row and then runs `update`. If the update changes nothing, this shows whether the
    /// row exists.
    pub(super) fn read_before(&self, update: &str) -> String {
        let (table, name) = (&self.table, escape_literal(&self.name));
        format!("SELECT last FROM {table} WHERE name = {name}; {update}")
    }

    /// Reads the row and raises it to `value`. It always writes, because with `WHERE last < value` it
    /// would not wait for a higher value to reach the standby.
    pub(super) fn raise(&self, value: i64) -> String {
        self.read_before(&self.update(format_args!("GREATEST(last, {value})"), &[]))
    }

    fn update(&self, last: fmt::Arguments<'_>, increments: &[&Increment]) -> String {
        let (table, name, server) = (&self.table, escape_literal(&self.name), facts(increments));
        format!("UPDATE {table} SET last = {last} WHERE name = {name} RETURNING last, {server}")
    }
}

/// What to add to a row. The row's kind is decided in the statement that updates it.
#[derive(Clone, Debug)]
pub(crate) struct Increment {
    pub(super) row: RowId,
    /// `None` lets the stored value decide.
    pub(super) is_hybrid: Option<bool>,
    /// With zero, a row of that kind keeps its value.
    pub(super) if_plain: u64,
    pub(super) if_hybrid: u64,
    /// Whether the reply must identify the server.
    pub(super) identifies: bool,
}

impl Increment {
    pub(super) fn count(&self, kind: Kind) -> u64 {
        match kind {
            Kind::Plain => self.if_plain,
            Kind::Hybrid => self.if_hybrid,
        }
    }

    /// Whether the two differ only in their counts, so that one update can apply their sum.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let rules = |it: &Self| (it.is_hybrid, it.if_plain > 0, it.if_hybrid > 0, it.identifies);
        rules(self) == rules(other)
    }

    /// Updates one row, and returns its value and the [`facts`]. An upsert would count from zero
    /// again if the row were lost.
    pub(super) fn update(&self) -> String {
        let plain = format!("last + {}", self.if_plain);
        let hybrid = match self.if_hybrid {
            0 => "last".into(),
            count => format!("GREATEST(last, {CLOCK}) + {count}"),
        };
        let last = match self.is_hybrid {
            None => format!("CASE WHEN last >= {LOWEST} THEN {hybrid} ELSE {plain} END"),
            Some(true) => hybrid,
            Some(false) => plain,
        };
        self.row.update(format_args!("{last}"), &[self])
    }
}

/// The last columns of the reply to an update: the server's identity or NULL, and perhaps its clock.
/// The clock tells whether a hybrid counter counts as plain, which matters only if that is refused.
fn facts(increments: &[&Increment]) -> String {
    let identity = if increments.iter().any(|it| it.identifies) { IDENTITY } else { "NULL" };
    let needs_clock = increments.iter().any(|it| it.if_plain == 0);
    if needs_clock { format!("{identity}, {CLOCK}") } else { identity.into() }
}

/// Applies increments to one table. There must be at least one.
///
/// The reply has the columns (index of the increment, whether updated, value) and the
/// [`facts`]. Each row that exists appears with its old value, and each updated row appears again
/// with its new value. If two names are spellings of one row, only one of them is updated.
pub(super) fn update_all(increments: &[&Increment], skip_locked: bool) -> String {
    let table = &increments[0].row.table;
    let names: Vec<_> = increments.iter().map(|it| escape_literal(&it.row.name)).collect();
    let value = |(index, (it, name)): (usize, (&&Increment, _))| {
        let is_hybrid = it.is_hybrid.map_or("NULL", |it| if it { "true" } else { "false" });
        format!(",({index},{name},{is_hybrid},{},{})", it.if_plain, it.if_hybrid)
    };
    let values: String = increments.iter().zip(&names).enumerate().map(value).collect();
    // With literals in every scan, the planner neither reads nor locks other partitions.
    let is_named = format!("t.name IN ({})", names.join(","));
    let wait = if skip_locked { "SKIP LOCKED" } else { "" };
    let server = facts(increments);
    // The first entry of `asked` gives the names the type and collation of the column. `IS TRUE`
    // keeps the planner from making a second join, whose size it would underestimate. `locked`
    // comes first so that `errors::cause` can recognise a lock on the whole table.
    format!(
        "WITH locked AS (SELECT name FROM {table} t WHERE {is_named} \
             ORDER BY name FOR NO KEY UPDATE {wait}), \
         asked (i, name, is_hybrid, if_plain, if_hybrid) AS (VALUES \
             (NULL::int, (NULL::{table}).name, NULL::bool, NULL::bigint, NULL::bigint){values}), \
         updated AS (UPDATE {table} t SET last = CASE \
                 WHEN NOT coalesce(asked.is_hybrid, t.last >= {LOWEST}, false) \
                     THEN t.last + asked.if_plain \
                 WHEN asked.if_hybrid = 0 THEN t.last \
                 ELSE GREATEST(t.last, {CLOCK}) + asked.if_hybrid END \
             FROM asked WHERE t.name = asked.name AND {is_named} \
                 AND (t.name IN (SELECT name FROM locked)) IS TRUE RETURNING asked.i, t.last) \
         SELECT *, {server} FROM (SELECT i, true, last FROM updated UNION ALL \
             SELECT asked.i, false, t.last FROM asked, {table} t \
             WHERE t.name = asked.name AND {is_named}) reply"
    )
}

/// Waits for at most `limit` behind the other clients whose statements have the same first name.
///
/// Row locks are not fair: after each commit all waiters race for the row's new version, and one of
/// them can lose for seconds. Advisory locks are granted in order. Statements that have a name in
/// common would wait for each other anyway, so this lock adds no conflict.
pub(super) fn wait_for_turn(increments: &[&Increment], limit: Duration) -> String {
    /// Keeps these locks apart from an application's. It is "coal" in ASCII.
    const NAMESPACE: i32 = 0x636f_616c;
    let first = increments.iter().map(|it| &*it.row.name).min().unwrap_or_default();
    let key = escape_literal(&format!("{} {first}", increments[0].row.table));
    let limit = set_limit("lock_timeout", limit);
    format!("{limit}; SELECT pg_advisory_xact_lock({NAMESPACE}, hashtext({key}))")
}

/// Sets one of the server's time limits until the end of the transaction.
pub(super) fn set_limit(setting: &str, limit: Duration) -> String {
    format!("SET LOCAL {setting} = {}", limit.as_millis().clamp(1, i32::MAX as u128))
}

/// Runs `sql` with its deferred constraints, and undoes its effects. The commit still waits for the
/// disk and for a synchronous standby, as the commit of a request does.
pub(super) fn dry_run(sql: &str) -> String {
    format!("BEGIN; SAVEPOINT s; {sql}; SET CONSTRAINTS ALL IMMEDIATE; ROLLBACK TO s; COMMIT")
}

pub(super) const IS_STANDBY: &str = "SELECT pg_is_in_recovery()";

/// Returns one row: the server's identity, its clock, the database, and three settings.
fn server_settings() -> String {
    format!(
        "SELECT {IDENTITY}, {CLOCK}, current_database(), current_setting('transaction_read_only'), \
         current_setting('fsync'), current_setting('synchronous_standby_names')"
    )
}

/// Returns all the server tests, and then fewer of them, for a server that withholds some answers.
pub(super) fn server_tests() -> [String; 3] {
    let settings = server_settings();
    let all = format!("{settings}; {HAS_STANDBY}; {UNLOGGED}; {SCHEMAS_ON_PATH}");
    [all, format!("{settings}; {SCHEMAS_ON_PATH}"), settings]
}

/// Returns rows of a label and a value, for `table::Schemas`. The login's own role and path then apply
/// until the transaction ends.
///
/// The role is reset only if one is in effect. On older servers, such as 10.6, the end of the
/// transaction would otherwise bring back a role that `DISCARD ALL` had cleared.
pub(super) const SCHEMAS_ON_PATH: &str = "SELECT 'standby', pg_is_in_recovery(); \
    SELECT 'holder', nspname FROM pg_catalog.pg_class t \
        JOIN pg_catalog.pg_namespace s ON s.oid = relnamespace \
        WHERE relname = 'counters' AND relpersistence <> 't'; \
    SELECT 'session', unnest(current_schemas(false)); \
    SELECT 'reset', concat(set_config('session_authorization', NULL, true), \
        CASE WHEN role <> 'none' THEN set_config('role', NULL, true) END) \
        FROM current_setting('role') role; \
    SET LOCAL search_path TO DEFAULT; \
    SELECT 'login', unnest(current_schemas(false))";

/// Whether a physical standby is attached. Backup tools connect in the same way. The columns `state`
/// and `sync_state` are hidden from ordinary users.
const HAS_STANDBY: &str = "SELECT EXISTS (SELECT \
    FROM pg_catalog.pg_stat_replication r JOIN pg_catalog.pg_stat_activity a USING (pid) \
    WHERE a.datid IS NULL AND r.application_name NOT IN \
        ('pg_basebackup', 'pg_receivewal', 'barman_streaming_backup', 'barman_receive_wal'))";

/// The tables and views with a column `last` that are unlogged, or have an unlogged partition or base
/// table. The columns are the schema, the name, and the unlogged table.
const UNLOGGED: &str = "WITH RECURSIVE wholes (id, part) AS ( \
        SELECT oid, oid FROM pg_catalog.pg_class WHERE relkind = 'r' AND relpersistence = 'u' \
        UNION SELECT parent, part FROM wholes, LATERAL ( \
            SELECT inhparent FROM pg_catalog.pg_inherits WHERE inhrelid = id UNION ALL \
            SELECT ev_class FROM pg_catalog.pg_rewrite r JOIN pg_catalog.pg_depend \
            ON classid = r.tableoid AND objid = r.oid \
            WHERE ev_type = '1' AND refclassid = 'pg_catalog.pg_class'::regclass AND refobjid = id \
        ) edges (parent)) \
    SELECT DISTINCT ON (id) nspname, relname, part::regclass \
    FROM wholes JOIN pg_catalog.pg_class t ON t.oid = id \
    JOIN pg_catalog.pg_namespace s ON s.oid = relnamespace \
    JOIN pg_catalog.pg_attribute ON attrelid = id AND attname = 'last'";

/// The schemas in which this user could find a table `counters`.
pub(super) const SCHEMAS: &str = "SELECT nspname FROM pg_catalog.pg_class t \
    JOIN pg_catalog.pg_namespace s ON s.oid = relnamespace \
    WHERE relname = 'counters' AND relkind IN ('r', 'p') AND relpersistence <> 't' \
    AND has_schema_privilege(s.oid, 'USAGE') ORDER BY 1";
