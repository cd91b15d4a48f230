//! A standby that is added beside a running service, and real failovers.

use tower_coalesce::Timestamp;
use tower_coalesce::store::{Any, ErrorKind};

use super::{server, set_counter, until_standbys, url};
use crate::client::{Client, HYBRID, NAME, patiently};
use crate::common::Proxy;
use crate::common::checks::assert_fails;
use crate::common::postgres::{Server, app_url};
use crate::table::table;

#[test]
#[ignore = "needs Debian's postgresql and pgbouncer"]
fn service_continues_only_where_its_writes_are() {
    table![
        added_standby_stops_only_new_processes(),
        promoted_standby_is_refused(Route::Listed),
        promoted_standby_is_refused(Route::Pooled),
        restart_is_refused_after_the_standby_has_gone(),
        synchronous_standby_ends_the_restriction(),
        synchronous_standby_takes_over(),
        hybrid_counter_survives_a_lossy_failover(),
        check_above_refuses_an_asynchronous_standby(),
    ]
    .run();
}

enum Route {
    Listed,
    Pooled,
}

async fn added_standby_stops_only_new_processes() {
    let primary = server().await;
    let proxy = Proxy::to(primary.port.number());
    let client = Client::new(&app_url(proxy.port));
    client.is_served().await;
    let _standby = primary.standby().await;
    client.stays_served().await;
    client.peer(&url(&primary)).is_refused(&["standby"]).await;

    // The server is the same after a reconnection.
    proxy.cut();
    client.is_served().await;
}

async fn promoted_standby_is_refused(route: Route) {
    let mut primary = server().await;
    let (address, replication) = [(); 2].map(|()| Proxy::to(primary.port.number())).into();
    let (second_address, (_pooler, pooled)) =
        (Proxy::to(primary.port.number()), primary.pooler_to(address.port).await);
    let service_url = match route {
        Route::Listed => format!("{},{}", url(&primary), app_url(second_address.port)),
        Route::Pooled => app_url(pooled.number()),
    };
    let store = Any::new(&service_url, NAME).unwrap();
    patiently(async || store.check_above(Timestamp::new(0)).await).await.unwrap();
    let idle = Client::of(store);
    let busy = idle.peer(&service_url);
    idle.is_served().await;
    busy.is_served().await;

    let standby = Server::standby_of(replication.port).await;
    until_standbys(&primary, 1).await;
    second_address.retarget(standby.port.number());
    second_address.cut();
    tokio::join!(idle.idles(), busy.stays_served());
    idle.is_served().await;
    // The standby has all of the idle process's values, so that process cannot see a regression.
    standby.until_it_has(idle.highest()).await;
    replication.hold_replies();
    for _ in 0..40 {
        busy.is_served().await;
    }

    primary.crash().await;
    standby.promote().await;
    address.retarget(standby.port.number());
    for client in [&idle, &busy] {
        client.is_refused(&["may lack writes", "hybrid"]).await;
    }

    // A hybrid counter needs none of the lost writes.
    idle.peer(&format!("{}?hybrid=true", url(&standby))).is_served().await;
    assert!(idle.recovers().await > HYBRID);
}

async fn restart_is_refused_after_the_standby_has_gone() {
    let mut primary = server().await;
    let client = Client::new(&url(&primary));
    client.is_served().await;
    let standby = primary.standby().await;
    client.stays_served().await;
    drop(standby);
    until_standbys(&primary, 0).await;
    client.stays_served().await;

    primary.restart().await;
    client.is_refused(&["may lack writes"]).await;
    client.peer(&url(&primary)).is_served().await;
}

async fn synchronous_standby_ends_the_restriction() {
    let mut primary = server().await;
    let client = Client::new(&url(&primary));
    client.is_served().await;
    let _standby = primary.standby().await;
    client.stays_served().await;
    primary.make_standby_synchronous().await;
    client.stays_served().await;

    primary.restart().await;
    client.is_served().await;
}

async fn synchronous_standby_takes_over() {
    let mut primary = server().await;
    let standby = primary.synchronous_standby().await;
    let client = Client::new(&format!("{},{}", url(&standby), url(&primary)));
    client.is_served().await;
    primary.crash().await;
    standby.promote().await;
    client.is_served().await;
}

/// No client sets `hybrid`.
async fn hybrid_counter_survives_a_lossy_failover() {
    let mut primary = server().await;
    set_counter(&primary, HYBRID).await;
    let replication = Proxy::to(primary.port.number());
    let standby = Server::standby_of(replication.port).await;
    until_standbys(&primary, 1).await;
    replication.hold_replies();
    let both = format!("{},{}", url(&primary), url(&standby));
    let client = Client::new(&both);
    client.is_served().await;

    primary.crash().await;
    standby.promote().await;
    client.peer(&both).is_served().await;
    client.is_served().await;
}

async fn check_above_refuses_an_asynchronous_standby() {
    let primary = server().await;
    let _standby = primary.standby().await;
    let store = Any::new(&url(&primary), NAME).unwrap();
    let result = patiently(async || store.check_above(Timestamp::new(0)).await).await;
    assert_fails(result, ErrorKind::Unsafe, "synchronous_standby_names");
}
