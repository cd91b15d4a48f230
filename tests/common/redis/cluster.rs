use std::net::Ipv4Addr;

use futures::future::join_all;
use tower_coalesce::store::Redis;

use super::super::checks::PASSWORD;
use super::super::{DeadPort, Proxy, until};
use super::server::{Server, list};

const SLOTS: [[&str; 2]; 3] = [["0", "5460"], ["5461", "10922"], ["10923", "16383"]];

/// Three shards with their replicas. They fail over about three seconds after a primary stops.
pub struct Cluster {
    /// Nodes 0 to 2 start as primaries. A node's shard is its index modulo 3.
    pub nodes: Vec<Server>,
    ids: Vec<String>,
    buses: Vec<Bus>,
}

/// A node's end of the cluster bus. The node announces the proxy's port.
struct Bus {
    port: DeadPort,
    proxy: Proxy,
    /// The loopback address from which the node connects, so that a proxy can tell who calls.
    source: Ipv4Addr,
}

impl Bus {
    fn new(node: usize) -> Self {
        let (port, source) = (DeadPort::new(), Ipv4Addr::new(127, 0, 0, 10 + node as u8));
        Self { proxy: Proxy::to(port.number()), port, source }
    }
}

impl Cluster {
    /// Starts a healthy Cluster with one replica in each shard.
    pub async fn start() -> Self {
        Self::with_replicas(1).await
    }

