use tokio_postgres::{Client, Row};
use tower::BoxError;
use tower_coalesce::Coalesce;

/// Any number that no other part of your application uses as an advisory lock.
const LOG_LOCK: i64 = 1001;

async fn append(db: &mut Client, clock: &Coalesce<i64>, body: &str) -> Result<(), BoxError> {
    let transaction = db.transaction().await?;
    // Lock before taking the value. Writers do not block each other.
    transaction.execute("SELECT pg_advisory_xact_lock_shared($1)", &[&LOG_LOCK]).await?;
    let ts = clock.fresh().await?;
    transaction.execute("INSERT INTO events (ts, body) VALUES ($1, $2)", &[&ts, &body]).await?;
    Ok(transaction.commit().await?)
}

/// Returns the events after `cursor`, and the cursor for the next call.
async fn read(
    db: &Client,
    clock: &Coalesce<i64>,
    cursor: i64,
) -> Result<(Vec<Row>, i64), BoxError> {
    let limit = clock.fresh().await?;
    // Every writer with a lower value has already taken the lock. Wait until they have finished.
    db.execute("SELECT pg_advisory_xact_lock($1)", &[&LOG_LOCK]).await?;
    let query = "SELECT ts, body FROM events WHERE ts > $1 AND ts <= $2 ORDER BY ts";
    Ok((db.query(query, &[&cursor, &limit]).await?, limit))
}
