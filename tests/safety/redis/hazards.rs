//! What makes a Redis server unsafe.

use super::Server;
use crate::client::{HOUR, HYBRID, an_hour_ahead};
use crate::common::checks::PASSWORD;
use crate::common::redis::{SERVICE, Site, url};
use crate::common::{Process, Proxy, until};
use crate::hazard::{self, Moment, Rig};
use crate::table::Table;

#[test]
#[ignore = "needs Debian's redis-server"]
fn unsafe_server_is_refused_until_it_is_fixed() {
    use {Hazard::*, Moment::*};
    let mut table = Table::default();
    let always = [
        NoLog,
        LateFsync,
        NoFsyncOnRewrite,
        Eviction,
        WithheldSettings,
        HybridAhead,
        WrongClock,
        WatchedBySentinel,
    ];
    hazard::add::<Servers>(&mut table, &[UnderLoad], &always);
    hazard::add::<Servers>(&mut table, &[WhileIdle], &[LateFsync]);
    // A replica that is added under a live connection stops nothing. See `replicas`.
    let moments = [BeforeTheFirstCall, AcrossARestart, AcrossAFailover];
    hazard::add::<Servers>(&mut table, &moments, &[&always[..], &[Replica]].concat());
    table.run();
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Hazard {
    NoLog,
    LateFsync,
    NoFsyncOnRewrite,
    Eviction,
    /// The user may not run `CONFIG`.
    WithheldSettings,
    Replica,
    /// A hybrid counter is far ahead of the clock, and `appendfsync` is `everysec`.
    HybridAhead,
    /// A hybrid counter has a replica and no fence, and the server's clock is ahead.
    WrongClock,
    /// A Sentinel watches the primary of a hybrid counter, which has only `min-replicas-to-write`.
    WatchedBySentinel,
}

struct Servers {
    hazard: Hazard,
    primary: Server,
    /// Is promoted in a failover, or else becomes the replica.
    spare: Server,
    address: Proxy,
    sentinel: Option<(Process, Site)>,
}

impl Servers {
    async fn until_sentinels(&self, count: u64) {
        let ask = ["PUBSUB", "NUMSUB", "__sentinel__:hello"];
        let sentinels = async || self.primary.site.run::<(String, u64)>(&ask).await.1;
        until("the server counts its Sentinels", async || sentinels().await == count).await;
    }
}

impl Rig for Servers {
    type Hazard = Hazard;

    async fn start(hazard: Hazard, _: Moment) -> Self {
        use Hazard::*;
        let (primary, spare) = tokio::join!(Server::durable(), Server::durable());
        let is_hybrid = matches!(hazard, HybridAhead | WrongClock | WatchedBySentinel);
        primary.set_counter(if is_hybrid { HYBRID } else { 0 }).await;
        Self { hazard, address: Proxy::to(primary.port()), primary, spare, sentinel: None }
    }

    fn url(&self) -> String {
        url(self.address.port)
    }

    async fn restart(&mut self) {
        self.primary.restart().await;
    }

    async fn fail_over(&mut self) {
        self.spare.set_counter(self.primary.counter().await.unwrap()).await;
        std::mem::swap(&mut self.primary, &mut self.spare);
        self.address.retarget(self.primary.port());
        self.address.cut();
    }

    async fn spoil(&mut self) -> &'static [&'static str] {
        let primary = &self.primary;
        match self.hazard {
            Hazard::NoLog => {
                primary.set("appendonly", "no").await;
                &["appendonly", "hybrid", "assume_safe"]
            }
            Hazard::LateFsync => {
                primary.set("appendfsync", "everysec").await;
                &["appendfsync"]
            }
            Hazard::NoFsyncOnRewrite => {
                primary.set("no-appendfsync-on-rewrite", "yes").await;
                &["no-appendfsync-on-rewrite"]
            }
            Hazard::Eviction => {
                primary.set("maxmemory", "1gb").await;
                primary.set("maxmemory-policy", "allkeys-lru").await;
                &["maxmemory-policy"]
            }
            Hazard::WithheldSettings => {
                primary.site.add_user("default -config").await;
                &["CONFIG", "hybrid", "assume_safe"]
            }
            Hazard::Replica => {
                self.spare.follow(primary).await;
                &["replica", "hybrid", "assume_safe"]
            }
            Hazard::HybridAhead => {
                primary.set("appendfsync", "everysec").await;
                primary.set_counter(an_hour_ahead()).await;
                &["ahead", "appendfsync"]
            }
            Hazard::WrongClock => {
                self.spare.follow(primary).await;
                primary.site.set_clock(HOUR).await;
                &["clock", "replica"]
            }
            Hazard::WatchedBySentinel => {
                self.spare.follow(primary).await;
                primary.set("min-replicas-to-write", "1").await;
                let (site, login) =
                    (Site::new(), format!("sentinel auth-pass {SERVICE} {PASSWORD}"));
                self.sentinel = Some((site.start_sentinel(primary.port(), &login).await, site));
                self.until_sentinels(1).await;
                &["Sentinel", "redis+sentinel://"]
            }
        }
    }

    async fn fix(&mut self) {
        let primary = &self.primary;
        match self.hazard {
            Hazard::NoLog => {
                primary.set("appendonly", "yes").await;
                let is_idle = async |field| primary.site.info(field).await == 0;
                until("the log is written", async || {
                    is_idle("aof_rewrite_scheduled").await
                        && is_idle("aof_rewrite_in_progress").await
                })
                .await;
            }
            Hazard::LateFsync | Hazard::HybridAhead => primary.set("appendfsync", "always").await,
            Hazard::NoFsyncOnRewrite => primary.set("no-appendfsync-on-rewrite", "no").await,
            Hazard::Eviction => primary.set("maxmemory-policy", "noeviction").await,
            Hazard::WithheldSettings => primary.site.add_user("default +config").await,
            Hazard::Replica | Hazard::WrongClock => self.spare.leave(primary).await,
            Hazard::WatchedBySentinel => {
                self.sentinel = None;
                self.until_sentinels(0).await;
            }
        }
    }
}
