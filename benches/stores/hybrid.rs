//! What a hybrid counter costs beside a plain one.

use std::time::Duration;

use anyhow::Result;
use tower::Layer;
use tower_coalesce::CoalesceLayer;
use tower_coalesce::store::Any;

use crate::duel;
use crate::looping::rate;
use crate::report::Row;

const CALLERS: usize = 1_024;
const WINDOW: Duration = Duration::from_millis(400);

pub async fn run(name: &str, url: &str, rounds: usize) -> Result<Row> {
    let callers = async |counter, is_hybrid| {
        let store = Any::new(url, counter)?.hybrid(is_hybrid)?;
        store.create().await?;
        anyhow::Ok(vec![CoalesceLayer::new().close_on_regression(true).layer(store); CALLERS])
    };
    let (hybrid, plain) = (callers("hybrid", true).await?, callers("plain", false).await?);
    let duel = duel::play(
        rounds,
        async || Ok(rate(hybrid.clone(), WINDOW).await?),
        async || Ok(rate(plain.clone(), WINDOW).await?),
    );
    Ok(duel.await?.row(format!("Hybrid on {name}, {CALLERS} callers"), 0.8, "plain"))
}
