//! A primary with two replicas and three Sentinels.

use tower_coalesce::store::{Any, Redis};

use super::history::History;
use crate::common::redis::Sentinels;
use crate::common::suite::{Abilities, behaves};
use crate::common::{PATIENCE, until};

/// Returns a store that first asks the Sentinel that runs `fail_over`.
fn in_reverse(setup: &Sentinels) -> Redis {
    Redis::new(&Sentinels::url_of(setup.sentinels.iter().rev()), "clock").unwrap().hybrid(true)
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn passes_the_shared_suite() {
    let setup = Sentinels::start().await;
    let open =
        || Any::new(&setup.url(), "commits").unwrap().timeout(PATIENCE).hybrid(true).unwrap();
    open().check().await.unwrap();
    behaves([open(), open()], Abilities::HYBRID).await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn planned_failover_repeats_nothing() {
    let setup = Sentinels::start().await;
    let mut history = History::start(setup.store()).await;
    setup.fail_over().await;
    history.add_client(in_reverse(&setup));
    history.add_client(setup.store());
    history.assert_served().await;
    until("the old primary has no replica", async || !setup.servers[0].leads(1).await).await;
    history.assert_served().await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn planned_failover_repeats_values_without_the_fence() {
    let setup = Sentinels::start().await;
    let mut history = History::start(setup.store().wait_for_replicas(0)).await;
    setup.fail_over().await;
    history.add_client(in_reverse(&setup).wait_for_replicas(0));
    history.until_values_repeat().await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn killed_primary_is_replaced() {
    let mut setup = Sentinels::start().await;
    let mut history = History::start(setup.store()).await;
    setup.servers[0].process.crash().await;
    history.add_client(in_reverse(&setup));
    history.assert_served().await;

    // It comes back as an empty primary, until the Sentinels notice.
    setup.servers[0].process.restart().await;
    history.assert_served().await;
}
