//! What shared commits gain on SQLite, when each sequence has only one caller.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use tower::Layer;
use tower_coalesce::CoalesceLayer;
use tower_coalesce::store::Sqlite;

use crate::duel;
use crate::looping::rate;
use crate::report::Row;

const SEQUENCES: usize = 2_000;
const WINDOW: Duration = Duration::from_millis(400);

pub async fn run(rounds: usize) -> Result<Row> {
    let directory = tempfile::tempdir()?;
    let store = Sqlite::new(directory.path().join("counters.db"), "unused")?;
    let layer = CoalesceLayer::new();
    let callers = try_join_all((0..SEQUENCES).map(async |number| {
        let sequence = store.sequence(&format!("tenant-{number}"))?;
        sequence.create().await?;
        anyhow::Ok(layer.layer(sequence))
    }))
    .await?;
    let duel = duel::play(
        rounds,
        async || Ok(rate(callers.clone(), WINDOW).await?),
        // A lone caller has a commit for each call, and commits cannot overlap.
        async || Ok(rate([callers[0].clone()], WINDOW).await?),
    );
    let case = format!("{SEQUENCES} sequences on SQLite, one caller each");
    Ok(duel.await?.row(case, 20.0, "one commit each"))
}
