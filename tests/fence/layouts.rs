//! Clusters that are fragmented or down, and servers that announce a useless address.

use tower_coalesce::store::{ErrorKind, Redis};

use crate::common::checks::{assert_fails, one};
use crate::common::redis::{Site, call_tenants, sentinel_url};
use crate::common::{DeadPort, PATIENCE, Process, until};
use crate::{KEY, once, open};

/// A Cluster node that knows no other node yet.
struct Node {
    _process: Process,
    site: Site,
    bus: DeadPort,
}

impl Node {
    async fn start(settings: &[&str]) -> Self {
        let (site, bus) = (Site::new(), DeadPort::new());
        Self { _process: site.start_cluster_node(&bus, settings).await, site, bus }
    }

    fn url(&self) -> String {
        self.site.url().replace("redis:", "redis+cluster:")
    }

    async fn until_state_is(&self, state: &str) {
        let line = format!("cluster_state:{state}");
        let info = async || self.site.run::<String>(&["CLUSTER", "INFO"]).await;
        until(&line, async || info().await.contains(&line)).await;
    }
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn cluster_with_a_range_for_every_slot_works() {
    let nodes = [Node::start(&[]).await, Node::start(&[]).await];
    for (first, node) in nodes.iter().enumerate() {
        let slots = Vec::from_iter((first..16_384).step_by(2).map(|slot| slot.to_string()));
        let words = ["CLUSTER", "ADDSLOTS"].into_iter().chain(slots.iter().map(String::as_str));
        node.site.run::<()>(&Vec::from_iter(words)).await;
    }
    let [port, bus] = [&nodes[1].site.port, &nodes[1].bus].map(|it| it.number().to_string());
    nodes[0].site.run::<()>(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus]).await;
    for node in &nodes {
        node.until_state_is("ok").await;
    }

    // A build without optimisation can need seconds to parse the layout.
    let store = Redis::new(&nodes[0].url(), KEY).unwrap().timeout(PATIENCE);
    store.check().await.unwrap();
    call_tenants(&store, 100).join_all().await.into_iter().for_each(|it| _ = it.unwrap());
    for node in &nodes {
        assert!(node.site.run::<u64>(&["DBSIZE"]).await > 20);
    }
}

/// With this setting, the node starts the script, and the script's first write fails.
#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn cluster_that_is_down_but_allows_reads_is_a_transient_failure() {
    let node = Node::start(&["--cluster-allow-reads-when-down", "yes"]).await;
    node.site.take_all_slots().await;
    node.until_state_is("ok").await;
    let store = open(&node.url());
    let before = one(&store).await.unwrap();

    // The counter is in another slot.
    node.site.run::<()>(&["CLUSTER", "DELSLOTS", "0"]).await;
    node.until_state_is("fail").await;
    assert_fails(one(&once(&node.url())).await, ErrorKind::Unavailable, "cluster is down");

    let errors = node.site.info("total_error_replies").await;
    let repair = async {
        let has_failed = async || node.site.info("total_error_replies").await > errors;
        until("an attempt has failed", has_failed).await;
        node.site.run::<()>(&["CLUSTER", "ADDSLOTS", "0"]).await;
    };
    assert!(tokio::join!(one(&store), repair).0.unwrap() > before);
}

/// A node that should announce its host name, and has none, announces `?`.
#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn node_that_announces_no_address_is_explained() {
    let node = Node::start(&["--cluster-preferred-endpoint-type", "hostname"]).await;
    node.site.take_all_slots().await;
    assert_fails(one(&once(&node.url())).await, ErrorKind::Unavailable, "announce");
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn node_that_announces_an_unreachable_address_is_explained() {
    let dead = DeadPort::new();
    let port = dead.number().to_string();
    let settings = ["--cluster-announce-ip", "127.0.0.1", "--cluster-announce-port", &port];
    let node = Node::start(&settings).await;
    node.site.take_all_slots().await;
    assert_fails(one(&once(&node.url())).await, ErrorKind::Unavailable, "announce");
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn sentinel_that_names_an_unreachable_address_is_explained() {
    let (dead, sentinel) = (DeadPort::new(), Site::new());
    let _sentinel = sentinel.start_sentinel(dead.number(), "").await;
    let store = once(&sentinel_url(&[sentinel.port.number()]));
    assert_fails(one(&store).await, ErrorKind::Unavailable, "announce");
}
