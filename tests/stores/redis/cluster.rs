//! A Cluster of three shards, each with one replica.

use std::time::Duration;

use futures::future::{join_all, try_join_all};
use tower_coalesce::store::{Any, ErrorKind, Redis};

use super::history::History;
use crate::common::checks::{PASSWORD, assert_fails, one};
use crate::common::redis::{Cluster, Site, call_tenants};
use crate::common::suite::{Abilities, behaves};
use crate::common::{DeadPort, PATIENCE};

async fn scripts(site: &Site) -> u64 {
    site.calls("eval").await + site.calls("evalsha").await
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn passes_the_shared_suite() {
    let cluster = Cluster::start().await;
    let url = cluster.url();
    let open = || Any::new(&url, "commits").unwrap().timeout(PATIENCE);
    open().check().await.unwrap();
    // The suite raises the counter far ahead of the clock.
    behaves([open(), open()].map(|it| it.assume_safe(true)), Abilities::HYBRID).await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn tenants_go_straight_to_their_shards_on_one_connection_each() {
    let cluster = Cluster::start().await;
    // The only listed node is a replica.
    let url = Cluster::url_of([&cluster.nodes[5]]);
    let store = Redis::new(&url, "clock").unwrap().hybrid(true).timeout(PATIENCE);
    let before = [0, 1, 2].map(|shard| cluster.nodes[shard].proxy.connections());
    call_tenants(&store, 1_000).join_all().await.into_iter().for_each(|it| _ = it.unwrap());
    // A wrong slot can belong to the right shard, so each kind of hash tag has several names.
    let kinds = ["{N}a", "a{N}{b}", "{}{N}", "{{N}}", "}{N", "{N"];
    let names = (0..10).flat_map(|n| kinds.map(|kind| kind.replace('N', &n.to_string())));
    let tagged: Vec<_> = names.map(|name| store.sequence(&name).unwrap()).collect();
    try_join_all(tagged.iter().map(one)).await.unwrap();

    for (node, before) in cluster.nodes.iter().zip(before) {
        let keys: u64 = node.site.run(&["DBSIZE"]).await;
        assert!(keys > 250, "{keys} keys");
        assert_eq!(scripts(&node.site).await, keys, "a request was redirected");
        assert_eq!(node.proxy.connections() - before, 1);
    }
    let redirected = one(&cluster.nodes[5].site.store()).await;
    assert_fails(redirected, ErrorKind::Unsafe, "must be redis+cluster://");
}

/// The users have only the permissions that `docs/redis.md` lists.
#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn migration_under_load_repeats_nothing() {
    let cluster = Cluster::start().await;
    let rights = "app on >pw ~clock +eval +get +set +incrby +time +cluster|slots +asking +wait";
    join_all(cluster.nodes.iter().map(|node| node.site.add_user(rights))).await;
    let url = cluster.url().replace(&format!(":{PASSWORD}"), "app:pw");
    let store = || Redis::new(&url, "clock").unwrap().hybrid(true);
    store().check().await.unwrap();

    let mut history = History::start(store()).await;
    history.add_client(store().wait_for_replicas(1));
    let pause = async || {
        history.assert_served().await;
        let before = one(&store()).await.unwrap();
        assert!(store().current().await.unwrap().get() >= before);
    };
    cluster.migrate_with("clock", pause).await;
    history.add_client(store());
    history.assert_served().await;
    drop(history);

    // A client remembers `MOVED`.
    let (store, source) = (store().timeout(PATIENCE), cluster.primary_of("clock").await);
    one(&store).await.unwrap();
    cluster.until_healthy().await;
    cluster.migrate("clock").await;
    one(&store).await.unwrap();
    let redirects = scripts(&cluster.nodes[source].site).await;
    one(&store).await.unwrap();
    assert_eq!(scripts(&cluster.nodes[source].site).await, redirects);
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn manual_failover_and_killed_primary_repeat_nothing() {
    let mut cluster = Cluster::start().await;
    let mut history = History::start(cluster.store()).await;
    let late = cluster.store();
    tokio::join!(cluster.fail_over("clock"), async { history.add_client(late) });
    history.assert_served().await;

    cluster.until_healthy().await;
    let primary = cluster.primary_of("clock").await;
    // This client must use the nodes that it has discovered.
    let url = Cluster::url_of([&cluster.nodes[primary]]);
    history.add_client(Redis::new(&url, "clock").unwrap().hybrid(true));
    history.assert_served().await;
    cluster.nodes[primary].process.crash().await;
    history.add_client(cluster.store());
    history.assert_served().await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redirect_loop_ends() {
    let cluster = Cluster::start().await;
    let owner = cluster.primary_of("clock").await;
    let (source, target) = (&cluster.nodes[owner].site, &cluster.nodes[(owner + 1) % 3].site);
    let slot = source.run::<u16>(&["CLUSTER", "KEYSLOT", "clock"]).await.to_string();
    let id: String = target.run(&["CLUSTER", "MYID"]).await;
    // The target is not told to import the slot, so it sends each request back.
    source.run::<()>(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id]).await;
    // With this setting, the nodes announce each other with an empty host.
    for node in &cluster.nodes {
        let setting = ["CONFIG", "SET", "cluster-preferred-endpoint-type", "unknown-endpoint"];
        node.site.run::<()>(&setting).await;
    }
    let store = cluster.store().timeout(PATIENCE).retry_for(Duration::ZERO);
    assert_fails(one(&store).await, ErrorKind::Unavailable, &format!("redirected slot {slot}"));

    source.run::<()>(&["CLUSTER", "SETSLOT", &slot, "STABLE"]).await;
    one(&store).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn cluster_that_is_not_ready_is_a_transient_failure() {
    let (site, bus) = (Site::new(), DeadPort::new());
    let _server = site.start_cluster_node(&bus, &[]).await;
    let url = site.url().replace("redis:", "redis+cluster:");
    let store = Redis::new(&url, "clock").unwrap().hybrid(true).retry_for(Duration::ZERO);
    assert_fails(one(&store).await, ErrorKind::Unavailable, "no node serves slot");

    let slot = site.run::<u16>(&["CLUSTER", "KEYSLOT", "clock"]).await.to_string();
    site.run::<()>(&["CLUSTER", "ADDSLOTS", &slot]).await;
    assert_fails(one(&store).await, ErrorKind::Unavailable, "cluster is down");
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn store_continues_after_its_only_listed_node_leaves_the_cluster() {
    let cluster = Cluster::start().await;
    let primary = cluster.primary_of("clock").await;
    let listed = &cluster.nodes[Cluster::partner(primary)];
    let store = Redis::new(&Cluster::url_of([listed]), "clock").unwrap().hybrid(true);
    one(&store).await.unwrap();

    listed.site.run::<()>(&["CLUSTER", "RESET", "HARD"]).await;
    // Each lost connection starts a search, and every second search starts at the listed node.
    for _ in 0..3 {
        cluster.nodes[primary].proxy.cut();
        one(&store).await.unwrap();
    }
}
