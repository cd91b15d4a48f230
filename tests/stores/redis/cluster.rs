//! A Cluster of three shards, each with one replica.

use tower_coalesce::store::Any;

use super::history::History;
use crate::common::PATIENCE;
use crate::common::redis::Cluster;
use crate::common::suite::{Abilities, behaves};

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn passes_the_shared_suite() {
    let cluster = Cluster::start().await;
    let url = cluster.url();
    let open = || Any::new(&url, "commits").unwrap().timeout(PATIENCE).hybrid(true).unwrap();
    open().check().await.unwrap();
    behaves([open(), open()], Abilities::HYBRID).await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn migration_and_failovers_repeat_nothing() {
    let mut cluster = Cluster::start().await;
    let mut history = History::start(cluster.store()).await;
    history.add_client(cluster.store().wait_for_replicas(1));
    cluster.migrate_with("clock", async || history.assert_served().await).await;
    cluster.until_healthy().await;
    cluster.fail_over("clock").await;
    history.assert_served().await;
    cluster.until_healthy().await;
    drop(history);

    let mut history = History::start(cluster.store()).await;
    let primary = cluster.primary_of("clock").await;
    cluster.nodes[primary].process.crash().await;
    history.add_client(cluster.store());
    history.assert_served().await;
}
