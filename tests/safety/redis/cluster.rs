//! Sentinel, and each shard of a Cluster.

use std::time::Duration;

use futures::future::join_all;
use tower_coalesce::store::Any;

use crate::client::{Client, HOUR, HYBRID, NAME, an_hour_ahead};
use crate::common::redis::{Cluster, Sentinels};
use crate::table::table;

/// The slots of these keys are in the shards 0, 1 and 2.
const KEYS: [&str; 3] = ["b", "c", "a"];

#[test]
#[ignore = "needs Debian's redis-server"]
fn discovered_primaries_are_verified() {
    table![
        every_shard_has_its_own_verdict(),
        every_shard_serves_only_hybrid_counters(),
        sentinel_serves_only_hybrid_counters(),
    ]
    .run();
}

/// Returns a client for each shard. They share one store.
fn clients(url: &str) -> [Client; 3] {
    let store = Any::new(url, NAME).unwrap();
    KEYS.map(|key| Client::of(store.sequence(key).unwrap()))
}

async fn every_shard_has_its_own_verdict() {
    let cluster = Cluster::start().await;
    let url = format!("{}?wait_for_replicas=0", cluster.url());
    let running = clients(&url);
    join_all(running.iter().map(Client::is_served)).await;

    let mut primaries = Vec::new();
    for key in KEYS {
        primaries.push(&cluster.nodes[cluster.primary_of(key).await].site);
    }
    // A jump of the clock would make the other nodes seem to have timed out.
    for node in &cluster.nodes {
        node.site.run::<()>(&["CONFIG", "SET", "cluster-node-timeout", "36000000"]).await;
    }
    for (wrong, primary) in primaries.iter().enumerate() {
        primary.set_clock(HOUR).await;
        for (shard, client) in clients(&url).iter().enumerate() {
            if shard == wrong {
                client.is_refused(&["clock"]).await;
            } else {
                client.is_served().await;
            }
        }
        primary.set_clock(Duration::ZERO).await;
    }

    primaries[2].set_clock(HOUR).await;
    let [first, second, third] = &running;
    tokio::join!(first.stays_served(), second.stays_served(), third.becomes_refused(&["clock"]));
}

async fn every_shard_serves_only_hybrid_counters() {
    let cluster = Cluster::start().await;
    let assumed = clients(&format!("{}?assume_safe=true", cluster.url()));
    for ((key, client), assumed) in KEYS.iter().zip(clients(&cluster.url())).zip(assumed) {
        assert!(client.is_served().await > HYBRID);
        let primary = &cluster.nodes[cluster.primary_of(key).await].site;
        primary.run::<()>(&["SET", key, &an_hour_ahead().to_string()]).await;
        client.becomes_refused(&["ahead"]).await;

        primary.run::<()>(&["SET", key, "41"]).await;
        client.is_refused(&["hybrid"]).await;
        assumed.is_refused(&["hybrid"]).await;
        primary.run::<()>(&["FLUSHALL"]).await;
        client.recovers().await;
    }
}

async fn sentinel_serves_only_hybrid_counters() {
    let setup = Sentinels::start().await;
    let client = Client::new(&setup.url());
    assert!(client.is_served().await > HYBRID);
    setup.fail_over().await;
    client.peer(&setup.url()).is_served().await;
    client.is_served().await;

    let primary = &setup.servers[setup.primary().await].site;
    primary.run::<()>(&["SET", "plain", "41"]).await;
    for query in ["", "&assume_safe=true"] {
        let store = Any::new(&format!("{}{query}", setup.url()), "plain").unwrap();
        Client::of(store).is_refused(&["hybrid"]).await;
    }
}
