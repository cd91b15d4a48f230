//! A server or a user that lacks what the fence needs is never served without a fence.

use std::time::Duration;

use tower_coalesce::store::ErrorKind;

use crate::cluster::Shard;
use crate::common::checks::{PASSWORD, assert_fails, one};
use crate::common::redis::{Server, Site, sentinel_url};
use crate::load::Load;
use crate::{open, sentinel, with};

/// Adds the user `app`, who may run everything but `denied`.
async fn add_user(servers: &[Server], denied: &str) {
    for server in servers {
        server.site.add_user(&format!("app reset on >{PASSWORD} ~* &* +@all {denied}")).await;
    }
}

fn as_app(url: &str) -> String {
    url.replace("://:", "://app:")
}

async fn assert_denied(url: &str, cause: &str) {
    assert_fails(one(&open(url)).await, ErrorKind::Denied, cause);
    assert_fails(open(url).check().await, ErrorKind::Denied, cause);
}

/// The error names the setting that gives up the fence, and that setting works.
async fn assert_needs_wait(url: &str) {
    assert_denied(url, "wait_for_replicas=0").await;
    one(&open(&with(url, "wait_for_replicas=0"))).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn sentinel_primary_without_wait_is_refused() {
    let (primary, sentinel) = (Site::new(), Site::new());
    let _primary = primary.start(&["--rename-command", "WAIT", ""]).await;
    let _sentinel = sentinel.start_sentinel(primary.port.number(), "").await;
    assert_needs_wait(&sentinel_url(&[sentinel.port.number()])).await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn cluster_user_without_wait_or_the_list_of_replicas_is_refused() {
    let Shard { cluster, .. } = Shard::start(1).await;
    add_user(&cluster.nodes, "-wait").await;
    assert_needs_wait(&as_app(&cluster.url())).await;
    add_user(&cluster.nodes, "-cluster|slots").await;
    assert_denied(&as_app(&cluster.url()), "CLUSTER SLOTS").await;
}

/// Another node names the primary, but only the primary's own list of replicas is safe to use.
#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn cluster_user_whom_only_the_primary_denies_the_list_gets_no_unfenced_value() {
    let shard = Shard::start(1).await;
    add_user(&shard.cluster.nodes, "+wait").await;
    add_user(&shard.cluster.nodes[shard.primary..=shard.primary], "-cluster|slots").await;
    let [_, other_node_first] = shard.urls();
    assert_denied(&as_app(&other_node_first), "CLUSTER SLOTS").await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn sentinel_user_without_the_list_of_replicas_is_refused() {
    let setup = sentinel::start(2, Duration::ZERO).await;
    add_user(&setup.sentinels, "-sentinel +sentinel|get-master-addr-by-name").await;
    let url = with(&setup.url(), "sentinel_username=app");
    assert_denied(&url, "SENTINEL REPLICAS").await;
    one(&open(&with(&url, "wait_for_replicas=0"))).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn user_without_info_and_config_has_the_whole_fence() {
    let setup = sentinel::start(3, sentinel::AHEAD).await;
    add_user(&setup.servers, "-@dangerous").await;
    let urls = sentinel::urls(&setup).map(|url| as_app(&url));
    open(&urls[0]).check().await.unwrap();
    let load = Load::start(&urls).await;
    sentinel::fail_over_under(&load, &setup).await;
}
