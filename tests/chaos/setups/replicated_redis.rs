//! Redis under Sentinel, or as a Cluster.
//!
//! Under Sentinel, servers 0 to 2 hold the data and the others are Sentinels. In a Cluster, server 0
//! starts as the primary of sequence 0.

use tower_coalesce::store::{Any, Redis};

use super::{SetUp, until_served};
use crate::clients::{Password, name};
use crate::common::redis::{Cluster, SERVICE, Sentinels, Server};
use crate::common::{Process, Proxy};
use crate::scenario::{Action, Kind, Scenario};

pub struct Servers {
    topology: Topology,
    is_running: [bool; 6],
}

enum Topology {
    Sentinel(Sentinels),
    Cluster { cluster: Cluster, first: usize, is_fenced: bool },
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
            // The manual calls a Cluster without a fence safe, unless a primary that was replaced
            // can still answer.
            let is_fenced = scenario.faults.iter().any(|fault| fault.action == Action::Freeze);
            Topology::Cluster { cluster, first, is_fenced }
        };
        let servers = Self { topology, is_running: [true; 6] };
        for index in 0..6 {
            servers.proxy(index).set_round_trip(scenario.round_trip);
            // Replicas use the proxies too, and would wait a minute on a silent connection.
            servers.command(index, &["CONFIG", "SET", "repl-timeout", "4"]).await;
        }
        servers
    }

    fn store(&self, password: Password) -> Any {
        let store = match &self.topology {
            Topology::Sentinel(sentinels) => Redis::new(&sentinels.url(), &name(0)).unwrap(),
            Topology::Cluster { cluster, is_fenced, .. } => {
                let store = Redis::new(&cluster.url(), &name(0)).unwrap();
                store.wait_for_replicas((*is_fenced).into())
            }
        };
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
