//! A single Redis. It keeps a log unless the counter is hybrid.

use tower_coalesce::store::{Any, Redis};

use super::{SetUp, until_served};
use crate::clients::{Password, name};
use crate::common::redis::{DURABLE, Site, VOLATILE};
use crate::common::{Process, Proxy};
use crate::scenario::Scenario;

pub struct Server {
    process: Process,
    is_running: bool,
    site: Site,
    proxy: Proxy,
    is_hybrid: bool,
}

impl SetUp for Server {
    async fn start(scenario: &Scenario) -> Self {
        let site = Site::new();
        let process = site.start(if scenario.is_hybrid { VOLATILE } else { DURABLE }).await;
        let proxy = Proxy::delayed(site.port.number(), scenario.round_trip);
        Self { process, is_running: true, site, proxy, is_hybrid: scenario.is_hybrid }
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

    async fn settle(&mut self) {
        until_served(|| self.store(Password::default())).await;
    }
}
