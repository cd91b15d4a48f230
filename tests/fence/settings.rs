//! `wait_for_replicas`: zero turns the fence off, and any other number is a minimum.

use std::time::Duration;

use tower_coalesce::store::ErrorKind;

use crate::cluster::{CutOff, Shard};
use crate::common::checks::{assert_fails, one};
use crate::load::Load;
use crate::{once, open, sentinel, with};

/// Without a fence, a store would refuse a server whose clock is this far from its own.
const UNFENCED_AND_UNVERIFIED: &str = "wait_for_replicas=0&assume_safe=true";

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn zero_repeats_values_in_a_planned_sentinel_failover() {
    let setup = sentinel::start(2, sentinel::AHEAD).await;
    let urls = sentinel::urls(&setup).map(|url| with(&url, UNFENCED_AND_UNVERIFIED));
    let load = Load::start(&urls).await;
    load.expect_violations();
    sentinel::fail_over(&setup).await;
    load.until_values_repeat().await;
}

cases! {
    zero_repeats_values_in_a_forced_cluster_failover: unfenced_cluster_failover("FORCE");
    zero_repeats_values_in_a_cluster_takeover: unfenced_cluster_failover("TAKEOVER");
}

async fn unfenced_cluster_failover(option: &str) {
    let shard = Shard::start(1).await;
    let load = Load::start(&shard.urls().map(|url| with(&url, "wait_for_replicas=0"))).await;
    load.expect_violations();
    shard.force_failover(option, CutOff::Primary).await;
    load.until_values_repeat().await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn zero_gives_stale_values_when_a_paused_cluster_primary_resumes() {
    let shard = Shard::start(1).await;
    let urls = shard.urls().map(|url| with(&url, "wait_for_replicas=0"));
    let mut load = Load::start(&urls).await;
    load.expect_violations();
    shard.pause_primary(&mut load, open(&urls[0])).await;
    load.until_a_value_is_stale().await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn zero_waits_for_no_replica_under_sentinel() {
    let setup = sentinel::start(1, Duration::ZERO).await;
    setup.servers[1].process.freeze().await;
    one(&open(&with(&setup.url(), "wait_for_replicas=0"))).await.unwrap();
    assert_eq!(setup.servers[0].site.calls("wait").await, 0);
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn neither_a_low_minimum_nor_assume_safe_weakens_the_sentinel_fence() {
    let setup = sentinel::start(2, sentinel::AHEAD).await;
    let urls = sentinel::urls(&setup).map(|url| with(&url, "wait_for_replicas=1&assume_safe=true"));
    let load = Load::start(&urls).await;
    sentinel::fail_over_under(&load, &setup).await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn neither_a_low_minimum_nor_assume_safe_weakens_the_cluster_fence() {
    let shard = Shard::start(2).await;
    let urls = shard.urls().map(|url| with(&url, "wait_for_replicas=1&assume_safe=true"));
    // The new primary needs a replica of its own, so it serves only when the bus is back. The clock
    // must not catch up with lost writes by then.
    shard.cluster.nodes[shard.primary].site.set_clock(Duration::from_secs(4)).await;
    let load = Load::start(&urls).await;
    load.allow(ErrorKind::Unsafe);
    shard.force_failover("TAKEOVER", CutOff::PrimaryAndReplica).await;
    shard.cluster.reconnect();
    load.assert_served().await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn minimum_holds_after_the_sentinels_give_up_on_a_replica() {
    let mut setup = sentinel::start(2, Duration::ZERO).await;
    let strict = open(&with(&setup.url(), "wait_for_replicas=2"));
    one(&strict).await.unwrap();
    setup.servers[1].process.crash().await;
    setup.until_replicas_are_down(1).await;
    one(&open(&setup.url())).await.unwrap();
    // This is long enough for the default fence to settle for a majority.
    let refused = one(&strict.clone().retry_for(Duration::from_secs(2))).await;
    assert_fails(refused, ErrorKind::Unavailable, "`wait_for_replicas` is 2");

    setup.servers[1].process.restart().await;
    one(&strict).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn minimum_holds_after_the_cluster_gives_up_on_a_replica() {
    let mut shard = Shard::start(1).await;
    let url = with(&shard.cluster.url(), "wait_for_replicas=1");
    let strict = open(&url);
    one(&strict).await.unwrap();
    shard.cluster.nodes[shard.replicas[0]].process.crash().await;
    one(&open(&shard.cluster.url())).await.unwrap();
    for store in [strict.clone().retry_for(Duration::ZERO), once(&url)] {
        assert_fails(one(&store).await, ErrorKind::Unavailable, "`wait_for_replicas` is 1");
    }

    shard.cluster.nodes[shard.replicas[0]].process.restart().await;
    one(&strict).await.unwrap();
}
