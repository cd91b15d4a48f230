//! What makes a PostgreSQL server unsafe.

use super::{counter, server, set_counter, until_standbys};
use crate::client::{HYBRID, an_hour_ahead};
use crate::common::postgres::{Server, app_url};
use crate::common::{DeadPort, Process, Proxy, until};
use crate::hazard::{self, Moment, Rig};
use crate::table::Table;

#[test]
#[ignore = "needs Debian's postgresql and pgbouncer"]
fn unsafe_server_is_refused_until_it_is_fixed() {
    use {Hazard::*, Moment::*};
    let mut table = Table::default();
    let always = [NoFsync, UnloggedTable, HybridAhead, WrongClock, SecondPrimary];
    hazard::add::<Servers>(&mut table, &[UnderLoad], &always);
    hazard::add::<Servers>(&mut table, &[WhileIdle], &[NoFsync]);
    // A standby that is added under a live connection stops nothing. See `standbys`.
    let moments = [BeforeTheFirstCall, AcrossARestart, AcrossAFailover, BehindAPooler];
    hazard::add::<Servers>(&mut table, &moments, &[&always[..], &[AsynchronousStandby]].concat());
    table.run();
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Hazard {
    NoFsync,
    UnloggedTable,
    AsynchronousStandby,
    /// A hybrid counter is far ahead of the clock, and `fsync` is off.
    HybridAhead,
    /// A hybrid counter has an asynchronous standby, and the server's clock is ahead.
    WrongClock,
    /// The second address in the URL leads to another primary.
    SecondPrimary,
}

struct Servers {
    hazard: Hazard,
    primary: Server,
    /// Takes over in a failover. It starts early, so that no verdict expires in the meantime.
    successor: Option<Server>,
    /// The standby, or the second primary.
    other: Option<Server>,
    address: Proxy,
    second_address: Proxy,
    nowhere: DeadPort,
    pooler: Option<(Process, DeadPort)>,
}

impl Servers {
    async fn safe_server(hazard: Hazard) -> Server {
        let server = server().await;
        if matches!(hazard, Hazard::HybridAhead | Hazard::WrongClock) {
            set_counter(&server, HYBRID).await;
        }
        match hazard {
            Hazard::HybridAhead => server.set("fsync", "off").await,
            Hazard::WrongClock => server.set_clock_ahead("0").await,
            _ => {}
        }
        server
    }
}

impl Rig for Servers {
    type Hazard = Hazard;

    async fn start(hazard: Hazard, moment: Moment) -> Self {
        let (primary, nowhere) = (Self::safe_server(hazard).await, DeadPort::new());
        let address = Proxy::to(primary.port.number());
        let second_address = Proxy::to(nowhere.number());
        let (mut successor, mut other, mut pooler) = (None, None, None);
        if matches!(moment, Moment::AcrossAFailover | Moment::BehindAPooler) {
            successor = Some(Self::safe_server(hazard).await);
        }
        if moment == Moment::BehindAPooler {
            pooler = Some(primary.pooler_to(address.port).await);
        }
        if hazard == Hazard::SecondPrimary {
            other = Some(server().await);
        } else if hazard == Hazard::WrongClock {
            other = Some(successor.as_ref().unwrap_or(&primary).standby().await);
        }
        Self { hazard, primary, successor, other, address, second_address, nowhere, pooler }
    }

    fn url(&self) -> String {
        let url = app_url(self.pooler.as_ref().map_or(self.address.port, |it| it.1.number()));
        match self.hazard {
            Hazard::SecondPrimary => format!("{url},{}", app_url(self.second_address.port)),
            _ => url,
        }
    }

    async fn restart(&mut self) {
        self.primary.restart().await;
    }

    async fn fail_over(&mut self) {
        let successor = self.successor.as_mut().unwrap();
        set_counter(successor, counter(&self.primary).await).await;
        std::mem::swap(&mut self.primary, successor);
        self.address.retarget(self.primary.port.number());
        self.address.cut();
        // Otherwise the pooler might notice the cut in the client's request, and disconnect it.
        if let Some((_, port)) = &self.pooler {
            let url = app_url(port.number());
            until("the pooler has reconnected", async || self.primary.answers(&url).await).await;
        }
    }

    async fn spoil(&mut self) -> &'static [&'static str] {
        let primary = &self.primary;
        match self.hazard {
            Hazard::NoFsync => {
                primary.set("fsync", "off").await;
                &["fsync", "hybrid", "assume_safe"]
            }
            Hazard::UnloggedTable => {
                primary.sql("ALTER TABLE counters SET UNLOGGED").await;
                &["SET LOGGED"]
            }
            Hazard::AsynchronousStandby => {
                self.other = Some(primary.standby().await);
                &["synchronous_standby_names", "hybrid", "assume_safe"]
            }
            Hazard::HybridAhead => {
                set_counter(primary, an_hour_ahead()).await;
                &["ahead", "fsync"]
            }
            Hazard::WrongClock => {
                until_standbys(primary, 1).await;
                primary.set_clock_ahead("1 hour").await;
                &["clock", "replica"]
            }
            Hazard::SecondPrimary => {
                self.second_address.retarget(self.other.as_ref().unwrap().port.number());
                &["both accept writes"]
            }
        }
    }

    fn is_on_another_server(&self) -> bool {
        self.hazard == Hazard::SecondPrimary
    }

    async fn fix(&mut self) {
        match self.hazard {
            Hazard::NoFsync | Hazard::HybridAhead => self.primary.set("fsync", "on").await,
            Hazard::UnloggedTable => _ = self.primary.sql("ALTER TABLE counters SET LOGGED").await,
            Hazard::AsynchronousStandby | Hazard::WrongClock => {
                self.primary.make_standby_synchronous().await;
            }
            Hazard::SecondPrimary => {
                self.second_address.retarget(self.nowhere.number());
                self.second_address.cut();
            }
        }
    }
}
