//! Redis under Sentinel, or as a Cluster.
//!
//! Under Sentinel, servers 0 to 2 hold the data and the others are Sentinels. In a Cluster, server 0
//! starts as the primary of sequence 0.

use std::time::Duration;

use tokio::time::sleep;
use tower_coalesce::store::{Any, Redis};

use super::{SetUp, until_served};
use crate::clients::{Password, name};
use crate::common::redis::{Cluster, SERVICE, Sentinels, Server};
use crate::common::{Process, Proxy};
use crate::scenario::{Kind, Scenario};

pub struct Servers {
    topology: Topology,
    is_running: [bool; 6],
}

enum Topology {
    Sentinel(Sentinels),
    Cluster { cluster: Cluster, first: usize },
}

impl Servers {
    fn server(&self, index: usize) -> &Server {
        match &self.topology {
            Topology::Sentinel(it) => it.servers.iter().chain(&it.sentinels).nth(index).unwrap(),
            Topology::Cluster { cluster, first, .. } => &cluster.nodes[(first + index) % 6],
        }
    }

    fn process_mut(&mut self, index: usize) -> &mut Process {
        let server = match &mut self.topology {
            Topology::Sentinel(it) => it.servers.iter_mut().chain(&mut it.sentinels).nth(index),
            Topology::Cluster { cluster, first, .. } => cluster.nodes.get_mut((*first + index) % 6),
        };
        &mut server.unwrap().process
    }

    async fn command(&self, index: usize, words: &[&str]) -> Option<()> {
        self.server(index).site.poll(words).await
    }
}

impl SetUp for Servers {
    async fn start(scenario: &Scenario) -> Self {
        let topology = if scenario.kind == Kind::RedisSentinel {
            Topology::Sentinel(Sentinels::start().await)
        } else {
            let cluster = Cluster::start().await;
            let first = cluster.primary_of(&name(0)).await;
            Topology::Cluster { cluster, first }
        };
        let servers = Self { topology, is_running: [true; 6] };
        servers.server(0).site.set_clock(scenario.clock_ahead).await;
        for index in 0..6 {
            servers.proxy(index).set_round_trip(scenario.round_trip);
            // Replicas use the proxies too, and would wait a minute on a silent connection.
            servers.command(index, &["CONFIG", "SET", "repl-timeout", "4"]).await;
        }
        servers
    }

    fn url(&self) -> String {
        match &self.topology {
            Topology::Sentinel(sentinels) => sentinels.url(),
            Topology::Cluster { cluster, .. } => cluster.url(),
        }
    }

    fn store(&self, password: Password) -> Any {
        let store = Redis::new(&self.url(), &name(0)).unwrap();
        store.password_with(move || password.get()).hybrid(true).into()
    }

    fn connections_per_store(&self) -> usize {
        6
    }

    fn proxies(&self) -> Vec<&Proxy> {
        (0..6).map(|index| &self.server(index).proxy).collect()
    }

    fn process(&self, server: usize) -> Option<&Process> {
        self.is_running[server].then(|| &self.server(server).process)
    }

    async fn kill(&mut self, server: usize) {
        self.process_mut(server).crash().await;
        self.is_running[server] = false;
    }

    async fn restart(&mut self, server: usize) {
        self.process_mut(server).restart().await;
        self.is_running[server] = true;
    }

    /// Only asks for the failover, so that other faults can strike while it is under way.
    async fn fail_over(&mut self, server: usize) -> Option<()> {
        match self.topology {
            Topology::Sentinel(_) => {
                self.command(3 + server % 3, &["SENTINEL", "FAILOVER", SERVICE]).await
            }
            // Only the shard's replica accepts the command.
            Topology::Cluster { .. } => {
                let command = ["CLUSTER", "FAILOVER"];
                match self.command(server, &command).await {
                    None => self.command(Cluster::partner(server), &command).await,
                    accepted => accepted,
                }
            }
        }
    }

    /// No earlier fault has changed a role, so nodes 0 to 2 are still the primaries.
    async fn force_failover(&self, server: usize, option: &str) -> Option<()> {
        let Topology::Cluster { cluster, first } = &self.topology else { return None };
        let primary = (first + server) % 3;
        cluster.is_healthy().await.then_some(())?;
        cluster.cut_off(&[primary]);
        cluster.nodes[Cluster::partner(primary)]
            .site
            .run::<()>(&["CLUSTER", "FAILOVER", option])
            .await;
        Some(())
    }

    fn reconnect_bus(&self) {
        if let Topology::Cluster { cluster, .. } = &self.topology {
            cluster.reconnect();
        }
    }

    async fn migrate(&self) -> Option<()> {
        let Topology::Cluster { cluster, .. } = &self.topology else { return None };
        cluster.is_healthy().await.then_some(())?;
        cluster.migrate_with(&name(0), async || sleep(Duration::from_millis(200)).await).await;
        Some(())
    }

    async fn back_up(&mut self, server: usize) -> Option<()> {
        self.command(server, &["SAVE"]).await
    }

    async fn lose_writes(&self, server: usize) -> Option<()> {
        self.command(server, &["FLUSHALL"]).await
    }

    async fn settle(&mut self) {
        match &self.topology {
            Topology::Sentinel(sentinels) => sentinels.until_healthy().await,
            Topology::Cluster { cluster, .. } => cluster.until_healthy().await,
        }
        until_served(|| self.store(Password::default())).await;
    }
}
