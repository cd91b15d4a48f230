//! PostgreSQL alone, with a standby, or behind PgBouncer.
//!
//! Server 0 is the primary, and server 1 is the standby or the pooler. The standby is synchronous
//! unless the counter is hybrid.

use std::any::Any;

use tower_coalesce::store::{self, Postgres};

use super::counters::Counters;
use super::{SetUp, until_served};
use crate::clients::{Password, name};
use crate::common::checks::PASSWORD;
use crate::common::postgres::Server;
use crate::common::{DeadPort, Process, Proxy, until};
use crate::scenario::{Kind, Scenario};

pub struct Servers {
    /// The primary, and the standby if there is one.
    databases: Vec<Server>,
    pooler: Option<(Process, DeadPort)>,
    proxies: Vec<Proxy>,
    is_running: [bool; 2],
    /// After a failover this is 1, and the old primary stays down.
    primary: usize,
    is_hybrid: bool,
    counters: Counters,
    has_backup: bool,
}

/// The rows that no transaction has locked.
const FREE_ROWS: &str = "name IN (SELECT name FROM counters FOR UPDATE SKIP LOCKED)";

impl Servers {
    fn running_primary(&self) -> Option<&Server> {
        self.is_running[self.primary].then(|| &self.databases[self.primary])
    }

    fn url_for(&self, login: &str) -> String {
        let hosts = Vec::from_iter(self.proxies.iter().map(|it| format!("127.0.0.1:{}", it.port)));
        format!("postgres://{login}@{}/postgres", hosts.join(","))
    }

    /// Runs a statement whose effect survives a crash, and a failover to a synchronous standby.
    async fn commit(&self, statement: &str) {
        let begin = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit = on";
        self.databases[self.primary].sql(&format!("{begin}; {statement}; COMMIT")).await;
    }
}

impl SetUp for Servers {
    async fn start(scenario: &Scenario) -> Self {
        let primary = Server::new().await;
        let counters = Counters::new(scenario);
        primary.sql(&format!("{}; ANALYZE", counters.insert())).await;
        primary.sql("CHECKPOINT").await;
        let standby = match (scenario.kind, scenario.is_hybrid) {
            (Kind::PostgresStandby, true) => Some(Server::standby_of(primary.port.number()).await),
            (Kind::PostgresStandby, false) => Some(primary.synchronous_standby().await),
            _ => None,
        };
        let pooler = match scenario.kind {
            Kind::PgBouncer => Some(primary.pooler().await),
            _ => None,
        };
        let databases = Vec::from_iter([primary].into_iter().chain(standby));
        let ports = match &pooler {
            Some((_, port)) => vec![port],
            None => databases.iter().map(|server| &server.port).collect(),
        };
        let proxies =
            ports.iter().map(|it| Proxy::delayed(it.number(), scenario.round_trip)).collect();
        let is_hybrid = scenario.is_hybrid;
        Self {
            databases,
            pooler,
            proxies,
            is_running: [true; 2],
            primary: 0,
            is_hybrid,
            counters,
            has_backup: false,
        }
    }

    fn url(&self) -> String {
        self.url_for(&format!("app:{PASSWORD}"))
    }

    fn store(&self, password: Password) -> store::Any {
        let store = Postgres::new(&self.url_for("app"), &name(0));
        store.unwrap().password_with(move || password.get()).hybrid(self.is_hybrid).into()
    }

    fn connections_per_store(&self) -> usize {
        8 * self.proxies.len()
    }

    fn proxies(&self) -> Vec<&Proxy> {
        self.proxies.iter().collect()
    }

    fn process(&self, server: usize) -> Option<&Process> {
        self.is_running[server].then(|| match &self.pooler {
            Some((pooler, _)) if server == 1 => pooler,
            _ => self.databases[server].process(),
        })
    }

    async fn kill(&mut self, server: usize) {
        match &mut self.pooler {
            Some((pooler, _)) if server == 1 => pooler.crash().await,
            _ => self.databases[server].crash().await,
        }
        self.is_running[server] = false;
    }

    async fn restart(&mut self, server: usize) {
        match &mut self.pooler {
            Some((pooler, _)) if server == 1 => pooler.restart().await,
            _ if server < self.primary => return,
            _ => self.databases[server].start().await,
        }
        self.is_running[server] = true;
    }

    async fn fail_over(&mut self, _: usize) -> Option<()> {
        (self.primary == 0 && self.is_running[1]).then_some(())?;
        if self.is_running[0] {
            self.kill(0).await;
        }
        self.databases[1].promote().await;
        self.primary = 1;
        Some(())
    }

    /// Locks sequence 0, and a tenth of the others.
    async fn lock(&self) -> Option<Box<dyn Any>> {
        Some(Box::new(self.running_primary()?.lock_rows("name LIKE '%0'").await))
    }

    async fn lose_writes(&self, _: usize) -> Option<()> {
        let rewind =
            format!("UPDATE counters SET last = {} WHERE {FREE_ROWS}", self.counters.start());
        let sql = format!("BEGIN ISOLATION LEVEL READ COMMITTED; {rewind}; COMMIT");
        self.running_primary()?.sql(&sql).await;
        Some(())
    }

    /// A server has room for one backup.
    async fn back_up(&mut self, _: usize) -> Option<()> {
        (!std::mem::replace(&mut self.has_backup, true)).then_some(())?;
        self.databases[0].back_up().await;
        Some(())
    }

    async fn restore(&mut self, _: usize) {
        self.databases[0].restore().await;
    }

    async fn remove_counters(&self) -> Option<()> {
        self.commit(&format!("DELETE FROM counters WHERE {FREE_ROWS}")).await;
        Some(())
    }

    async fn replace_counters(&mut self) {
        self.counters.skip_used_values();
        self.commit(&self.counters.insert()).await;
        // A failover to an asynchronous standby must not lose the rows again.
        if let ([_, standby], 0) = (&self.databases[..], self.primary) {
            let written = self.databases[0].sql("SELECT pg_current_wal_flush_lsn()").await;
            let question = format!(
                "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; \
                 SELECT pg_last_wal_replay_lsn() >= '{written}'"
            );
            until("the standby has the rows", async || standby.sql(&question).await.ends_with('t'))
                .await;
        }
    }

    async fn set_syncing(&self, is_on: bool) -> Option<()> {
        self.databases[self.primary].set("fsync", if is_on { "on" } else { "off" }).await;
        Some(())
    }

    async fn settle(&mut self) {
        until_served(|| self.store(Password::default())).await;
    }
}
