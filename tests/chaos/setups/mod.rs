//! The servers of each kind of scenario, behind one interface.

mod counters;
mod etcd;
mod pd;
mod postgres;
mod redis;
mod replicated_redis;
mod sqlite;

use std::any::Any;

use tower_coalesce::store;

use crate::clients::Password;
use crate::common::checks::one;
use crate::common::{Process, Proxy, until};
use crate::resources::Endpoints;
use crate::run;
use crate::scenario::{Kind, Scenario};

pub fn run(scenario: &Scenario) -> String {
    match scenario.kind {
        Kind::Sqlite => run::run::<sqlite::File>(scenario),
        Kind::Redis => run::run::<redis::Server>(scenario),
        Kind::RedisSentinel | Kind::RedisCluster => run::run::<replicated_redis::Servers>(scenario),
        Kind::Postgres | Kind::PostgresStandby | Kind::PgBouncer => {
            run::run::<postgres::Servers>(scenario)
        }
        Kind::Etcd => run::run::<etcd::Members>(scenario),
        Kind::Pd => run::run::<pd::Members>(scenario),
    }
}

/// An operation that returns `None` was not possible at that moment, or is not possible at all.
pub trait SetUp {
    /// Starts the servers, and creates the scenario's sequences where that is needed.
    async fn start(scenario: &Scenario) -> Self;

    /// The URL that a client with default settings uses.
    fn url(&self) -> String;

    /// Returns a new store for sequence 0, with explicit settings.
    fn store(&self, password: Password) -> store::Any;

    /// The most connections that one idle store keeps open.
    fn connections_per_store(&self) -> usize;

    /// The proxies through which clients reach the servers.
    fn proxies(&self) -> Vec<&Proxy> {
        Vec::new()
    }

    fn proxy(&self, server: usize) -> &Proxy {
        let proxies = self.proxies();
        proxies[server % proxies.len()]
    }

    fn endpoints(&self) -> Endpoints {
        Endpoints::Ports(self.proxies().iter().map(|proxy| proxy.port).collect())
    }

    /// Returns the server's process, if it is running.
    fn process(&self, server: usize) -> Option<&Process>;

    /// Kills a running server.
    async fn kill(&mut self, server: usize);

    /// Starts a server that was killed.
    async fn restart(&mut self, server: usize);

    async fn fail_over(&mut self, _server: usize) -> Option<()> {
        None
    }

    /// Cuts the primary of `server`'s shard off from the cluster bus, and promotes its replica.
    async fn force_failover(&self, _server: usize, _option: &str) -> Option<()> {
        None
    }

    fn reconnect_bus(&self) {}

    async fn migrate(&self) -> Option<()> {
        None
    }

    /// Takes a lock that lasts until the result is dropped.
    async fn lock(&self) -> Option<Box<dyn Any>> {
        None
    }

    async fn lose_writes(&self, _server: usize) -> Option<()> {
        None
    }

    // No server is frozen or locked when the following five begin. Only a replaced primary is down.

    async fn back_up(&mut self, _server: usize) -> Option<()> {
        None
    }

    /// Redis loads its backup whenever it starts.
    async fn restore(&mut self, server: usize) {
        self.kill(server).await;
        self.restart(server).await;
    }

    async fn remove_counters(&self) -> Option<()> {
        None
    }

    /// Creates the missing counters again, above every value in use.
    async fn replace_counters(&mut self) {}

    async fn set_syncing(&self, _is_on: bool) -> Option<()> {
        None
    }

    /// Waits until the servers answer again.
    async fn settle(&mut self);
}

/// Waits until a store that has no history of failures is served.
async fn until_served(new_store: impl Fn() -> store::Any) {
    let probe = || new_store().retry_for(Default::default());
    until("the servers answer", async || one(&probe()).await.is_ok()).await;
}
