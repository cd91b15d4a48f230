//! `wait_for_replicas`, and the set-ups that `check` refuses without it.

use std::time::Duration;

use futures::future::join_all;
use tower_coalesce::Timestamp;
use tower_coalesce::store::{ErrorKind, Redis};

use crate::common::checks::{PASSWORD, assert_fails, fails_at_once, one};
use crate::common::redis::{DURABLE, SERVICE, Site, VOLATILE, call_tenants, sentinel_url};
use crate::common::{PATIENCE, Process, until};

async fn start_primary() -> (Site, Process) {
    let site = Site::new();
    let server = site.start(&[DURABLE, &["--repl-diskless-sync-delay", "0"]].concat()).await;
    (site, server)
}

/// Returns once the replica has received a write.
async fn start_replica(primary: &Site) -> (Site, Process) {
    let site = Site::new();
    let server = site.start(VOLATILE).await;
    site.follow(primary.port.number()).await;
    let is_linked = async || site.field("master_link_status").await.is_some_and(|it| it == "up");
    until("the replica is attached", is_linked).await;
    let key = site.port.number().to_string();
    primary.run::<()>(&["SET", &key, "1"]).await;
    site.until_it_has(&key).await;
    (site, server)
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn no_values_while_the_only_replica_is_down() {
    let (primary, _server) = start_primary().await;
    let (_site, replica) = start_replica(&primary).await;
    let url = format!("{}?wait_for_replicas=1&assume_safe=true", primary.url());
    let cause = "0 answered in 400 ms, and `wait_for_replicas` is 1";
    for is_hybrid in [false, true] {
        let store = Redis::new(&url, "clock").unwrap().hybrid(is_hybrid);
        store.create().await.unwrap();
        let before = one(&store).await.unwrap();

        // The primary still counts a frozen replica as online, so only the second wait can tell.
        replica.freeze().await;
        let once = store.clone().retry_for(Duration::ZERO);
        assert_fails(one(&once).await, ErrorKind::Unavailable, cause);
        assert_fails(once.raise_to(Timestamp::new(9)).await, ErrorKind::Unavailable, cause);
        one(&store.clone().wait_for_replicas(0)).await.unwrap();

        replica.wake();
        assert!(one(&store).await.unwrap() > before);
    }
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn write_from_before_the_replica_attached_is_rejected() {
    let ((primary, _server), replica) = (start_primary().await, Site::new());
    let _replica = replica.start(VOLATILE).await;
    let store = primary.store().hybrid(true).wait_for_replicas(1);
    let once = store.timeout(Duration::from_secs(10)).retry_for(Duration::ZERO);
    // The write runs when the first wait has timed out. The replica arrives during the second wait.
    let attach = async {
        primary.until_it_has("clock").await;
        replica.follow(primary.port.number()).await;
    };
    let (result, ()) = tokio::join!(one(&once), attach);
    assert_fails(result, ErrorKind::Unavailable, "too few replicas");
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn tenants_share_their_waits_but_not_their_failures() {
    let (primary, _server) = start_primary().await;
    let _replica = start_replica(&primary).await;
    primary.run::<()>(&["SET", "clock", "text"]).await;
    let store = primary.store().wait_for_replicas(1).timeout(PATIENCE);
    let (broken, tenants) = tokio::join!(one(&store), call_tenants(&store, 1_000).join_all());
    assert_fails(broken, ErrorKind::BadCounter, "not an integer");
    assert!(tenants.into_iter().all(|value| value.unwrap() > 1 << 58));
    let waits = primary.calls("wait").await;
    assert!((2..100).contains(&waits), "{waits} waits");
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn clone_with_a_short_timeout_does_not_shorten_the_waits_of_others() {
    let (primary, _server) = start_primary().await;
    let (_site, replica) = start_replica(&primary).await;
    let patient = primary.store().wait_for_replicas(1).timeout(PATIENCE).retry_for(Duration::ZERO);
    let impatient = patient.clone().timeout(Duration::from_millis(100));
    one(&patient).await.unwrap();

    replica.freeze().await;
    let give_up = async {
        assert_eq!(one(&impatient).await.unwrap_err().kind(), ErrorKind::Unavailable);
        replica.wake();
    };
    tokio::join!(one(&patient), give_up).0.unwrap();
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn withheld_wait_is_denied() {
    let site = Site::new();
    let _server = site.start(&["--rename-command", "WAIT", ""]).await;
    let store = site.store().hybrid(true).wait_for_replicas(1);
    assert_eq!(fails_at_once(&store, "cannot run WAIT").await.kind(), ErrorKind::Denied);
    assert_fails(store.check().await, ErrorKind::Denied, "cannot run WAIT");
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn check_refuses_a_fence_that_is_no_majority_or_cannot_be_passed() {
    let ((primary, _server), sentinel) = (start_primary().await, Site::new());
    let _sentinel = sentinel.start_sentinel(primary.port.number(), "").await;
    let url = sentinel_url(&[sentinel.port.number()]);
    let store = primary.store().hybrid(true).wait_for_replicas(1);
    for store in [Redis::new(&url, "clock").unwrap(), store.clone()] {
        let result = store.retry_for(Duration::ZERO).check().await;
        assert_fails(result, ErrorKind::Unavailable, "too few replicas");
    }

    let _replicas = join_all([(); 2].map(|()| start_replica(&primary))).await;
    store.check().await.unwrap();
    let _third = start_replica(&primary).await;
    assert_fails(store.check().await, ErrorKind::Unsafe, "set it to 2");
    for replicas in [0, 2] {
        store.clone().wait_for_replicas(replicas).check().await.unwrap();
    }
    primary.add_user("default -info").await;
    store.check().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn check_refuses_an_unfenced_primary_that_sentinels_watch() {
    let ((primary, _server), sentinel) = (start_primary().await, Site::new());
    let _replica = start_replica(&primary).await;
    let store = primary.store().hybrid(true);
    store.check().await.unwrap();

    let login = format!("sentinel auth-pass {SERVICE} {PASSWORD}");
    let _sentinel = sentinel.start_sentinel(primary.port.number(), &login).await;
    until("the Sentinel has subscribed", async || primary.info("pubsub_channels").await > 0).await;
    assert_fails(primary.store().check().await, ErrorKind::Unsafe, "Sentinels watch");
    for replicas in [0, 1] {
        store.clone().wait_for_replicas(replicas).check().await.unwrap();
    }

    primary.run::<()>(&["CONFIG", "SET", "min-replicas-to-write", "1"]).await;
    assert_fails(store.check().await, ErrorKind::Unsafe, "redis+sentinel://");
    primary.add_user("default -info -config").await;
    assert_fails(store.check().await, ErrorKind::Unsafe, "redis+sentinel://");
    let uncounted = store.clone().wait_for_replicas(1).check().await;
    assert_fails(uncounted, ErrorKind::Unsafe, "cannot be counted");
    primary.add_user("default -pubsub").await;
    store.check().await.unwrap();
}
