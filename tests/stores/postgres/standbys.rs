//! A standby that is listed before its primary.

use std::time::Duration;

use tower_coalesce::Timestamp;

use super::orders;
use crate::common::checks::one;
use crate::common::postgres::{Server, url};
use crate::common::{PATIENCE, Proxy};

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn primary_serves_what_a_lagging_standby_has_not_received() {
    let primary = Server::new().await;
    let replication = Proxy::to(primary.port.number());
    let standby = Server::standby_of(replication.port).await;
    replication.pause();
    let setup = "INSERT INTO counters VALUES ('new', 0); CREATE TABLE late AS TABLE counters;
        ALTER TABLE late ADD PRIMARY KEY (name)";
    primary.sql(setup).await;

    // The standby lacks the table, or the row, or only the row's latest value.
    for (table, name) in [("late", "orders"), ("counters", "new"), ("counters", "orders")] {
        // A new store starts at the standby.
        let store = || {
            let store = orders(&url(&[standby.port.number(), primary.port.number()]));
            let store = store.timeout(PATIENCE).retry_for(Duration::ZERO);
            store.table("public", table).unwrap().sequence(name).unwrap()
        };
        assert_eq!(one(&store()).await.unwrap(), 1);
        store().create().await.unwrap();
        store().raise_to(Timestamp::new(10)).await.unwrap();
        store().check_above(Timestamp::new(10)).await.unwrap();
        assert_eq!(store().current().await.unwrap().get(), 10);
    }
}
