use futures::future::join_all;
use tower_coalesce::store::Redis;

use super::super::checks::PASSWORD;
use super::super::{DeadPort, until};
use super::server::{Server, list};

const SLOTS: [[&str; 2]; 3] = [["0", "5460"], ["5461", "10922"], ["10923", "16383"]];

/// Three shards with one replica each. They fail over about three seconds after a primary stops.
pub struct Cluster {
    /// Nodes 0 to 2 start as primaries. A node's shard is its index modulo 3.
    pub nodes: Vec<Server>,
    ids: Vec<String>,
    _bus_ports: Vec<DeadPort>,
}

impl Cluster {
    pub async fn start() -> Self {
        let bus_ports: Vec<_> = (0..6).map(|_| DeadPort::new()).collect();
        let nodes = join_all(bus_ports.iter().map(|bus| start_node(bus.number()))).await;
        let ids: Vec<String> =
            join_all(nodes.iter().map(|it| it.site.run(&["CLUSTER", "MYID"]))).await;
        for (index, (node, [first, last])) in nodes.iter().zip(SLOTS).enumerate() {
            node.site.run::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]).await;
            node.site.run::<()>(&["CLUSTER", "ADDSLOTSRANGE", first, last]).await;
        }
        // To introduce every pair is faster than to wait for gossip.
        for (index, (node, bus)) in nodes.iter().zip(&bus_ports).enumerate() {
            let [port, bus] = [node.proxy.port, bus.number()].map(|it| it.to_string());
            for other in &nodes[..index] {
                other.site.run::<()>(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus]).await;
            }
        }
        for (replica, primary) in nodes[3..].iter().zip(&ids) {
            let follow = ["CLUSTER", "REPLICATE", primary];
            until("the primary is known", async || {
                replica.site.poll::<()>(&follow).await.is_some()
            })
            .await;
        }
        let cluster = Self { nodes, ids, _bus_ports: bus_ports };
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

    /// Returns the index of the other node in the same shard.
    pub fn partner(index: usize) -> usize {
        (index + 3) % 6
    }

    /// Returns the index in `nodes` of the primary that owns `key`, by its own account.
    pub async fn primary_of(&self, key: &str) -> usize {
        let mut owners = Vec::new();
        until("one node owns the key", async || {
            // Every other node answers with a redirect.
            let exists = ["EXISTS", key];
            let replies = join_all(self.nodes.iter().map(|it| it.site.poll::<()>(&exists))).await;
            owners = (0..6).filter(|&index| replies[index].is_some()).collect();
            owners.len() == 1
        })
        .await;
        owners[0]
    }

    /// Runs `CLUSTER FAILOVER` on the replica of `key`'s primary, and waits until it is promoted.
    pub async fn fail_over(&self, key: &str) {
        let replica = &self.nodes[Self::partner(self.primary_of(key).await)].site;
        let mut polls = 0;
        until("the replica is promoted", async || {
            // A manual failover gives up after five seconds.
            if polls % 600 == 0 {
                replica.poll::<()>(&["CLUSTER", "FAILOVER"]).await;
            }
            polls += 1;
            replica.field("role").await.is_some_and(|role| role == "master")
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
        let mut to = (from + 1) % 3;
        if self.nodes[to].site.field("role").await.unwrap() != "master" {
            to = Self::partner(to);
        }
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

    /// Waits until each shard has a primary and a replica in sync, and all nodes agree on the slots.
    pub async fn until_healthy(&self) {
        until("the Cluster is healthy", async || self.is_healthy().await).await;
    }

    async fn is_healthy(&self) -> bool {
        for (a, b) in self.nodes[..3].iter().zip(&self.nodes[3..]) {
            let is_pair = async |primary: &Server, replica: &Server| {
                primary.leads(1).await && replica.follows(primary).await
            };
            if !is_pair(a, b).await && !is_pair(b, a).await {
                return false;
            }
        }
        let views = join_all(self.nodes.iter().map(view)).await;
        views[0].is_some() && views.iter().all(|view| *view == views[0])
    }
}

async fn start_node(bus_port: u16) -> Server {
    // Without the last two settings, a replica could change its shard, or refuse to be promoted.
    Server::data(|port| {
        format!(
            "cluster-enabled yes\ncluster-port {bus_port}\ncluster-node-timeout 2000\n\
             cluster-announce-ip 127.0.0.1\ncluster-announce-port {port}\n\
             cluster-announce-bus-port {bus_port}\n\
             cluster-allow-replica-migration no\ncluster-replica-validity-factor 0\n"
        )
    })
    .await
}

/// Returns a node's `CLUSTER SLOTS`, if the node is up and every range has its replica.
async fn view(node: &Server) -> Option<Vec<Vec<redis::Value>>> {
    let info: String = node.site.poll(&["CLUSTER", "INFO"]).await?;
    let ranges: Vec<Vec<redis::Value>> = node.site.poll(&["CLUSTER", "SLOTS"]).await?;
    let is_whole = ranges.iter().all(|range| range.len() == 4);
    (info.contains("cluster_state:ok") && is_whole).then_some(ranges)
}
