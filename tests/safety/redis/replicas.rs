//! A replica that is added beside a running service, and real failovers.

use super::Server;
use crate::client::{Client, HOUR, HYBRID};
use crate::common::Proxy;
use crate::common::redis::url;
use crate::table::table;

#[test]
#[ignore = "needs Debian's redis-server"]
fn service_continues_only_where_its_writes_are() {
    table![
        added_replica_stops_only_new_processes(),
        promoted_replica_is_refused(),
        restart_is_refused_after_the_replica_has_gone(),
        hybrid_counter_survives_a_lossy_failover(),
        fence_allows_a_wrong_clock(),
    ]
    .run();
}

/// Returns a primary, its address, a replica, and a client that was served before the replica came.
async fn service_with_a_new_replica() -> (Server, Proxy, Server, Client) {
    let (primary, replica) = tokio::join!(Server::durable(), Server::durable());
    primary.set_counter(0).await;
    let address = Proxy::to(primary.port());
    let client = Client::new(&url(address.port));
    client.is_served().await;
    replica.follow(&primary).await;
    client.stays_served().await;
    (primary, address, replica, client)
}

async fn added_replica_stops_only_new_processes() {
    let (primary, address, _replica, client) = service_with_a_new_replica().await;
    client.peer(&primary.url()).is_refused(&["replica"]).await;

    // The server is the same after a reconnection.
    address.cut();
    assert!(client.is_served().await < HYBRID);
}

async fn promoted_replica_is_refused() {
    let (primary, address, replica, client) = service_with_a_new_replica().await;
    replica.leave(&primary).await;
    client.is_served().await;
    address.retarget(replica.port());
    address.cut();
    client.is_refused(&["may lack writes", "hybrid"]).await;

    // A hybrid counter needs none of the lost writes.
    client.peer(&format!("{}?hybrid=true", replica.url())).is_served().await;
    assert!(client.recovers().await > HYBRID);
}

async fn restart_is_refused_after_the_replica_has_gone() {
    let (mut primary, _address, replica, client) = service_with_a_new_replica().await;
    replica.leave(&primary).await;
    client.stays_served().await;

    primary.restart().await;
    client.is_refused(&["may lack writes"]).await;
    client.peer(&primary.url()).is_served().await;
}

/// No client sets `hybrid`.
async fn hybrid_counter_survives_a_lossy_failover() {
    let (primary, replica) = tokio::join!(Server::stock(), Server::stock());
    primary.set_counter(HYBRID).await;
    replica.follow(&primary).await;
    let address = Proxy::to(primary.port());
    let client = Client::new(&url(address.port));
    client.is_served().await;
    replica.leave(&primary).await;
    client.is_served().await;

    address.retarget(replica.port());
    address.cut();
    client.peer(&replica.url()).is_served().await;
    client.is_served().await;
}

async fn fence_allows_a_wrong_clock() {
    let (primary, replica) = tokio::join!(Server::stock(), Server::stock());
    replica.follow(&primary).await;
    primary.site.set_clock(HOUR).await;
    let client = Client::new(&format!("{}?wait_for_replicas=1", primary.url()));
    assert!(client.is_served().await > HYBRID);
    client.peer(&primary.url()).is_refused(&["clock"]).await;
}
