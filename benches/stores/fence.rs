//! What Redis's `wait_for_replicas` costs when the replica is a short distance away.

use std::time::Duration;

use anyhow::Result;
use tower::Layer;
use tower_coalesce::CoalesceLayer;
use tower_coalesce::store::Redis;

use crate::common::redis::{self, Site, VOLATILE};
use crate::common::{Proxy, until};
use crate::looping::rate;
use crate::report::Row;
use crate::{duel, tenants};

/// The round trip between the primary and its replica.
const DISTANCE: Duration = Duration::from_millis(2);
const WINDOW: Duration = Duration::from_millis(200);

pub async fn run(rounds: usize) -> Result<Vec<Row>> {
    let (primary, replica) = (Site::new(), Site::new());
    let sync_at_once = ["--repl-diskless-sync-delay", "0"];
    let _servers = tokio::join!(primary.start(&sync_at_once), replica.start(VOLATILE));
    let link = Proxy::delayed(primary.port.number(), DISTANCE);
    replica.follow(link.port).await;
    let fenced = || primary.store().hybrid(true).wait_for_replicas(1);
    let probe = CoalesceLayer::new().layer(fenced());
    until("the replica answers", async || probe.fresh().await.is_ok()).await;

    let case = tenants::Case {
        store: "fenced Redis, its replica",
        url: redis::url,
        port: primary.port.number(),
        most_connections: 1,
        p99_under: Some(Duration::from_millis(50)),
    };
    // This proxy only counts the connections.
    let proxy = Proxy::to(case.port);
    let store = Redis::new(&(case.url)(proxy.port), "unused")?.hybrid(true).wait_for_replicas(1);
    let mut rows = vec![case.measure(store.into(), &proxy, DISTANCE).await?];

    for callers in [1, 1_024] {
        let handles = |store| vec![CoalesceLayer::new().layer(store); callers];
        let (with, without) = (handles(fenced()), handles(fenced().wait_for_replicas(0)));
        let duel = duel::play(
            rounds,
            async || Ok(rate(with.clone(), WINDOW).await?),
            async || Ok(rate(without.clone(), WINDOW).await?),
        );
        let case =
            format!("One fenced Redis counter, its replica {DISTANCE:?} away, callers: {callers}");
        let target = "None; the ratio is to the same counter without a fence".to_owned();
        rows.push(Row { case, target, measured: duel.await?.measured(), is_met: None });
    }
    Ok(rows)
}
