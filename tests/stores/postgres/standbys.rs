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
    let counters = [("late", "orders"), ("counters", "new"), ("counters", "orders")];
    for (is_assumed_safe, (table, name)) in
        [true, false].into_iter().flat_map(|it| counters.map(|counter| (it, counter)))
    {
        // A new store starts at the standby.
        let store = || {
            let store = orders(&url(&[standby.port.number(), primary.port.number()]));
            // Without the server tests, only the replies to the operations reveal the standby.
            let store = store.assume_safe(is_assumed_safe).hybrid(!is_assumed_safe);
            let store = store.timeout(PATIENCE).retry_for(Duration::ZERO);
            store.table("public", table).unwrap().sequence(name).unwrap()
        };
        let value = one(&store()).await.unwrap();
        assert!(if is_assumed_safe { value == 1 } else { value > 1 << 58 }, "{value}");
        let raised = Timestamp::new(value + 9);
        store().create().await.unwrap();
        store().raise_to(raised).await.unwrap();
        store().check_above(raised).await.unwrap();
        assert_eq!(store().current().await.unwrap(), raised);
    }
}
