//! Failovers and failing nodes in a Cluster.

use std::time::Duration;

use tokio::time::sleep;
use tower_coalesce::store::Any;

use crate::common::checks::one;
use crate::common::redis::Cluster;
use crate::common::until;
use crate::load::Load;
use crate::{KEY, open};

/// Far more than a round trip, and less than the second after which a counter counts as plain.
const AHEAD: Duration = Duration::from_millis(500);

cases! {
    force_with_1_replica: forced_failover(1, "FORCE", CutOff::Primary);
    force_with_2_replicas: forced_failover(2, "FORCE", CutOff::Primary);
    force_with_a_replica_on_each_side: forced_failover(2, "FORCE", CutOff::PrimaryAndReplica);
    takeover_with_1_replica: forced_failover(1, "TAKEOVER", CutOff::Primary);
    takeover_with_2_replicas: forced_failover(2, "TAKEOVER", CutOff::Primary);
    takeover_with_a_replica_on_each_side: forced_failover(2, "TAKEOVER", CutOff::PrimaryAndReplica);

    paused_primary_with_1_replica: paused_primary(1);
    paused_primary_with_2_replicas: paused_primary(2);
    dead_primary_with_1_replica: dead_primary(1);
    dead_primary_with_2_replicas: dead_primary(2);
    dead_replica_of_1: dead_replica(1);
    dead_replica_of_2: dead_replica(2);
}

/// The shard that holds the counter. Its first primary's clock is ahead of all others.
pub struct Shard {
    pub cluster: Cluster,
    pub primary: usize,
    pub replicas: Vec<usize>,
}

/// The nodes that lose the cluster bus.
#[derive(PartialEq)]
pub enum CutOff {
    Primary,
    /// The replica keeps following the old primary, so the two are a majority of the shard.
    PrimaryAndReplica,
}

impl Shard {
    pub async fn start(replicas: usize) -> Self {
        let cluster = Cluster::with_replicas(replicas).await;
        let primary = cluster.primary_of(KEY).await;
        cluster.nodes[primary].site.set_clock(AHEAD).await;
        Self { replicas: cluster.partners(primary), cluster, primary }
    }

    /// The first URL starts with the first primary, and the second with a node of another shard.
    pub fn urls(&self) -> [String; 2] {
        let url = |first| Cluster::url_of((first..first + 3).map(|it| &self.cluster.nodes[it % 3]));
        [url(self.primary), url(self.primary + 1)]
    }

    /// Promotes the first replica behind the primary's back. Returns when the old primary has
    /// noticed that it is cut off, and refuses requests.
    pub async fn force_failover(&self, option: &str, cut_off: CutOff) {
        let mut group = vec![self.primary];
        group.extend((cut_off == CutOff::PrimaryAndReplica).then(|| self.replicas[1]));
        self.cluster.cut_off(&group);
        self.cluster.promote(self.replicas[0], &[option]).await;
        let other = &self.cluster.nodes[(self.primary + 1) % 3].site;
        let new = self.cluster.nodes[self.replicas[0]].address();
        until("another shard names the new primary", async || {
            let redirect = other.try_run::<()>(&["EXISTS", KEY]).await.unwrap_err();
            redirect.redirect_node().is_some_and(|(address, _)| address == new)
        })
        .await;
        let old = &self.cluster.nodes[self.primary];
        until("the old primary stops", async || {
            old.site.run::<String>(&["CLUSTER", "INFO"]).await.contains("cluster_state:fail")
        })
        .await;
        assert!(old.is_primary().await, "the old primary heard of the failover");
    }

    /// Freezes the primary until a replica serves in its place. It then wakes with a request from
    /// `idle` in its socket, and still believes that it owns the slot.
    pub async fn pause_primary(&self, load: &mut Load, idle: Any) {
        let old = &self.cluster.nodes[self.primary];
        one(&idle).await.unwrap();
        // Otherwise the news of the failover would wait in another socket, and might be read first.
        self.cluster.cut_off(&[self.primary]);
        old.process.freeze().await;
        load.assert_served().await;
        load.print_pause("the primary freezes");

        let sent = old.proxy.request_bytes();
        load.add_client(idle);
        until("the request is sent", async || old.proxy.request_bytes() > sent).await;
        old.process.wake();
    }
}

async fn forced_failover(replicas: usize, option: &str, cut_off: CutOff) {
    let shard = Shard::start(replicas).await;
    let load = Load::start(&shard.urls()).await;
    shard.force_failover(option, cut_off).await;
    load.assert_served().await;
    load.print_pause("failover");

    shard.cluster.reconnect();
    shard.cluster.until_healthy().await;
    load.assert_served().await;
}

async fn paused_primary(replicas: usize) {
    let shard = Shard::start(replicas).await;
    let mut load = Load::start(&shard.urls()).await;
    shard.pause_primary(&mut load, open(&shard.cluster.url())).await;
    load.assert_served().await;
    shard.cluster.reconnect();
    shard.cluster.until_healthy().await;
    load.assert_served().await;
}

/// With one replica, the new primary has none, and must serve without an operator's help.
async fn dead_primary(replicas: usize) {
    let mut shard = Shard::start(replicas).await;
    let load = Load::start(&shard.urls()).await;
    shard.cluster.nodes[shard.primary].process.crash().await;
    load.assert_served().await;
    load.print_pause("the primary dies");
}

/// Values continue without the replica. Once it is back, the fence covers it again.
async fn dead_replica(replicas: usize) {
    let mut shard = Shard::start(replicas).await;
    let load = Load::start(&shard.urls()).await;
    shard.cluster.nodes[shard.replicas[0]].process.crash().await;
    load.assert_served().await;
    load.print_pause("the replica dies");

    shard.cluster.nodes[shard.replicas[0]].process.restart().await;
    shard.cluster.until_healthy().await;
    // A store reads the list of replicas about once a second.
    sleep(Duration::from_secs(2)).await;
    let cut_off = if replicas == 1 { CutOff::Primary } else { CutOff::PrimaryAndReplica };
    shard.force_failover("TAKEOVER", cut_off).await;
    load.assert_served().await;
}
