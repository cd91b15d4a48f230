//! What callers of failing or blocked rows cost the other tenants of a PostgreSQL store.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::join_all;
use tokio::task::JoinSet;
use tower::Layer;
use tower_coalesce::{Coalesce, CoalesceLayer};

use crate::common::postgres::Server;
use crate::duel;
use crate::looping::rate;
use crate::report::Row;

const HEALTHY: usize = 1_000;
const FAILING: usize = 100;
const WINDOW: Duration = Duration::from_millis(240);

pub async fn run(rounds: usize) -> Result<Vec<Row>> {
    let server = Server::new().await;
    let setup = format!(
        "INSERT INTO counters SELECT 'healthy' || n, 0 FROM generate_series(1, {HEALTHY}) n;
         INSERT INTO counters SELECT 'failing' || n, 0 FROM generate_series(1, {FAILING}) n;
         INSERT INTO counters VALUES ('blocked1', 0);
         ALTER TABLE counters ADD CHECK (last = 0 OR name NOT LIKE 'failing%');
         CREATE FUNCTION block() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END';
         CREATE TRIGGER block BEFORE UPDATE ON counters
             FOR EACH ROW WHEN (OLD.name = 'blocked1') EXECUTE FUNCTION block()"
    );
    server.sql(&setup).await;
    // An open transaction would keep dead rows in the table, and slow down each later round.
    let _lock = server.hold("COMMIT; SELECT pg_advisory_lock(1)").await;

    let store = server.store().retry_for(Duration::ZERO);
    let open = |prefix: &str, count: usize| -> Result<Vec<Coalesce>> {
        let open = |n| Ok(CoalesceLayer::new().layer(store.sequence(&format!("{prefix}{n}"))?));
        (1..=count).map(open).collect()
    };
    let healthy = open("healthy", HEALTHY)?;
    let mut rows = Vec::new();
    for (bad, problem) in [
        (open("failing", FAILING)?, format!("{FAILING} rows that violate a constraint")),
        (open("blocked", 1)?, "a row whose trigger waits for a lock".into()),
    ] {
        let first_calls = join_all(bad.iter().map(Coalesce::fresh)).await;
        ensure!(first_calls.iter().all(Result::is_err), "{problem}: a call was served");
        let undisturbed = async || Ok(rate(healthy.clone(), WINDOW).await?);
        let disturbed = async || {
            let _callers: JoinSet<_> = bad.iter().cloned().map(call_forever).collect();
            undisturbed().await
        };
        let duel = duel::play(rounds, disturbed, &undisturbed).await?;
        let case = format!("{HEALTHY} PostgreSQL tenants beside {problem}");
        rows.push(duel.row(case, 0.8, "the same tenants alone"));
    }
    Ok(rows)
}

async fn call_forever(clock: Coalesce) {
    loop {
        _ = clock.fresh().await;
    }
}
