//! A single Redis. It keeps a log unless the counter is hybrid.

use tower_coalesce::store::{Any, Redis};

use super::counters::Counters;
use super::{SetUp, until_served};
use crate::clients::{Password, name};
use crate::common::redis::{self, DURABLE, Site, VOLATILE};
use crate::common::{Process, Proxy, until};
use crate::scenario::Scenario;

pub struct Server {
    process: Process,
    is_running: bool,
    site: Site,
    proxy: Proxy,
    is_hybrid: bool,
    counters: Counters,
}

impl Server {
    /// Runs a command as soon as the server, which may have just restarted, takes it.
    async fn command(&self, words: &[&str]) -> Option<()> {
        until("the server answers", async || self.site.try_run::<()>(words).await.is_ok()).await;
        Some(())
    }

    /// Creates the missing keys. Only plain counters need that.
    async fn create_counters(&self) {
        let script = "for _, key in ipairs(KEYS) do redis.call('SETNX', key, ARGV[1]) end";
        let (names, start) = (self.counters.names(), self.counters.start().to_string());
        let count = names.len().to_string();
        let mut words = vec!["EVAL", script, &count];
        words.extend(names.iter().chain([&start]).map(String::as_str));
        self.command(&words).await;
    }
}

impl SetUp for Server {
    async fn start(scenario: &Scenario) -> Self {
        let site = Site::with_own_clock();
        let process = site.start(if scenario.is_hybrid { VOLATILE } else { DURABLE }).await;
        site.set_clock(scenario.clock_ahead).await;
        let proxy = Proxy::delayed(site.port.number(), scenario.round_trip);
        let (is_hybrid, counters) = (scenario.is_hybrid, Counters::new(scenario));
        let server = Self { process, is_running: true, site, proxy, is_hybrid, counters };
        if !is_hybrid {
            server.create_counters().await;
        }
        server
    }

    fn url(&self) -> String {
        redis::url(self.proxy.port)
    }

    fn store(&self, password: Password) -> Any {
        let store = Redis::new(&format!("redis://127.0.0.1:{}", self.proxy.port), &name(0));
        store.unwrap().password_with(move || password.get()).hybrid(self.is_hybrid).into()
    }

    fn connections_per_store(&self) -> usize {
        1
    }

    fn proxies(&self) -> Vec<&Proxy> {
        vec![&self.proxy]
    }

    fn process(&self, _: usize) -> Option<&Process> {
        self.is_running.then_some(&self.process)
    }

    async fn kill(&mut self, _: usize) {
        self.process.crash().await;
        self.is_running = false;
    }

    async fn restart(&mut self, _: usize) {
        self.process.restart().await;
        self.is_running = true;
    }

    async fn lose_writes(&self, _: usize) -> Option<()> {
        self.site.try_run(&["FLUSHALL"]).await.ok()
    }

    async fn back_up(&mut self, _: usize) -> Option<()> {
        self.command(&["SAVE"]).await
    }

    async fn remove_counters(&self) -> Option<()> {
        self.command(&["FLUSHALL"]).await
    }

    async fn replace_counters(&mut self) {
        self.counters.skip_used_values();
        self.create_counters().await;
    }

    async fn set_syncing(&self, is_on: bool) -> Option<()> {
        self.command(&["CONFIG", "SET", "appendfsync", if is_on { "always" } else { "no" }]).await
    }

    async fn settle(&mut self) {
        until_served(|| self.store(Password::default())).await;
    }
}
