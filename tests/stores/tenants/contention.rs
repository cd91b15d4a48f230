//! Several stores that call the same tenants, while each commit waits for a distant standby.

use std::time::Duration;

use tower_coalesce::store::Postgres;

use super::{ROUND_TRIP, server_with, tenant, together};
use crate::common::checks::one;
use crate::common::postgres::{Server, app_url};
use crate::common::{Ledger, PATIENCE, Proxy};

const ROUNDS: usize = 10;

/// Calls each tenant from each store in a loop, and returns the values that each caller got.
async fn call_from_each_store(primary: &Server, stores: usize, tenants: u64) -> Vec<Vec<u64>> {
    primary.sql("ALTER ROLE app NOSUPERUSER; GRANT SELECT, UPDATE ON counters TO app").await;
    let replication = Proxy::to(primary.port.number());
    let _standby = Server::standby_of(replication.port).await;
    primary.make_standby_synchronous().await;
    replication.set_round_trip(ROUND_TRIP);

    let open = |_| {
        let store = Postgres::new(&app_url(primary.port.number()), "orders").unwrap();
        store.timeout(PATIENCE).retry_for(Duration::ZERO)
    };
    let stores: Vec<_> = (0..stores).map(open).collect();
    together(stores.iter().map(async |store| store.current().await.unwrap())).await;
    let call_in_a_loop = async |(store, n): (&Postgres, u64)| {
        let (tenant, mut values) = (tenant(store, n), Vec::new());
        for _ in 0..ROUNDS {
            values.push(one(&tenant).await.unwrap());
        }
        assert!(values.is_sorted() && values.iter().all(|it| it / 1_000_000 == n), "{values:?}");
        values
    };
    let callers = stores.iter().flat_map(|store| (0..tenants).map(move |n| (store, n)));
    let values = together(callers.map(call_in_a_loop)).await;
    let mut ledger = Ledger::default();
    values.iter().flatten().for_each(|&value| ledger.record(None, value..=value).unwrap());
    values
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn twelve_stores_take_turns_at_the_same_tenants() {
    let primary = server_with(100).await;
    let next_transaction = async || primary.sql("SELECT txid_current()").await.parse::<usize>();
    let first = next_transaction().await.unwrap();
    let values = call_from_each_store(&primary, 12, 100).await;

    // A store that waited for each row separately would need a transaction for each call.
    let (used, calls) = (next_transaction().await.unwrap() - first, values.len() * ROUNDS);
    assert!(used < calls / 10, "{used} transactions for {calls} calls");
    assert!(!primary.log().contains("deadlock"));

    // If the stores are served in order, each of them gets every twelfth value.
    let steps = values.iter().flat_map(|values| values.windows(2).map(|pair| pair[1] - pair[0]));
    let in_order = steps.filter(|step| (11..=13).contains(step)).count();
    assert!(in_order > calls / 3, "{in_order} of {calls} calls were served in order");
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn user_who_may_not_take_advisory_locks_is_served_too() {
    let primary = server_with(8).await;
    primary.sql("REVOKE EXECUTE ON FUNCTION pg_advisory_xact_lock(int, int) FROM PUBLIC").await;
    call_from_each_store(&primary, 3, 8).await;
    assert!(primary.log().contains("permission denied"), "no store asked for the lock");
}
