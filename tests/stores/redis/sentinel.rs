//! A primary with two replicas and three Sentinels.

use std::time::Duration;

use tower_coalesce::store::{Any, ErrorKind, Redis};

use super::history::History;
use crate::common::checks::{PASSWORD, assert_fails, one};
use crate::common::redis::{SERVICE, Sentinels, Site, VOLATILE, sentinel_url};
use crate::common::suite::{Abilities, behaves};
use crate::common::{DeadPort, PATIENCE, until};

fn through(sentinels: &[u16]) -> Redis {
    Redis::new(&sentinel_url(sentinels), "clock").unwrap().hybrid(true)
}

/// Returns a store that first asks the Sentinel that runs `fail_over`.
fn in_reverse(setup: &Sentinels) -> Redis {
    Redis::new(&Sentinels::url_of(setup.sentinels.iter().rev()), "clock").unwrap().hybrid(true)
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn passes_the_shared_suite() {
    let setup = Sentinels::start().await;
    let open = || Any::new(&setup.url(), "commits").unwrap().timeout(PATIENCE);
    open().check().await.unwrap();
    // The suite raises the counter far ahead of the clock.
    behaves([open(), open()].map(|it| it.assume_safe(true)), Abilities::HYBRID).await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn planned_failover_repeats_nothing() {
    let setup = Sentinels::start().await;
    let outdated = Site::new();
    let _sentinel = outdated.start_sentinel(setup.servers[0].proxy.port, "").await;
    let mut history = History::start(setup.store()).await;
    setup.fail_over().await;
    history.add_client(in_reverse(&setup));
    history.add_client(through(&[outdated.port.number(), setup.sentinels[0].proxy.port]));
    history.assert_served().await;
    let replicas = async || setup.servers[0].site.field("connected_slaves").await;
    until("the old primary has no replica", async || replicas().await.is_some_and(|it| it == "0"))
        .await;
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
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn frozen_primary_grants_nothing_after_it_wakes() {
    let setup = Sentinels::start().await;
    let mut history = History::start(setup.store()).await;
    // This client is still waiting for the old primary when it wakes.
    history.add_client(setup.store().timeout(Duration::from_secs(15)));
    history.assert_served().await;
    setup.servers[0].process.freeze().await;
    until("both replicas have left", async || {
        let primary = setup.primary().await;
        primary != 0 && setup.servers[primary].leads(1).await
    })
    .await;
    history.add_client(in_reverse(&setup));
    one(&in_reverse(&setup)).await.unwrap();
    setup.servers[0].process.wake();
    history.assert_served().await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn sentinels_that_are_down_frozen_or_outdated_are_skipped() {
    let mut setup = Sentinels::start().await;
    let outdated = Site::new();
    let _sentinel = outdated.start_sentinel(setup.servers[1].proxy.port, "").await;
    let misled = through(&[outdated.port.number()]).retry_for(Duration::ZERO);
    assert_fails(one(&misled).await, ErrorKind::Unavailable, "is a replica");

    let mut history = History::start(setup.store()).await;
    setup.sentinels[0].process.crash().await;
    setup.sentinels[1].process.freeze().await;
    history.add_client(setup.store());
    history.add_client(through(&[outdated.port.number(), setup.sentinels[2].proxy.port]));
    history.assert_served().await;

    // A connected client needs no Sentinel.
    let connected = in_reverse(&setup).timeout(PATIENCE).retry_for(Duration::ZERO);
    one(&connected).await.unwrap();
    setup.sentinels[2].process.crash().await;
    one(&connected).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn sentinels_and_data_servers_have_separate_logins() {
    let (primary, sentinel) = (Site::new(), Site::new());
    let _servers =
        tokio::join!(primary.start(VOLATILE), sentinel.start_sentinel(primary.port.number(), ""));
    let rights = "app on >data ~clock +eval +get +set +incrby +time +select";
    primary.add_user(rights).await;
    sentinel.add_user("reader on >a&b +sentinel|get-master-addr-by-name").await;
    let store = |login: &str, password: &str| {
        let url = format!(
            "redis+sentinel://{login}@127.0.0.1:{}/{SERVICE}/3?sentinel_username=reader&\
             sentinel_password={password}&wait_for_replicas=0",
            sentinel.port.number(),
        );
        Redis::new(&url, "clock").unwrap().hybrid(true)
    };
    store("app:data", "a%26b").check().await.unwrap();
    let value = one(&store("app:data", "a%26b")).await.unwrap();
    let direct = Redis::new(&format!("{}/3", primary.url()), "clock").unwrap();
    assert_eq!(direct.current().await.unwrap().get(), value);

    let (wrong_sentinel, wrong_data) =
        (store("app:data", PASSWORD), store(&format!("app:{PASSWORD}"), "a%26b"));
    assert_fails(one(&wrong_sentinel).await, ErrorKind::Denied, "`sentinel_password`");
    let cause = format!("primary 127.0.0.1:{}: cannot log in", primary.port.number());
    assert_fails(one(&wrong_data).await, ErrorKind::Denied, &cause);
}

#[tokio::test]
async fn plain_counter_is_refused_under_sentinel_and_cluster() {
    let dead = DeadPort::new();
    for url in [sentinel_url(&[dead.number()]), dead.url("redis+cluster")] {
        let plain = Redis::new(&url, "clock").unwrap().hybrid(false).assume_safe(true);
        assert_fails(one(&plain).await, ErrorKind::Unsafe, "`hybrid(true)`");
        assert_fails(plain.check().await, ErrorKind::Unsafe, "`hybrid(true)`");
    }
}
