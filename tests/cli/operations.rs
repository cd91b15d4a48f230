use std::time::{Duration, SystemTime};

use axum::extract::Request;
use axum::middleware::map_request;
use tempfile::tempdir;
use tower_coalesce::Timestamp;
use tower_coalesce::store::Any;

use crate::common::checks::{PASSWORD, one};
use crate::common::{DeadPort, oracle, postgres, redis, serve};
use crate::{at, command, exits, fails, result, sqlite_url};

/// What an operator does after the counter `commits` was lost.
async fn recovers(url: &str) {
    fails(1, at(url, "get commits"), "error").await;
    fails(1, at(url, "raise commits 100"), "--new").await;
    let raised = result(at(url, "raise commits 100 --new")).await;
    assert_eq!(raised, r#""commits" did not exist, and is now at 100"#);
    assert_eq!(one(&Any::new(url, "commits").unwrap()).await.unwrap(), 101);

    let raised = result(at(url, "raise commits 500")).await;
    assert_eq!(raised, r#""commits" was at 101, and is now at 500"#);
    assert!(result(at(url, "raise commits 7 --new")).await.ends_with("now at 500"));
    assert!(result(at(url, "create commits")).await.contains("already exists"));
    assert!(result(at(url, "check commits --above 500")).await.contains("passed"));
    fails(1, at(url, "check commits --above 501"), "would repeat").await;
    result(at(url, "check commits --above 501 --hybrid")).await;
    fails(1, at(url, "get commits --time"), "not a hybrid value").await;
    assert_eq!(result(command(&format!("get commits --url {url}"))).await, "500");

    // A mistyped name neither succeeds nor leaves a counter behind.
    fails(1, at(url, "raise comits 900"), "nothing was raised").await;
    fails(1, at(url, "check comits --above 1"), "comits").await;
    fails(1, at(url, "get comits"), "comits").await;

    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(1_700_000_000_123);
    let hybrid = Timestamp::from_hybrid_time(time).unwrap();
    result(at(url, &format!("raise commits {hybrid}"))).await;
    assert_eq!(result(at(url, "get commits --time")).await, "2023-11-14T22:13:20.123Z");

    fails(1, at(url, &format!("raise commits {}", i64::MAX)), "no value would be left").await;
    result(at(url, &format!("raise commits {}", i64::MAX - 1))).await;
    one(&Any::new(url, "commits").unwrap()).await.unwrap();
    fails(1, at(url, "check commits"), "maximum").await;
}

#[tokio::test]
async fn operates_sqlite() {
    let directory = tempdir().unwrap();
    let url = &sqlite_url(&directory);
    fails(1, at(url, "check a"), "the file does not exist").await;
    recovers(url).await;
    assert_eq!(result(at(url, "create a")).await, r#""a" was created; it is a plain counter at 0"#);
    assert!(result(at(url, "check a --hybrid")).await.contains("at 0, until a client"));

    // The database file alone holds what `create` did.
    let copy = tempdir().unwrap();
    std::fs::copy(directory.path().join("counters.db"), copy.path().join("counters.db")).unwrap();
    assert_eq!(result(at(&sqlite_url(&copy), "get a")).await, "0");
}

#[tokio::test]
async fn errors_advise_the_subcommand_and_not_the_method() {
    let directory = tempdir().unwrap();
    let url = &sqlite_url(&directory);
    result(at(url, "create a")).await;
    fails(1, at(url, "get b"), "`raise --new`").await;
    fails(1, at(url, "check a --above 1"), "`raise`").await;
}

#[tokio::test]
async fn failed_raise_leaves_no_counter_at_zero() {
    let directory = tempdir().unwrap();
    let schema = "CREATE TABLE counters (name text PRIMARY KEY, last bigint CHECK (last < 100))";
    let database = rusqlite::Connection::open(directory.path().join("counters.db")).unwrap();
    database.execute_batch(schema).unwrap();
    fails(1, at(&sqlite_url(&directory), "raise a 100 --new"), "CHECK").await;
    fails(1, at(&sqlite_url(&directory), "get a"), "no counter is named").await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn shows_a_servers_error_once() {
    let site = redis::Site::new();
    let _server = site.start(redis::VOLATILE).await;
    site.run::<()>(&["ACL", "SETUSER", "default", "-eval"]).await;
    let (_, stderr) = exits(1, &mut at(&site.url(), "check ids")).await;
    assert_eq!(stderr.matches("no permissions").count(), 1, "{stderr}");
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn operates_redis() {
    let site = redis::Site::new();
    let (_server, url) = (site.start(redis::DURABLE).await, &site.url());
    fails(1, at(url, "check a"), "`raise --new`").await;
    assert!(result(at(url, "create a")).await.ends_with("a plain counter at 0"));
    recovers(url).await;

    site.run::<()>(&["CONFIG", "SET", "appendfsync", "no"]).await;
    for advice in ["appendfsync", "--hybrid", "`?assume_safe=true`"] {
        fails(1, at(url, "check a"), advice).await;
    }
    result(at(&format!("{url}?assume_safe=true"), "check a")).await;
    assert!(result(at(url, "check b")).await.contains("will start as a hybrid counter"));
    assert!(result(at(url, "create b")).await.contains("was created; it is a hybrid counter"));
    assert!(result(at(url, "check b")).await.contains("passed the check; it is a hybrid counter"));
    fails(1, at(&url.replace(PASSWORD, "hunter22"), "get commits"), "error").await;
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn operates_postgres() {
    let server = postgres::Server::new().await;
    let url = &postgres::app_url(server.port.number());
    recovers(url).await;

    let pairs = format!("host=127.0.0.1 port={} user=test dbname=postgres", server.port.number());
    result(at(url, "create commits --table public.other")).await;
    result(at(&pairs, "raise commits 9 --table public.other")).await;
    assert_eq!(server.sql("SELECT last FROM other").await, "9");
    let quoted = format!("'jdbc:postgresql{}?schema=missing'", url.trim_start_matches("postgres"));
    assert_eq!(result(at(&quoted, "get commits --table public.other")).await, "9");
}

#[tokio::test]
async fn sends_timelock_the_token_from_the_environment() {
    let state = tempdir().unwrap();
    let check_token = async |request: Request| {
        assert_eq!(request.headers()["authorization"], format!("Bearer {PASSWORD}"));
        request
    };
    let live = serve(oracle::app(state.path()).unwrap().layer(map_request(check_token))).await;
    let dead = DeadPort::new();
    let mut get = at(&format!("{}, timelock+{live}", dead.url("timelock+http")), "get commits");
    get.env("COALESCE_TOKEN", PASSWORD);
    assert_eq!(result(get).await, "1");
}
