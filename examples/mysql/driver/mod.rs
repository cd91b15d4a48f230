//! The statements that implement `store::Driver`.

pub mod pool;

use std::fmt;
use std::sync::Arc;

use mysql_async::prelude::FromRow;
use mysql_async::{Params, from_row_opt};
use tower_coalesce::store::{Driver, Error, ErrorKind};
use tower_coalesce::{Count, Range};

use pool::Pool;

const MAX_NAME_BYTES: usize = 255;

/// `name` is binary because text collations treat `ACME` and `acme`, or `a` and `a `, as equal.
const CREATE_TABLE: &str = "CREATE TABLE IF NOT EXISTS counters \
    (name VARBINARY(255) PRIMARY KEY, last BIGINT NOT NULL) ENGINE = InnoDB";

/// There is no `UPDATE … RETURNING`, but the reply carries the argument of `LAST_INSERT_ID`.
const ADVANCE: &str = "UPDATE counters SET last = LAST_INSERT_ID(last + ?) WHERE name = ?";

/// Each pair is a condition for safety, and the fix if it does not hold.
const CONDITIONS: [(&str, &str); 4] = [
    ("@@innodb_flush_log_at_trx_commit = 1", "set innodb_flush_log_at_trx_commit to 1"),
    ("NOT @@log_bin OR @@sync_binlog = 1", "set sync_binlog to 1"),
    (
        "NOT EXISTS (SELECT 1 FROM information_schema.tables WHERE table_schema = DATABASE() \
         AND table_name = 'counters' AND NOT engine <=> 'InnoDB')",
        "change the engine of the table `counters` to InnoDB",
    ),
    (
        "NOT EXISTS (SELECT 1 FROM information_schema.columns WHERE table_schema = DATABASE() \
         AND table_name = 'counters' AND column_name = 'name' AND data_type <> 'varbinary')",
        "change the type of the column `name` to VARBINARY(255)",
    ),
];

/// A row of the table `counters`.
pub struct MySql {
    pool: Arc<Pool>,
    name: String,
}

impl MySql {
    /// Takes `mysql://USER:PASSWORD@HOST[:PORT]/DATABASE`, and the name of the row.
    pub fn new(url: &str, name: &str) -> Result<Self, Error> {
        Self { pool: Arc::new(Pool::new(url)?), name: String::new() }.sequence(name)
    }

    /// Runs a query that returns at most one row.
    async fn select<R: FromRow>(&self, sql: String, params: Params) -> Result<Option<R>, Error> {
        let row = self.pool.run(sql, params).await?.row;
        row.map(from_row_opt).transpose().map_err(|error| Error::new(ErrorKind::BadCounter, error))
    }

    /// Makes the row at `value`. If the row exists, sets it to the expression `existing` instead.
    async fn insert(&self, value: i64, existing: &str) -> Result<(), Error> {
        let sql = format!(
            "INSERT INTO counters (name, last) VALUES (?, ?) ON DUPLICATE KEY UPDATE last = {existing}"
        );
        match self.pool.run(&sql, (&self.name, value)).await {
            // Only a missing table needs the permission to create one.
            Err(error) if error.kind() == ErrorKind::NoCounter => {
                self.pool.run(CREATE_TABLE, ()).await?;
                self.pool.run(sql, (&self.name, value)).await.map(drop)
            }
            result => result.map(drop),
        }
    }

    /// A reply does not distinguish a row that was already high enough from a missing row, or from
    /// an update that a trigger undid.
    async fn confirm_raise(&self, value: i64) -> Result<(), Error> {
        if self.current().await? < value {
            return Err(Error::new(ErrorKind::BadCounter, "the update did not raise the row"));
        }
        Ok(())
    }
}

impl Driver for MySql {
    async fn advance(&self, count: Count) -> Result<Range<i64>, Error> {
        let reply = self.pool.run(ADVANCE, (i64::from(count.get()), &self.name)).await?;
        // A trigger that inserts a row hides the new value, and a warning can mean that the server
        // stored a different value than it reported.
        let last = reply.last_insert_id.filter(|_| reply.changed_rows == 1 && reply.warnings == 0);
        let Some(last) = last.and_then(|last| i64::try_from(last).ok()) else {
            self.current().await?; // Reports a missing row.
            let why = "the update did not report one new, positive value; check the row, and \
                       remove any trigger from the table";
            return Err(Error::new(ErrorKind::BadCounter, why));
        };
        Range::ending_at(last, count).map_err(|error| Error::new(ErrorKind::BadCounter, error))
    }

    async fn current(&self) -> Result<i64, Error> {
        let sql = "SELECT last FROM counters WHERE name = ? LIMIT 1";
        self.select(sql.into(), (&self.name,).into()).await?.ok_or_else(|| {
            let why = format!("no row is named {:?}; `create` makes a new one", self.name);
            Error::new(ErrorKind::NoCounter, why)
        })
    }

    /// The store also calls this to verify the server, and only `Unsafe` stops its requests. So the
    /// conditions come first, where a missing row cannot hide them.
    async fn check(&self) -> Result<(), Error> {
        let mut fixes = Vec::new();
        for (condition, fix) in CONDITIONS {
            if self.select(format!("SELECT {condition}"), Params::Empty).await? != Some(true) {
                fixes.push(fix);
            }
        }
        if !fixes.is_empty() {
            return Err(Error::new(ErrorKind::Unsafe, fixes.join("; ")));
        }
        self.current().await?;
        // This needs the same permission as a request, and changes nothing.
        self.pool.run("UPDATE counters SET last = last WHERE FALSE", ()).await.map(drop)
    }

    async fn create(&self) -> Result<(), Error> {
        self.insert(0, "last").await
    }

    /// One statement, so that no client can see a new counter at zero.
    async fn create_above(&self, value: i64) -> Result<(), Error> {
        self.insert(value, "GREATEST(last, VALUES(last))").await?;
        self.confirm_raise(value).await
    }

    async fn raise_to(&self, value: i64) -> Result<(), Error> {
        let raise = "UPDATE counters SET last = GREATEST(last, ?) WHERE name = ?";
        self.pool.run(raise, (value, &self.name)).await?;
        self.confirm_raise(value).await
    }

    fn sequence(&self, name: &str) -> Result<Self, Error> {
        if name.len() > MAX_NAME_BYTES {
            let why = format!("a counter's name must have at most {MAX_NAME_BYTES} bytes");
            return Err(Error::new(ErrorKind::Config, why));
        }
        Ok(Self { pool: self.pool.clone(), name: name.to_owned() })
    }
}

/// Omits the pool, which holds the password.
impl fmt::Debug for MySql {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MySql").field("name", &self.name).finish_non_exhaustive()
    }
}
