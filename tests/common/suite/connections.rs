//! Scenarios for stores that keep connections to a server.

use std::time::Duration;

use futures::future::try_join_all;
use tower_coalesce::store::Any;

use super::super::checks::{assert_reconnects, one};
use super::super::{PATIENCE, Proxy};
use super::stored::{Stored, assert_overflows};

/// A running server on loopback.
pub trait Connected: Stored {
    /// How many connections all the sequences of one store may open.
    const MAX_CONNECTIONS: usize;

    fn port(&self) -> u16;

    /// The URL of this server, if it is reached through `port`.
    fn url_through(port: u16) -> String;

    /// Makes the server close its idle connections, and waits until it has.
    async fn hang_up(&self);
}

pub async fn manages_its_connections<S: Connected>(server: &S) {
    let open = |port| Any::new(&S::url_through(port), "idle").unwrap().retry_for(Duration::ZERO);

    server.set(&[("idle", 0)]).await;
    let store = open(server.port()).timeout(PATIENCE);
    assert_eq!(one(&store).await.unwrap(), 1);
    server.hang_up().await;
    assert_eq!(one(&store).await.expect("a connection that closed while idle fails no call"), 2);

    let proxy = Proxy::to(server.port());
    assert_reconnects(&proxy, open(proxy.port)).await;

    let proxy = Proxy::to(server.port());
    serves_tenants_beside_a_broken_one(&open(proxy.port).timeout(PATIENCE), server).await;
    let connections = proxy.connections();
    assert!((1..=S::MAX_CONNECTIONS).contains(&connections), "{connections} connections");
}

async fn serves_tenants_beside_a_broken_one(store: &Any, stored: &impl Stored) {
    let names: Vec<_> = (1..=500).map(|n| n.to_string()).collect();
    let counters = names.iter().map(String::as_str).zip(1..);
    stored.set(&counters.chain([("broken", i64::MAX)]).collect::<Vec<_>>()).await;

    let tenants: Vec<_> = names.iter().map(|name| store.sequence(name).unwrap()).collect();
    assert!(try_join_all(tenants.iter().map(one)).await.unwrap().into_iter().eq(2..=501));
    assert_overflows(&store.sequence("broken").unwrap(), stored).await;
    assert_eq!(one(&tenants[0]).await.unwrap(), 3);
}
