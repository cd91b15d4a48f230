//! Keys, rows, users and stores that a hybrid counter may meet.

use tower_coalesce::store::{Any, ErrorKind};

use crate::common::DeadPort;
use crate::common::checks::{fails_at_once, one};
use crate::common::postgres::Server;
use crate::common::redis::{Site, VOLATILE};

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn key_that_holds_no_integer_is_refused_and_kept() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    let redis = site.store().hybrid(true);
    // Lua would read most of these as numbers.
    for text in ["text", "", "1.5", "1e3", "0x10", " 5", "007", "-", "9223372036854775808"] {
        site.run::<()>(&["SET", "clock", text]).await;
        assert_eq!(fails_at_once(&redis, "not an integer").await.kind(), ErrorKind::BadCounter);
        assert_eq!(site.run::<String>(&["GET", "clock"]).await, text);
    }

    site.run::<()>(&["LPUSH", "list", "item"]).await;
    let error = fails_at_once(&redis.sequence("list").unwrap(), "WRONGTYPE").await;
    assert_eq!(error.kind(), ErrorKind::BadCounter);
    assert_eq!(site.run::<u64>(&["LLEN", "list"]).await, 1);
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn key_keeps_its_expiry_and_outlives_it() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    let redis = site.store().hybrid(true);
    site.run::<()>(&["SET", "clock", "5", "EX", "3600"]).await;
    let first = one(&redis).await.unwrap();
    assert!(site.run::<i64>(&["TTL", "clock"]).await > 0);

    site.run::<()>(&["PEXPIRE", "clock", "0"]).await;
    assert!(one(&redis).await.unwrap() > first);
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn user_who_may_not_run_the_script_is_told_so() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    let redis = site.store().hybrid(true);
    for rule in ["-@scripting", "-time", "-incrby"] {
        site.run::<()>(&["ACL", "SETUSER", "default", "+@all"]).await;
        site.run::<()>(&["SET", "clock", "5"]).await;
        site.run::<()>(&["ACL", "SETUSER", "default", "+@all", rule]).await;
        let error = fails_at_once(&redis, "script").await;
        assert_eq!(error.kind(), ErrorKind::Denied, "{rule}: {error:#}");
        assert!(site.run::<u64>(&["GET", "clock"]).await < 10, "{rule}: the counter has jumped");
    }

    for rule in ["-@scripting", "-time", "-incrby"] {
        site.run::<()>(&["ACL", "SETUSER", "default", "+@all", rule]).await;
        assert_eq!(redis.check().await.unwrap_err().kind(), ErrorKind::Denied, "{rule}");
    }

    site.run::<()>(&["ACL", "SETUSER", "default", "+@all", "-set"]).await;
    redis.check().await.unwrap();
    assert!(one(&redis).await.unwrap() > 1 << 58);
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn missing_row_stays_an_error() {
    let server = Server::new().await;
    server.sql("DELETE FROM counters").await;
    let postgres = server.store().hybrid(true);
    let error = fails_at_once(&postgres, r#"no counter is named "orders""#).await;
    assert_eq!(error.kind(), ErrorKind::NoCounter);
    assert_eq!(postgres.check().await.unwrap_err().kind(), ErrorKind::NoCounter);
    assert_eq!(server.sql("SELECT count(*) FROM counters").await, "0");
}

#[test]
fn stores_without_a_clock_can_only_be_plain() {
    let port = DeadPort::new();
    for scheme in ["etcd+http", "timelock+http"] {
        let store = Any::new(&port.url(scheme), "clock").unwrap().hybrid(false).unwrap();
        assert_eq!(store.hybrid(true).unwrap_err().kind(), ErrorKind::Unsupported);
    }
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn server_that_withholds_time_is_denied_with_a_hint() {
    let site = Site::new();
    let _server = site.start(&["--rename-command", "TIME", ""]).await;
    let error = fails_at_once(&site.store().hybrid(true), "INCRBY and TIME").await;
    assert_eq!(error.kind(), ErrorKind::Denied);
}
