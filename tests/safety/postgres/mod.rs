mod hazards;
mod kinds;
mod safe;
mod standbys;

use crate::client::NAME;
use crate::common::postgres::Server;
use crate::common::until;

/// Starts a server on which the user `app` has only the permissions that a request needs.
async fn server() -> Server {
    let server = Server::new().await;
    let rights =
        "ALTER ROLE app NOSUPERUSER; GRANT SELECT (name, last), UPDATE (last) ON counters TO app";
    server.sql(rights).await;
    server
}

fn url(server: &Server) -> String {
    crate::common::postgres::app_url(server.port.number())
}

async fn set_counter(server: &Server, last: u64) {
    // The test's server does not flush a commit by default.
    let update = format!("UPDATE counters SET last = {last} WHERE name = '{NAME}'");
    server.sql(&format!("SET synchronous_commit = on; {update}")).await;
}

async fn counter(server: &Server) -> u64 {
    server.sql(&format!("SELECT last FROM counters WHERE name = '{NAME}'")).await.parse().unwrap()
}

async fn until_standbys(primary: &Server, count: usize) {
    let attached = "SELECT count(*) FROM pg_stat_replication";
    until("the standbys are attached", async || primary.sql(attached).await == count.to_string())
        .await;
}
