//! Each unsafe condition of a server, at each moment when it can arise.

use std::fmt::Debug;

use crate::client::Client;
use crate::table::Table;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    BeforeTheFirstCall,
    /// The client keeps calling on its connection.
    UnderLoad,
    /// The client keeps its connection, and makes its next call much later.
    WhileIdle,
    AcrossARestart,
    /// The address leads to another server, and the client must connect again.
    AcrossAFailover,
    /// The server changes, and the client's connection stays open.
    BehindAPooler,
}

/// Servers that are safe until `spoil` is called.
pub trait Rig: Sized + 'static {
    type Hazard: Copy + Debug + Send;

    async fn start(hazard: Self::Hazard, moment: Moment) -> Self;

    fn url(&self) -> String;

    async fn restart(&mut self);

    /// Makes the URL lead to another server, which has lost no write.
    async fn fail_over(&mut self);

    /// Brings the hazard about. Returns words that the refusal must have.
    async fn spoil(&mut self) -> &'static [&'static str];

    async fn fix(&mut self);

    /// Whether only another server in the URL shows the hazard.
    fn is_on_another_server(&self) -> bool {
        false
    }
}

pub fn add<R: Rig>(table: &mut Table, moments: &[Moment], hazards: &[R::Hazard]) {
    for &moment in moments {
        for &hazard in hazards {
            let cell = move || is_refused_until_fixed::<R>(hazard, moment);
            table.add(format!("{hazard:?} {moment:?}"), cell);
        }
    }
}

async fn is_refused_until_fixed<R: Rig>(hazard: R::Hazard, moment: Moment) {
    let mut rig = R::start(hazard, moment).await;
    let client = Client::new(&rig.url());
    if moment != Moment::BeforeTheFirstCall {
        client.is_served().await;
    }
    match moment {
        Moment::AcrossARestart => rig.restart().await,
        Moment::AcrossAFailover | Moment::BehindAPooler => rig.fail_over().await,
        Moment::BeforeTheFirstCall | Moment::UnderLoad | Moment::WhileIdle => {}
    }

    let words = rig.spoil().await;
    match moment {
        Moment::UnderLoad if rig.is_on_another_server() => {
            // A verification in the background can miss a slow answer, and no call shows that. So
            // several may be needed, and the calls below must start their own.
            let mut rounds = 0;
            while client.keeps_calling().await.is_ok() {
                rounds += 1;
                assert!(rounds < 4, "a busy client is never refused");
            }
            client.idles().await;
        }
        Moment::UnderLoad => client.becomes_refused(words).await,
        Moment::WhileIdle => client.idles().await,
        _ => {}
    }
    for client in [&client, &client.peer(&rig.url())] {
        if rig.is_on_another_server() {
            client.is_refused_unless_slow(words).await;
        } else {
            client.is_refused(words).await;
        }
    }

    rig.fix().await;
    client.recovers().await;
}
