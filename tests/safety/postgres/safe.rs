//! What must not be refused, and what verification may cost.

use futures::future::try_join_all;
use tower_coalesce::Timestamp;
use tower_coalesce::store::{Any, ErrorKind};

use super::{server, set_counter, until_standbys, url};
use crate::client::{Client, HYBRID, NAME, patiently};
use crate::common::checks::{assert_fails, one};
use crate::common::postgres::app_url;
use crate::common::{PATIENCE, Proxy};
use crate::table::table;

#[test]
#[ignore = "needs Debian's postgresql and pgbouncer"]
fn safe_server_is_served() {
    table![
        steady_caller_makes_one_round_trip_for_each_call(),
        idle_store_sends_nothing(),
        one_server_at_two_addresses_and_behind_a_pooler(),
        synchronous_standby_with_a_spare(),
        sequences_share_a_verification(),
        restart_of_a_lone_server(),
        unsafe_server_can_be_repaired_or_assumed_safe(),
        server_that_withholds_its_standbys_serves_only_hybrid_counters(),
        refusal_lists_all_that_is_wrong(),
    ]
    .run();
}

async fn steady_caller_makes_one_round_trip_for_each_call() {
    let server = server().await;
    let proxy = Proxy::to(server.port.number());
    let client = Client::of(Any::new(&app_url(proxy.port), NAME).unwrap().timeout(PATIENCE));
    let (first, before) = (client.is_served().await, proxy.round_trips());
    client.stays_served().await;
    let (calls, round_trips) = (client.highest() - first, (proxy.round_trips() - before) as u64);
    // A verification in the background may need a connection of its own.
    assert!(round_trips <= calls + 8, "{round_trips} round trips for {calls} calls");
}

async fn idle_store_sends_nothing() {
    let server = server().await;
    let proxy = Proxy::to(server.port.number());
    let client = Client::of(Any::new(&app_url(proxy.port), NAME).unwrap().timeout(PATIENCE));
    client.is_served().await;
    let before = proxy.request_bytes();
    client.idles().await;
    assert_eq!(proxy.request_bytes(), before);
}

async fn one_server_at_two_addresses_and_behind_a_pooler() {
    let server = server().await;
    let (proxy, (_pooler, pooled)) = (Proxy::to(server.port.number()), server.pooler().await);
    let (proxied, pooled) = (app_url(proxy.port), app_url(pooled.number()));
    let client = Client::new(&format!("{proxied},{pooled},{}", url(&server)));
    client.is_served().await;
    client.peer(&pooled).is_served().await;
    drop(proxy);
    client.stays_served().await;
}

async fn synchronous_standby_with_a_spare() {
    let primary = server().await;
    let _standbys = (primary.synchronous_standby().await, primary.standby().await);
    until_standbys(&primary, 2).await;
    let client = Client::new(&url(&primary));
    client.is_served().await;
    primary.set("synchronous_standby_names", "ANY 1 (*)").await;
    client.peer(&url(&primary)).is_served().await;
}

async fn sequences_share_a_verification() {
    let server = server().await;
    server.sql("INSERT INTO counters SELECT n::text, 0 FROM generate_series(1, 200) n").await;
    server.set("log_statement", "all").await;
    let store = Any::new(&url(&server), NAME).unwrap().timeout(PATIENCE);
    let tenants: Vec<_> = (1..=200).map(|n| store.sequence(&n.to_string()).unwrap()).collect();
    try_join_all(tenants.iter().map(one)).await.unwrap();
    let verifications = server.log().matches("current_setting('fsync')").count();
    // A slow machine may need the next one already.
    assert!((1..=3).contains(&verifications), "{verifications} verifications");
}

async fn restart_of_a_lone_server() {
    let mut server = server().await;
    let client = Client::new(&url(&server));
    client.is_served().await;
    server.crash().await;
    server.start().await;
    client.is_served().await;
}

async fn unsafe_server_can_be_repaired_or_assumed_safe() {
    let server = server().await;
    server.set("fsync", "off").await;
    let store = Any::new(&server.url(), "new").unwrap().timeout(PATIENCE);
    assert_fails(one(&store.sequence(NAME).unwrap()).await, ErrorKind::Unsafe, "fsync");
    store.create().await.unwrap();
    store.raise_to(Timestamp::new(7)).await.unwrap();
    assert_eq!(store.current().await.unwrap().get(), 7);

    let assumed = Any::new(&format!("{}?assume_safe=true", url(&server)), "new").unwrap();
    patiently(async || assumed.check().await).await.unwrap();
    assert!(Client::of(assumed).is_served().await > 7);
}

async fn server_that_withholds_its_standbys_serves_only_hybrid_counters() {
    let server = server().await;
    server.sql("REVOKE ALL ON pg_stat_replication, pg_stat_activity FROM PUBLIC").await;
    let client = Client::new(&url(&server));
    client.is_refused(&["pg_stat_replication", "hybrid", "assume_safe"]).await;
    set_counter(&server, HYBRID).await;
    client.recovers().await;
}

async fn refusal_lists_all_that_is_wrong() {
    let primary = server().await;
    primary.sql("ALTER TABLE counters SET UNLOGGED").await;
    primary.set("fsync", "off").await;
    let _standby = primary.standby().await;
    let words = ["fsync", "SET LOGGED", "synchronous_standby_names", "hybrid", "assume_safe"];
    Client::new(&url(&primary)).is_refused(&words).await;
}