    pub async fn with_replicas(replicas: usize) -> Self {
        let buses: Vec<_> = (0..3 * (1 + replicas)).map(Bus::new).collect();
        let nodes = join_all(buses.iter().map(start_node)).await;
        let ids: Vec<String> =
            join_all(nodes.iter().map(|it| it.site.run(&["CLUSTER", "MYID"]))).await;
        // The replicas get the lowest epochs. One that already had the highest would not raise it in a
        // takeover, and the other nodes would ignore its claim if its primary had that epoch too.
        for (index, node) in nodes.iter().rev().enumerate() {
            node.site.run::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]).await;
        }
        for (node, [first, last]) in nodes.iter().zip(SLOTS) {
            node.site.run::<()>(&["CLUSTER", "ADDSLOTSRANGE", first, last]).await;
        }
        // To introduce every pair is faster than to wait for gossip.
        for (index, (node, bus)) in nodes.iter().zip(&buses).enumerate() {
            let [port, bus] = [node.proxy.port, bus.proxy.port].map(|it| it.to_string());
            for other in &nodes[..index] {
                other.site.run::<()>(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus]).await;
            }
        }
        for (replica, primary) in nodes[3..].iter().zip(ids[..3].iter().cycle()) {
            let follow = ["CLUSTER", "REPLICATE", primary];
            until("the primary is known", async || {
                replica.site.poll::<()>(&follow).await.is_some()
            })
            .await;
        }
        let cluster = Self { nodes, ids, buses };
        cluster.until_healthy().await;
        cluster
    }

    /// Returns a URL that lists the first three nodes.
    pub fn url(&self) -> String {
        Self::url_of(&self.nodes[..3])
    }

    pub fn url_of<'a>(nodes: impl IntoIterator<Item = &'a Server>) -> String {
        format!("redis+cluster://:{PASSWORD}@{}", list(nodes))
    }

    /// Returns a hybrid counter with no fence.
    pub fn store(&self) -> Redis {
        Redis::new(&self.url(), "clock").unwrap().hybrid(true)
    }

    /// Returns the index of the other node in the same shard, if each shard has one replica.
    pub fn partner(index: usize) -> usize {
        (index + 3) % 6
    }

    /// Returns the indices of the other nodes in the same shard.
    pub fn partners(&self, index: usize) -> Vec<usize> {
        (index % 3..self.nodes.len()).step_by(3).filter(|&other| other != index).collect()
    }

    /// Cuts the cluster bus between the nodes in `group` and all others, until `reconnect`. Clients
    /// and replication are not affected.
    pub fn cut_off(&self, group: &[usize]) {
        for (to, bus) in self.buses.iter().enumerate() {
            for (from, caller) in self.buses.iter().enumerate() {
                if group.contains(&from) != group.contains(&to) {
                    bus.proxy.pause_from(caller.source.into());
                }
            }
        }
    }

    pub fn reconnect(&self) {
        self.buses.iter().for_each(|bus| bus.proxy.resume());
    }

    /// Returns the index in `nodes` of the primary that owns `key`, by its own account.
    pub async fn primary_of(&self, key: &str) -> usize {
        let mut owners = Vec::new();
        until("one node owns the key", async || {
            // Every other node answers with a redirect.
            let exists = ["EXISTS", key];
            let replies = join_all(self.nodes.iter().map(|it| it.site.poll::<()>(&exists))).await;
            owners = (0..replies.len()).filter(|&index| replies[index].is_some()).collect();
            owners.len() == 1
        })
        .await;
        owners[0]
    }

    /// Runs `CLUSTER FAILOVER` on the replica of `key`'s primary, and waits until it is promoted.
    pub async fn fail_over(&self, key: &str) {
        self.promote(self.partners(self.primary_of(key).await)[0], &[]).await;
    }

    /// Runs `CLUSTER FAILOVER` with these options on a replica, and waits until it is promoted.
    pub async fn promote(&self, replica: usize, options: &[&str]) {
        let (replica, command) =
            (&self.nodes[replica], [&["CLUSTER", "FAILOVER"], options].concat());
        let mut polls = 0;
        until("the replica is promoted", async || {
            // A manual failover gives up after five seconds.
            if polls % 600 == 0 {
                replica.site.poll::<()>(&command).await;
            }
            polls += 1;
            replica.is_primary().await
        })
        .await;
    }

    /// Moves `key`'s slot to the next shard. The cluster must be healthy.
    pub async fn migrate(&self, key: &str) {
        self.migrate_with(key, async || {}).await;
    }

    /// Like `migrate`, but runs `pause` after each step. In the second pause, the old primary
    /// answers with `ASK`.
    pub async fn migrate_with(&self, key: &str, pause: impl AsyncFn()) {
        let from = self.primary_of(key).await;
        let to = self.primary_of_shard((from + 1) % 3).await.expect("the shard has no primary");
        let (source, target) = (&self.nodes[from].site, &self.nodes[to].site);
        let slot = &source.run::<u16>(&["CLUSTER", "KEYSLOT", key]).await.to_string();
        target.run::<()>(&["CLUSTER", "SETSLOT", slot, "IMPORTING", &self.ids[from]]).await;
        source.run::<()>(&["CLUSTER", "SETSLOT", slot, "MIGRATING", &self.ids[to]]).await;
        pause().await;

        let port = &target.port.number().to_string();
        let keys: Vec<String> = source.run(&["CLUSTER", "GETKEYSINSLOT", slot, "100000"]).await;
        for key in &keys {
            let migrate = ["MIGRATE", "127.0.0.1", port, key, "0", "30000", "AUTH", PASSWORD];
            source.run::<()>(&migrate).await;
        }
        pause().await;

        for node in [target, source] {
            node.run::<()>(&["CLUSTER", "SETSLOT", slot, "NODE", &self.ids[to]]).await;
        }
        pause().await;
    }

    /// Waits until each shard has a primary and its replicas in sync, and all nodes agree on the slots.
    pub async fn until_healthy(&self) {
        until("the Cluster is healthy", async || self.is_healthy().await).await;
    }

    pub async fn is_healthy(&self) -> bool {
        let replicas = self.nodes.len() / 3 - 1;
        for shard in 0..3 {
            let Some(index) = self.primary_of_shard(shard).await else { return false };
            let primary = &self.nodes[index];
            let mut is_whole = primary.leads(replicas).await;
            for replica in self.partners(index) {
                is_whole = is_whole && self.nodes[replica].follows(primary).await;
            }
            if !is_whole {
                return false;
            }
        }
        let views = join_all(self.nodes.iter().map(|node| view(node, replicas))).await;
        views[0].is_some() && views.iter().all(|view| *view == views[0])
    }

    async fn primary_of_shard(&self, shard: usize) -> Option<usize> {
        for index in (shard..self.nodes.len()).step_by(3) {
            if self.nodes[index].is_primary().await {
                return Some(index);
            }
        }
        None
    }
}

async fn start_node(bus: &Bus) -> Server {
    let (bus_port, announced, source) = (bus.port.number(), bus.proxy.port, bus.source);
    // Without the last two settings, a replica could change its shard, or refuse to be promoted.
    Server::data(|port| {
        format!(
            "cluster-enabled yes\ncluster-port {bus_port}\ncluster-node-timeout 2000\n\
             cluster-announce-ip 127.0.0.1\ncluster-announce-port {port}\n\
             cluster-announce-bus-port {announced}\nbind-source-addr {source}\n\
             cluster-allow-replica-migration no\ncluster-replica-validity-factor 0\n"
        )
    })
    .await
}

/// Returns the slots and the primary of each range in a node's `CLUSTER SLOTS`, if the node is up and
/// every range has its replicas. Each node lists the replicas in its own order.
async fn view(node: &Server, replicas: usize) -> Option<Vec<Vec<redis::Value>>> {
    let info: String = node.site.poll(&["CLUSTER", "INFO"]).await?;
    let mut ranges: Vec<Vec<redis::Value>> = node.site.poll(&["CLUSTER", "SLOTS"]).await?;
    let is_whole = ranges.iter().all(|range| range.len() == 3 + replicas);
    ranges.iter_mut().for_each(|range| range.truncate(3));
    (info.contains("cluster_state:ok") && is_whole).then_some(ranges)
}
