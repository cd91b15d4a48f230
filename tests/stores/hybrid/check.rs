//! What `check` asks of a server when the counter is hybrid.

use std::time::Duration;

use tower_coalesce::store::{self, ErrorKind, Postgres};

use super::{HOUR, ahead};
use crate::common::checks::assert_fails;
use crate::common::postgres::{Server, app_url};
use crate::common::redis::{DURABLE, Site, VOLATILE};
use crate::common::{DeadPort, PATIENCE, until};

const HALF_A_SECOND: Duration = Duration::from_millis(500);
/// Over a second, however slowly the test runs.
const HALF_A_MINUTE: Duration = Duration::from_secs(30);

#[track_caller]
fn assert_unsafe(result: Result<(), store::Error>, cause: &str) {
    // The message itself must name the cause, without its sources.
    assert!(result.as_ref().is_err_and(|error| error.to_string().contains(cause)), "{result:?}");
    assert_fails(result, ErrorKind::Unsafe, cause);
}

async fn set_key(site: &Site, lead: Duration) {
    site.run(&["SET", "clock", &ahead(lead).to_string()]).await
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis_needs_no_log_and_is_left_as_it_was() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    assert_unsafe(site.store().hybrid(false).check().await, "appendonly");
    site.store().check().await.unwrap();
    let redis = site.store().hybrid(true);
    redis.check().await.unwrap();
    assert_eq!(site.run::<u64>(&["DBSIZE"]).await, 0);

    for last in ["5", "-9000000000000000000"] {
        site.run::<()>(&["SET", "clock", last]).await;
        redis.check().await.unwrap();
        assert_eq!(site.run::<String>(&["GET", "clock"]).await, last);
    }
    site.run::<()>(&["SET", "clock", "text"]).await;
    assert_eq!(redis.check().await.unwrap_err().kind(), ErrorKind::BadCounter);
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis_may_hide_its_settings_unless_the_counter_is_ahead() {
    // Managed services do either.
    for is_renamed in [true, false] {
        let site = Site::new();
        let rename: &[_] = if is_renamed { &["--rename-command", "CONFIG", "hidden"] } else { &[] };
        let _server = site.start(&[DURABLE, rename].concat()).await;
        if !is_renamed {
            site.run::<()>(&["ACL", "SETUSER", "default", "-config"]).await;
        }
        assert_unsafe(site.store().hybrid(false).check().await, "CONFIG");
        site.store().hybrid(true).check().await.unwrap();

        set_key(&site, HOUR).await;
        assert_unsafe(site.store().hybrid(true).check().await, "ahead");
    }
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis_counter_that_is_ahead_needs_a_durable_server() {
    let site = Site::new();
    let _server = site.start(DURABLE).await;
    let redis = site.store().hybrid(true);
    set_key(&site, HALF_A_MINUTE).await;
    redis.check().await.unwrap();

    site.run::<()>(&["CONFIG", "SET", "appendfsync", "everysec"]).await;
    assert_unsafe(redis.check().await, "ahead");
    set_key(&site, HALF_A_SECOND).await;
    redis.check().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis_counter_that_is_ahead_must_have_no_replica() {
    let (site, replica) = (Site::new(), Site::new());
    let _servers = tokio::join!(site.start(DURABLE), replica.start(VOLATILE));
    replica.follow(site.port.number()).await;
    until("the replica is attached", async || site.info("connected_slaves").await == 1).await;
    let redis = site.store().hybrid(true);
    redis.check().await.unwrap();

    set_key(&site, HOUR).await;
    assert_unsafe(redis.check().await, "ahead");
    assert_fails(redis.check().await, ErrorKind::Unsafe, "replica");
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis_replica_is_refused() {
    let (site, primary) = (Site::new(), DeadPort::new());
    let _server = site.start(VOLATILE).await;
    site.follow(primary.number()).await;
    for is_read_only in ["yes", "no"] {
        site.run::<()>(&["CONFIG", "SET", "replica-read-only", is_read_only]).await;
        assert_unsafe(site.store().hybrid(true).retry_for(Duration::ZERO).check().await, "replica");
    }
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn postgres_needs_no_fsync_unless_the_counter_is_ahead() {
    let server = Server::new().await;
    let set = async |lead| server.sql(&format!("UPDATE counters SET last = {}", ahead(lead))).await;
    let rights = "ALTER ROLE app NOSUPERUSER; GRANT SELECT, UPDATE ON counters TO app; \
                  REVOKE ALL ON pg_settings FROM PUBLIC";
    server.sql(rights).await;
    let plain = Postgres::new(&app_url(server.port.number()), "orders").unwrap();
    let hybrid = plain.clone().hybrid(true);
    set(HOUR).await;
    hybrid.check().await.unwrap();

    server.set("fsync", "off").await;
    set(HALF_A_MINUTE).await;
    assert_unsafe(hybrid.check().await, "ahead");
    set(HALF_A_SECOND).await;
    hybrid.check().await.unwrap();

    server.sql("UPDATE counters SET last = 5").await;
    assert_unsafe(plain.check().await, "fsync");
    hybrid.check().await.unwrap();
    assert_eq!(server.sql("SELECT last FROM counters").await, "5");
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn postgres_standby_is_refused() {
    let primary = Server::new().await;
    let standby = Server::standby_of(primary.port.number()).await;
    let store = standby.store().hybrid(true).timeout(PATIENCE);
    assert_unsafe(store.check().await, "read-only");
    assert_unsafe(store.assume_safe(true).check().await, "read-only");
}
