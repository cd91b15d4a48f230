//! What a hybrid counter costs beside a plain one.

use std::time::Duration;

use anyhow::Result;
use tower::Layer;
use tower_coalesce::CoalesceLayer;
use tower_coalesce::store::Any;

use crate::duel;
use crate::looping::rate;
use crate::report::Row;

const WINDOW: Duration = Duration::from_millis(240);

pub async fn run(store: &str, url: &str, callers: usize, rounds: usize) -> Result<Row> {
    // Once the counter is hybrid, its clients need no settings.
    let hybrid = Any::new(url, "hybrid")?;
    let converting = hybrid.clone().hybrid(true)?;
    converting.create().await?;
    CoalesceLayer::new().layer(converting).fresh().await?;
    // A Redis that keeps no log is unsafe for a plain counter.
    let plain = Any::new(url, "plain")?.hybrid(false)?.assume_safe(true);
    plain.create().await?;

    let [hybrid, plain] = [hybrid, plain].map(|it| vec![CoalesceLayer::new().layer(it); callers]);
    let duel = duel::play(
        rounds,
        async || Ok(rate(hybrid.clone(), WINDOW).await?),
        async || Ok(rate(plain.clone(), WINDOW).await?),
    );
    let case = format!("A hybrid counter on {store}, callers: {callers}");
    Ok(duel.await?.row(case, 0.85, "a plain counter"))
}
