//! The operations on the rows of `counters`.

use std::sync::Arc;

use rusqlite::{Connection, Statement};

use crate::store::error::ErrorKind;
use crate::store::failure::{Failure, Fault};
use crate::store::hybrid::{self, Kind, MILLISECOND};
use crate::store::server::Change;
use crate::{Count, Range};

const CREATE: &str = "CREATE TABLE IF NOT EXISTS counters \
    (name text PRIMARY KEY, last bigint NOT NULL) WITHOUT ROWID";
const INSERT: &str = "INSERT INTO counters (name, last) SELECT ?1, ?2 \
    WHERE NOT EXISTS (SELECT 1 FROM counters WHERE name = ?1)";
const SELECT: &str = "SELECT last FROM counters WHERE name = ?1";
const UPDATE: &str = "UPDATE counters SET last = ?2 WHERE name = ?1";

/// A hybrid request may always take this many values. The clock passes them in half a microsecond,
/// which is less than the request's statements take.
const MIN_HYBRID_LIMIT: Count = Count::new(128).unwrap();

pub(super) struct Request {
    pub(super) name: Arc<str>,
    pub(super) operation: Operation,
    /// `None` lets the stored value decide.
    pub(super) hybrid: Option<bool>,
    pub(super) assume_safe: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Advance(Count),
    Read,
    /// Advances the counter and undoes that, which fails where a request would.
    Check,
    Change(Change),
}

impl Request {
    /// Returns the value at which this request makes a missing counter, if it may make one.
    pub(super) fn creates_at(&self) -> Option<i64> {
        match self.operation {
            Operation::Change(Change::Create) => Some(0),
            Operation::Change(Change::CreateAbove(value)) => Some(value),
            _ => None,
        }
    }
}

/// The values that `Advance` took. For other operations, the counter's value alone.
pub(super) type Outcome = Result<Range<i64>, Failure>;

pub(super) fn name(name: &str) -> Result<Arc<str>, Failure> {
    if name.contains('\0') {
        let what = format!("bad counter name {name:?}: text cannot hold a NUL character");
        return Err(Failure::config(what));
    }
    Ok(name.into())
}

/// Returns whether the table exists and can be read. Fails only if the file is locked.
pub(super) fn is_readable(connection: &Connection) -> Result<bool, Failure> {
    match connection.prepare(SELECT).and_then(|mut it| it.exists([""])).map_err(Failure::from) {
        Err(failure) if failure.fault == Fault::Locked => Err(failure),
        result => Ok(result.is_ok()),
    }
}

/// Runs the requests in the connection's open transaction, and returns an outcome for each.
///
/// A row that is missing or unusable fails only its own request. Any other failure fails them all.
/// `refusal` says why the file is unsafe. The operations that repair a counter ignore it.
pub(super) fn apply(
    connection: &Connection,
    requests: &[&Request],
    refusal: Option<Failure>,
) -> Result<Vec<Outcome>, Failure> {
    if requests.iter().any(|request| request.creates_at().is_some()) {
        connection.execute_batch(CREATE)?;
    }
    let mut table = Table {
        connection,
        refusal,
        select: connection.prepare(SELECT)?,
        update: connection.prepare(UPDATE)?,
        savepoint: connection.prepare("SAVEPOINT request")?,
        release: connection.prepare("RELEASE request")?,
    };
    requests.iter().map(|request| table.isolate(request)).collect()
}

struct Table<'a> {
    connection: &'a Connection,
    refusal: Option<Failure>,
    select: Statement<'a>,
    update: Statement<'a>,
    savepoint: Statement<'a>,
    release: Statement<'a>,
}

impl Table<'_> {
    /// Runs a request, and undoes it if it fails. An error of this function ends the transaction.
    fn isolate(&mut self, request: &Request) -> Result<Outcome, Failure> {
        self.savepoint.execute([])?;
        let outcome = match self.run(request) {
            // A trigger can roll back the whole transaction, which returns to autocommit mode.
            Err(failure)
                if !matches!(failure.fault, Fault::Counter(_))
                    || self.connection.is_autocommit() =>
            {
                return Err(failure);
            }
            outcome => outcome,
        };
        if outcome.is_err() || request.operation == Operation::Check {
            // The commit still writes the pages that were touched, so it fails on a full disk.
            self.connection.execute_batch("ROLLBACK TO request")?;
        }
        self.release.execute([])?;
        Ok(outcome)
    }

    fn run(&mut self, request: &Request) -> Outcome {
        let name = &*request.name;
        if let Some(value) = request.creates_at() {
            self.connection.execute(INSERT, (name, value))?;
        }
        let last = self.read(name)?;
        match request.operation {
            Operation::Advance(count) => return self.advance(request, last, count),
            Operation::Check => _ = self.advance(request, last, Count::ONE)?,
            Operation::Change(change) => {
                if let Some(value) = change.value().filter(|&value| value > last) {
                    return self.write(name, value, Count::ONE);
                }
            }
            Operation::Read => {}
        }
        range(name, last, Count::ONE)
    }

    fn advance(&mut self, request: &Request, last: i64, count: Count) -> Outcome {
        if let Some(refusal) = self.refusal.as_ref().filter(|_| !request.assume_safe) {
            return Err(refusal.clone());
        }
        let (last, count) = match Kind::of(last, request.hybrid) {
            Kind::Plain => (last, count),
            Kind::Hybrid => follow_clock(last, count),
        };
        let (name, last) = (&*request.name, last.checked_add(count.get().into()));
        self.write(name, last.ok_or_else(|| bad_counter(name, "would overflow"))?, count)
    }

    /// Stores `last`, and reads it back, because a trigger can skip the update or overwrite it.
    fn write(&mut self, name: &str, last: i64, count: Count) -> Outcome {
        if self.update.execute((name, last))? != 1 || self.read(name)? != last {
            return Err(bad_counter(name, "was not updated; check the table's triggers"));
        }
        range(name, last, count)
    }

    fn read(&mut self, name: &str) -> Result<i64, Failure> {
        let mut rows = self.select.query([name])?;
        let Some(row) = rows.next()? else {
            let what = format!(
                "no counter is named {name:?}; if it ever existed, use `create_above` with a value \
                 above every value in use; `create` makes it at zero"
            );
            return Err(Failure::counter(ErrorKind::NoCounter, what));
        };
        match (row.get(0), rows.next()?) {
            (Ok(last), None) => Ok(last),
            _ => Err(bad_counter(name, "is not one row with an integer")),
        }
    }
}

/// Raises a hybrid counter to the clock, and cuts `count` so that the counter stays near the clock.
fn follow_clock(last: i64, count: Count) -> (i64, Count) {
    let floor = hybrid::local_floor();
    let last = last.max(floor);
    if !hybrid::protects(last - floor) {
        return (last, count);
    }
    let limit = u32::try_from(MILLISECOND / 2 - (last - floor)).ok().and_then(Count::new);
    (last, count.min(limit.map_or(MIN_HYBRID_LIMIT, |limit| limit.max(MIN_HYBRID_LIMIT))))
}

fn range(name: &str, last: i64, count: Count) -> Outcome {
    Range::ending_at(last, count).map_err(|_| bad_counter(name, "is out of range"))
}

fn bad_counter(name: &str, what: &str) -> Failure {
    Failure::counter(ErrorKind::BadCounter, format!("the counter {name:?} {what}"))
}
