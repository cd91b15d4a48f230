mod cluster;
mod hazards;
mod kinds;
mod replicas;
mod stock;

use crate::client::NAME;
use crate::common::checks::PASSWORD;
use crate::common::redis::{DURABLE, Site, VOLATILE};
use crate::common::{Process, until};

/// A server in its own folder.
struct Server {
    // It must end before its folder is removed.
    process: Process,
    site: Site,
}

impl Server {
    /// Starts a server that logs every write.
    async fn durable() -> Self {
        Self::start(DURABLE).await
    }

    async fn stock() -> Self {
        Self::start(VOLATILE).await
    }

    async fn start(settings: &[&str]) -> Self {
        let site = Site::with_own_clock();
        let settings = [settings, &["--repl-diskless-sync-delay", "0"]].concat();
        Self { process: site.start(&settings).await, site }
    }

    fn port(&self) -> u16 {
        self.site.port.number()
    }

    fn url(&self) -> String {
        self.site.url()
    }

    /// Returns the URL of a user who may run neither `CONFIG` nor `INFO`. A restart removes the user.
    async fn restricted_url(&self) -> String {
        self.site.add_user(&format!("app on >{PASSWORD} ~* +@all -@dangerous")).await;
        self.url().replace("//:", "//app:")
    }

    /// Kills the server, and starts it with its first settings.
    async fn restart(&mut self) {
        self.process.restart().await;
        let is_up = async || self.site.try_run::<()>(&["DBSIZE"]).await.is_ok();
        self.process.until_up(is_up).await;
    }

    async fn set(&self, setting: &str, value: &str) {
        self.site.run(&["CONFIG", "SET", setting, value]).await
    }

    async fn set_counter(&self, last: u64) {
        self.site.run(&["SET", NAME, &last.to_string()]).await
    }

    async fn counter(&self) -> Option<u64> {
        self.site.run(&["GET", NAME]).await
    }

    async fn flush(&self) {
        self.site.run(&["FLUSHALL"]).await
    }

    /// Returns once this server is an online replica of `primary`.
    async fn follow(&self, primary: &Self) {
        self.site.follow(primary.port()).await;
        until("the replica is online", async || {
            primary.site.field("slave0").await.is_some_and(|it| it.contains("state=online"))
                && self.site.field("master_link_status").await.is_some_and(|it| it == "up")
        })
        .await;
    }

    /// Promotes this replica, and returns once `primary` has noticed.
    async fn leave(&self, primary: &Self) {
        self.site.run::<()>(&["REPLICAOF", "NO", "ONE"]).await;
        until("the replica has gone", async || primary.site.info("connected_slaves").await == 0)
            .await;
    }
}
