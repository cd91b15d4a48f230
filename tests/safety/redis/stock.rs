//! A Redis that loses its data, and what must not be refused.

use futures::future::try_join_all;
use tower_coalesce::Timestamp;
use tower_coalesce::store::{Any, ErrorKind};

use super::Server;
use crate::client::{Client, HYBRID, NAME, patiently};
use crate::common::checks::{assert_fails, one};
use crate::common::redis::url;
use crate::common::{PATIENCE, Proxy};
use crate::table::table;

#[test]
#[ignore = "needs Debian's redis-server"]
fn server_works_with_no_settings() {
    table![
        idle_store_sends_nothing(),
        one_server_at_two_addresses(),
        stock_server_is_killed_and_flushed(User::Default),
        stock_server_is_killed_and_flushed(User::WithoutConfigOrInfo),
        lost_plain_key_is_not_recreated(),
        sequences_share_a_verification(),
        unsafe_server_can_be_repaired_or_assumed_safe(),
        refusal_lists_all_that_is_wrong(),
    ]
    .run();
}

enum User {
    Default,
    WithoutConfigOrInfo,
}

async fn stock_server_is_killed_and_flushed(user: User) {
    let mut server = Server::stock().await;
    let url = match user {
        User::Default => server.url(),
        User::WithoutConfigOrInfo => server.restricted_url().await,
    };
    let first = Client::new(&url);
    let second = first.peer(&url);
    let all_are_served = async || {
        for client in [&first.peer(&url), &first, &second].repeat(10) {
            assert!(client.is_served().await > HYBRID);
        }
    };
    all_are_served().await;
    server.flush().await;
    all_are_served().await;

    // First with no data, and then from an old snapshot.
    for _ in 0..2 {
        server.restart().await;
        server.restricted_url().await;
        all_are_served().await;
        server.site.run::<()>(&["SAVE"]).await;
        all_are_served().await;
    }
}

async fn lost_plain_key_is_not_recreated() {
    let server = Server::durable().await;
    server.set_counter(0).await;
    let store = Any::new(&server.url(), NAME).unwrap();
    patiently(async || store.check_above(Timestamp::new(0)).await).await.unwrap();
    let idle = Client::of(store.clone());
    let busy = idle.peer(&server.url());
    assert!(busy.is_served().await < HYBRID);

    server.site.run::<()>(&["FLUSHDB"]).await;
    for client in [&idle, &busy, &idle.peer(&server.url())] {
        client.fails(ErrorKind::NoCounter, &[NAME]).await;
    }
    assert_fails(patiently(async || store.check().await).await, ErrorKind::NoCounter, NAME);
    assert_eq!(server.counter().await, None);
}

async fn idle_store_sends_nothing() {
    let server = Server::stock().await;
    let proxy = Proxy::to(server.port());
    let client = Client::of(Any::new(&url(proxy.port), NAME).unwrap().timeout(PATIENCE));
    client.is_served().await;
    let before = proxy.request_bytes();
    client.idles().await;
    assert_eq!(proxy.request_bytes(), before);
}

async fn one_server_at_two_addresses() {
    let server = Server::durable().await;
    server.set_counter(0).await;
    let proxy = Proxy::to(server.port());
    let (direct, proxied) = (Client::new(&server.url()), url(proxy.port));
    direct.is_served().await;
    direct.peer(&proxied).stays_served().await;
    assert!(direct.is_served().await < HYBRID);
}

async fn sequences_share_a_verification() {
    let server = Server::stock().await;
    let store = Any::new(&server.url(), NAME).unwrap().timeout(PATIENCE);
    let tenants: Vec<_> = (0..200).map(|n| store.sequence(&n.to_string()).unwrap()).collect();
    try_join_all(tenants.iter().map(one)).await.unwrap();
    let reads = server.site.calls("config|get").await;
    assert!((1..20).contains(&reads), "{reads} settings were read");
}

async fn unsafe_server_can_be_repaired_or_assumed_safe() {
    let server = Server::stock().await;
    server.set_counter(3).await;
    let store = Any::new(&server.url(), NAME).unwrap().timeout(PATIENCE);
    assert_fails(one(&store).await, ErrorKind::Unsafe, "appendonly");
    store.create().await.unwrap();
    store.raise_to(Timestamp::new(7)).await.unwrap();
    assert_eq!(store.current().await.unwrap().get(), 7);

    let assumed = Any::new(&format!("{}?assume_safe=true", server.url()), NAME).unwrap();
    let assumed = assumed.timeout(PATIENCE);
    assumed.check().await.unwrap();
    assert_eq!(one(&assumed).await.unwrap(), 8);
}

async fn refusal_lists_all_that_is_wrong() {
    let evicts = ["--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru"];
    let (primary, replica) = tokio::join!(Server::start(&evicts), Server::stock());
    primary.set_counter(3).await;
    replica.follow(&primary).await;
    let words = ["appendonly", "maxmemory-policy", "replica", "hybrid", "assume_safe"];
    Client::new(&primary.url()).is_refused(&words).await;
}
