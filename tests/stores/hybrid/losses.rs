//! Servers that lose writes under load. Each loss is also dealt to a plain counter, which must go
//! backwards, to prove that something was lost. That counter's server is assumed to be safe.

use tower_coalesce::Coalesce;
use tower_coalesce::store::{Postgres, Redis};

use crate::common::checks::{Store, clients};
use crate::common::postgres::{self, Server};
use crate::common::redis::{self, Site, VOLATILE};
use crate::common::{PATIENCE, Proxy, Traffic, until};

/// Two clients that close on a regression, and their callers.
struct Load {
    is_hybrid: bool,
    clocks: [Coalesce; 2],
    traffic: Traffic,
}

impl Load {
    async fn on_redis(port: u16, is_hybrid: bool) -> Self {
        let store = |()| Redis::new(&redis::url(port), "clock").unwrap().retry_for(PATIENCE);
        let stores = [(); 2].map(store).map(|it| it.hybrid(is_hybrid).assume_safe(!is_hybrid));
        stores[0].create().await.unwrap();
        Self::start(stores, is_hybrid).await
    }

    async fn on_postgres(ports: [&[u16]; 2], is_hybrid: bool) -> Self {
        let store = |ports| Postgres::new(&postgres::url(ports), "orders").unwrap();
        let stores = ports.map(|ports| store(ports).retry_for(PATIENCE).hybrid(is_hybrid));
        Self::start(stores.map(|it| it.assume_safe(!is_hybrid)), is_hybrid).await
    }

    async fn start(stores: [impl Store; 2], is_hybrid: bool) -> Self {
        let clocks = clients(stores);
        let traffic = Traffic::start(&clocks);
        traffic.flows().await;
        Self { is_hybrid, clocks, traffic }
    }

    async fn assert_only_hybrid_goes_on(&self) {
        if self.is_hybrid {
            self.traffic.flows().await;
            assert_eq!(self.traffic.errors(), 0);
        } else {
            let has_regressed = |clock: &Coalesce| clock.stats().regressions > 0;
            until("both have regressed", async || self.clocks.iter().all(has_regressed)).await;
            self.traffic.expect_violation().await;
        }
    }
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis_loses_its_keys_and_scripts_ten_times() {
    for (is_hybrid, times) in [(false, 1), (true, 10)] {
        let site = Site::new();
        let _server = site.start(VOLATILE).await;
        let load = Load::on_redis(site.port.number(), is_hybrid).await;
        for _ in 0..times {
            site.run::<()>(&["SCRIPT", "FLUSH"]).await;
            site.run::<()>(&["FLUSHALL"]).await;
            if !is_hybrid {
                site.run::<()>(&["SET", "clock", "0"]).await;
            }
            load.assert_only_hybrid_goes_on().await;
        }
    }
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis_is_killed_and_restarts_from_an_old_snapshot() {
    for is_hybrid in [false, true] {
        let site = Site::new();
        let server = site.start(VOLATILE).await;
        let load = Load::on_redis(site.port.number(), is_hybrid).await;
        site.run::<()>(&["SAVE"]).await;
        load.traffic.flows().await;

        server.kill().await;
        let _server = site.start(VOLATILE).await;
        assert_eq!(site.info("rdb_last_load_keys_loaded").await, 1);
        load.assert_only_hybrid_goes_on().await;
    }
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn lagging_redis_replica_is_promoted_behind_one_address() {
    const SYNCS_AT_ONCE: &[&str] = &["--repl-diskless-sync", "no"];
    for is_hybrid in [false, true] {
        let (old, new) = (Site::new(), Site::new());
        let _servers = tokio::join!(old.start(SYNCS_AT_ONCE), new.start(SYNCS_AT_ONCE));
        let address = Proxy::to(old.port.number());
        let replication = Proxy::to(old.port.number());
        new.follow(replication.port).await;
        let load = Load::on_redis(address.port, is_hybrid).await;
        new.until_it_has("clock").await;
        replication.hold_replies();
        load.traffic.flows().await;

        // In this order there are never two primaries.
        old.follow(new.port.number()).await;
        new.run::<()>(&["REPLICAOF", "NO", "ONE"]).await;
        address.retarget(new.port.number());
        load.assert_only_hybrid_goes_on().await;
    }
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn postgres_fails_over_to_a_lagging_standby() {
    for is_hybrid in [false, true] {
        let mut primary = Server::new().await;
        let replication = Proxy::to(primary.port.number());
        let standby = Server::standby_of(replication.port).await;
        let [a, b] = [&primary, &standby].map(|server| server.port.number());
        let load = Load::on_postgres([&[a, b], &[b, a]], is_hybrid).await;
        let follows =
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SELECT last > 0 FROM counters";
        until("the standby follows", async || standby.sql(follows).await.ends_with('t')).await;
        replication.hold_replies();
        load.traffic.flows().await;

        primary.crash().await;
        standby.promote().await;
        load.assert_only_hybrid_goes_on().await;
    }
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn postgres_is_restored_from_an_older_copy() {
    for is_hybrid in [false, true] {
        let mut server = Server::new().await;
        let load = Load::on_postgres([&[server.port.number()]; 2], is_hybrid).await;
        server.back_up().await;
        load.traffic.flows().await;

        server.restore().await;
        load.assert_only_hybrid_goes_on().await;
    }
}
