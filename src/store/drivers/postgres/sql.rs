//! The statements. Users' text gets into them only here, and quoted.

use std::fmt;
use std::sync::Arc;

use postgres_protocol::escape::{escape_identifier, escape_literal};

use crate::store::failure::Failure;

/// The floor of a hybrid counter. Before version 14 it is rounded as a double, which is near enough.
const CLOCK: &str = "(extract(epoch FROM clock_timestamp()) * 262144000)::bigint";

/// A reply's rows and columns, as text. NULL is empty.
pub(super) type Rows = Vec<Vec<String>>;

/// A table's name, ready for a statement.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Table {
    /// `counters`, wherever the session's search path finds it.
    OnPath,
    Qualified(Arc<str>),
}

impl Table {
    pub(super) fn new(schema: &str, name: &str) -> Result<Self, Failure> {
        let quote = |part: &str| {
            // The server would cut a longer name short, and so could pick another table.
            if !(1..=63).contains(&part.len()) || part.contains('\0') {
                let rule = "it must have 1 to 63 bytes, and no NUL character";
                return Err(Failure::config(format!("bad schema or table {part:?}: {rule}")));
            }
            Ok(escape_identifier(part))
        };
        Ok(Self::Qualified(format!("{}.{}", quote(schema)?, quote(name)?).into()))
    }

    /// Not `IF NOT EXISTS`, which looks only in the first schema of the search path. It would hide
    /// a table in a later one, and with it the counter.
    pub(super) fn create(&self) -> String {
        format!("CREATE TABLE {self} (name text PRIMARY KEY, last bigint NOT NULL)")
    }

    pub(super) fn insert(&self, name: &str) -> String {
        let name = escape_literal(name);
        // A conflict would wait for whoever is updating the row.
        let is_missing = format!("NOT EXISTS (SELECT FROM {self} WHERE name = {name})");
        format!(
            "INSERT INTO {self} (name, last) SELECT {name}, 0 WHERE {is_missing} \
             ON CONFLICT (name) DO NOTHING"
        )
    }

    /// Not an upsert, which would count from zero again if the row were lost.
    pub(super) fn advance(&self, step: &Step) -> String {
        let base = if step.is_hybrid { format!("GREATEST(last, {CLOCK})") } else { "last".into() };
        self.update(&step.name, format_args!("{base} + {}", step.count))
    }

    /// It always writes. `WHERE last < value` would not wait for a higher value to reach the standby.
    pub(super) fn raise(&self, name: &str, value: i64) -> String {
        self.update(name, format_args!("GREATEST(last, {value})"))
    }

    fn update(&self, name: &str, last: fmt::Arguments<'_>) -> String {
        let name = escape_literal(name);
        format!("UPDATE {self} SET last = {last} WHERE name = {name} RETURNING last")
    }

    /// Advances those rows that are free and have room. It waits for no row, so it cannot deadlock.
    /// No two steps may have the same name.
    ///
    /// For each row that exists, it gives the index of its step, the new value if there is one,
    /// whether the row has room, and its last committed value.
    pub(super) fn advance_all<'a>(&self, steps: impl Iterator<Item = &'a Step>) -> String {
        let row = |(index, step): (usize, &Step)| {
            format!(
                "({index},{},{}::bigint,{})",
                escape_literal(&step.name),
                step.count,
                step.is_hybrid
            )
        };
        let asked = steps.enumerate().map(row).collect::<Vec<_>>().join(",");
        let has_room = format!("t.last <= {} - asked.count", i64::MAX);
        format!(
            "WITH asked (i, name, count, hybrid) AS (VALUES {asked}), \
             free AS (SELECT asked.* FROM asked JOIN {self} t USING (name) WHERE {has_room} \
                 FOR NO KEY UPDATE OF t SKIP LOCKED), \
             done AS (UPDATE {self} t \
                 SET last = GREATEST(t.last, CASE WHEN free.hybrid THEN {CLOCK} END) + free.count \
                 FROM free WHERE t.name = free.name RETURNING free.i, t.last) \
             SELECT asked.i, done.last, {has_room}, t.last \
             FROM asked JOIN {self} t USING (name) LEFT JOIN done ON done.i = asked.i"
        )
    }

    /// Gives the row's value, the clock's floor, and whether this user may update the row.
    pub(super) fn inspect(&self, name: &str) -> String {
        let (table, name) = (escape_literal(&self.to_string()), escape_literal(name));
        let may_update = format!("has_column_privilege({table}, 'last', 'UPDATE')");
        format!("SELECT last, {CLOCK}, {may_update} FROM {self} WHERE name = {name}")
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

/// What to add to a row.
#[derive(Clone)]
pub(super) struct Step {
    pub(super) name: Arc<str>,
    pub(super) count: u64,
    pub(super) is_hybrid: bool,
}

/// The server's `transaction_read_only` and `fsync`.
pub(super) const SETTINGS: &str =
    "SELECT current_setting('transaction_read_only'), current_setting('fsync')";

/// The schemas in which this user could find a table `counters`.
pub(super) const SCHEMAS: &str = "SELECT nspname FROM pg_catalog.pg_class t \
    JOIN pg_catalog.pg_namespace s ON s.oid = relnamespace \
    WHERE relname = 'counters' AND relkind IN ('r', 'p') AND relpersistence <> 't' \
    AND has_schema_privilege(s.oid, 'USAGE') ORDER BY 1";
