//! `check` agrees with requests, and the fence does not depend on what `check` once saw.

use std::time::Duration;

use tower_coalesce::store::ErrorKind;

use crate::cluster::Shard;
use crate::common::checks::{assert_fails, one};
use crate::common::redis::{Site, VOLATILE};
use crate::common::{Process, until};
use crate::load::Load;
use crate::{once, open, sentinel, with};

/// The primary still counts a frozen replica as online, and `WAIT` covers only the writes of its own
/// connection. So `check` must write, on a new connection as on an old one.
async fn assert_check_fails_while_frozen(url: &str, primary: &Site, replica: &Process) {
    let connected = open(url);
    one(&connected).await.unwrap();
    connected.check().await.unwrap();

    // A wait that follows no write succeeds only if the replica has acknowledged everything.
    primary.run::<()>(&["CONFIG", "SET", "repl-ping-replica-period", "3600"]).await;
    until("the replica has caught up", async || {
        let info: redis::InfoDict = primary.run(&["INFO", "replication"]).await;
        let [replica, offset] =
            ["slave0", "master_repl_offset"].map(|it| info.get::<String>(it).unwrap());
        replica.contains(&format!("offset={offset},"))
    })
    .await;
    replica.freeze().await;
    for store in [once(url), connected.clone().retry_for(Duration::ZERO)] {
        assert_fails(store.check().await, ErrorKind::Unavailable, "replica");
        assert_fails(one(&store).await, ErrorKind::Unavailable, "replica");
    }
    replica.wake();
    connected.check().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn fails_while_the_replica_of_a_sentinel_primary_is_frozen() {
    let setup = sentinel::start(1, Duration::ZERO).await;
    assert_check_fails_while_frozen(
        &setup.url(),
        &setup.servers[0].site,
        &setup.servers[1].process,
    )
    .await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn fails_while_the_replica_of_a_single_primary_is_frozen() {
    let (primary, replica) = (Site::new(), Site::new());
    let _primary = primary.start(&["--repl-diskless-sync-delay", "0"]).await;
    let process = replica.start(VOLATILE).await;
    replica.follow(primary.port.number()).await;
    let url = with(&primary.url(), "wait_for_replicas=1");
    assert_check_fails_while_frozen(&url, &primary, &process).await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn fails_while_the_replica_of_a_cluster_primary_is_frozen() {
    let Shard { cluster, primary, replicas } = Shard::start(1).await;
    // The cluster must not declare the replica failed, which would end the fault.
    for node in &cluster.nodes {
        node.site.run::<()>(&["CONFIG", "SET", "cluster-node-timeout", "600000"]).await;
    }
    let (primary, replica) = (&cluster.nodes[primary], &cluster.nodes[replicas[0]]);
    assert_check_fails_while_frozen(&cluster.url(), &primary.site, &replica.process).await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn clients_that_start_while_one_of_three_replicas_is_down_fence_it_later() {
    let mut setup = sentinel::start(3, sentinel::AHEAD).await;
    setup.servers[1].process.crash().await;
    setup.until_replicas_are_down(1).await;
    open(&setup.url()).check().await.unwrap();
    let load = Load::start(&sentinel::urls(&setup)).await;

    setup.servers[1].process.restart().await;
    setup.until_replicas_are_down(0).await;
    sentinel::until_replicas_keep_up(&load, &setup).await;
    sentinel::fail_over_under(&load, &setup).await;
}
