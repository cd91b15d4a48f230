use sqlx::{PgPool, PgTransaction};
use tower::BoxError;
use tower_coalesce::Coalesce;

/// The log uses the advisory locks `(LOG, _)` and `(LOG + 1, _)`. Nothing else may use them.
const LOG: i32 = 1001;

/// Publishes the two halves of `$2` as lock keys, once in each transaction.
const PIN: &str = "
    SELECT pg_advisory_xact_lock_shared($1, ($2 >> 32)::int),
           pg_advisory_xact_lock_shared($1 + 1, $2::bit(32)::int),
           set_config('log.pinned_' || $1, 'yes', true)
    WHERE current_setting('log.pinned_' || $1, true) IS DISTINCT FROM 'yes'";

/// Lowers `$2` to a number that is not above any running writer's pin.
const HORIZON: &str = "
    SELECT least($2, (min(objid::int) FILTER (WHERE classid::int = $1))::bigint << 32
                   | min(objid::bigint) FILTER (WHERE classid::int = $1 + 1))
    FROM pg_locks JOIN pg_database ON pg_database.oid = database
    WHERE locktype = 'advisory' AND objsubid = 2 AND datname = current_database()";

/// Adds an event to the caller's transaction, and returns the event's value.
async fn append(
    transaction: &mut PgTransaction<'_>,
    clock: &Coalesce<i64>,
    body: &str,
) -> Result<i64, BoxError> {
    let pin = match clock.latest() {
        Some(latest) => latest,
        None => clock.fresh().await?,
    };
    // First the pin, and then the value, which is therefore above the pin.
    sqlx::query(PIN).bind(LOG).bind(pin).execute(&mut **transaction).await?;
    let ts = clock.fresh().await?;
    let insert = sqlx::query("INSERT INTO events (ts, body) VALUES ($1, $2)");
    insert.bind(ts).bind(body).execute(&mut **transaction).await?;
    Ok(ts)
}

/// Returns up to `limit` events after `cursor`. The value of the last one is the next cursor.
async fn read(
    db: &PgPool,
    clock: &Coalesce<i64>,
    cursor: i64,
    limit: i64,
) -> Result<Vec<(i64, String)>, BoxError> {
    // Three separate steps, in this order: the value, the locks, the rows.
    let fresh = clock.fresh().await?;
    let horizon: i64 = sqlx::query_scalar(HORIZON).bind(LOG).bind(fresh).fetch_one(db).await?;
    let page = "SELECT ts, body FROM events WHERE ts > $1 AND ts <= $2 ORDER BY ts LIMIT $3";
    Ok(sqlx::query_as(page).bind(cursor).bind(horizon).bind(limit).fetch_all(db).await?)
}
