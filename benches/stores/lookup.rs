//! What `Sequences` adds to a call on an open key, where the upstream itself costs nothing.

use std::future::ready;
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use tower::{BoxError, Layer, service_fn};
use tower_coalesce::{CoalesceLayer, Count, Error, Range, Sequences, Timestamp};

use crate::duel;
use crate::looping::{Caller, rate};
use crate::report::Row;

const KEYS: usize = 64;
const WINDOW: Duration = Duration::from_millis(160);

#[derive(Clone)]
struct ByKey(Sequences, String);

impl Caller for ByKey {
    fn call(&self) -> impl Future<Output = Result<Timestamp, Error>> + Send {
        self.0.fresh(&self.1)
    }
}

pub async fn run(callers: usize, rounds: usize) -> Result<Row> {
    let map = Sequences::new(|_: String| {
        let mut last = 0;
        ready(Ok::<_, BoxError>(CoalesceLayer::new().layer(service_fn(move |count: Count| {
            last += u64::from(count.get());
            ready(Range::ending_at(Timestamp::new(last), count))
        }))))
    });
    let by_key: Vec<_> =
        (0..callers).map(|n| ByKey(map.clone(), format!("tenant-{}", n % KEYS))).collect();
    let handles = try_join_all(by_key.iter().map(|ByKey(map, key)| map.get(key))).await?;
    let duel = duel::play(
        rounds,
        async || Ok(rate(by_key.clone(), WINDOW).await?),
        async || Ok(rate(handles.clone(), WINDOW).await?),
    );
    let case =
        format!("`Sequences::fresh`, {callers} callers on two threads over {KEYS} open keys");
    Ok(duel.await?.row(case, 0.8, "the bare handles"))
}
