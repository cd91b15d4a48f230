//! Three members of etcd. Compaction is off, so old versions are safe too.

use tower_coalesce::store::{Any, Etcd};

use super::{SetUp, until_served};
use crate::clients::{Password, name};
use crate::common::etcd::Cluster;
use crate::common::{Process, Proxy};
use crate::scenario::Scenario;

pub struct Members {
    cluster: Cluster,
    proxies: Vec<Proxy>,
    is_running: [bool; 3],
}

impl SetUp for Members {
    async fn start(scenario: &Scenario) -> Self {
        let cluster = Cluster::start(3, &[]).await;
        let port = |url: &String| url.rsplit(':').next().unwrap().parse().unwrap();
        let proxies = cluster.urls.iter().map(|url| Proxy::delayed(port(url), scenario.round_trip));
        Self { proxies: proxies.collect(), cluster, is_running: [true; 3] }
    }

    fn url(&self) -> String {
        let urls = self.proxies.iter().map(|proxy| format!("etcd+http://127.0.0.1:{}", proxy.port));
        Vec::from_iter(urls).join(",")
    }

    fn store(&self, _: Password) -> Any {
        Any::new(&self.url(), &name(0)).unwrap().assume_safe(true)
    }

    /// Each request in flight has a connection, and so has each that finishes in the background.
    fn connections_per_store(&self) -> usize {
        3 * (4 + 32)
    }

    fn proxies(&self) -> Vec<&Proxy> {
        self.proxies.iter().collect()
    }

    fn process(&self, server: usize) -> Option<&Process> {
        self.is_running[server].then(|| &self.cluster.members[server])
    }

    async fn kill(&mut self, server: usize) {
        self.cluster.members[server].crash().await;
        self.is_running[server] = false;
    }

    async fn restart(&mut self, server: usize) {
        self.cluster.members[server].restart().await;
        self.is_running[server] = true;
    }

    async fn settle(&mut self) {
        for url in &self.cluster.urls {
            until_served(|| Etcd::new([url], "probe").unwrap().assume_safe(true).into()).await;
        }
    }
}
