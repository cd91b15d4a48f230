//! What each store makes of the text that it is built from.

mod parameters;
mod postgres;
mod redis;
mod secrets;
mod settings;

use std::fmt::Debug;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tower_coalesce::store::{Error, ErrorKind, Etcd, Postgres, Redis, TimeLock};

use crate::common::DeadPort;
use crate::common::checks::{PASSWORD, assert_fails, fails_at_once};

#[track_caller]
fn refused(result: Result<impl Debug, Error>, cause: &str) {
    assert_fails(result, ErrorKind::Config, cause);
}

#[track_caller]
fn has_servers(result: Result<impl Debug, Error>, servers: &[&str]) {
    let shown = format!("{:?}", result.unwrap());
    assert!(
        shown.contains(&format!("servers: {servers:?}")) && !shown.contains(PASSWORD),
        "{shown}"
    );
}

/// Starts a server that refuses each login as PostgreSQL does, with the message that `message` makes
/// of the client's first packet. Returns the port.
async fn refusing_postgres(
    code: &'static str,
    message: impl Fn(&[u8]) -> String + Send + 'static,
) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut buffer = [0; 4096];
            let mut read = client.read(&mut buffer).await.unwrap();
            // A request for TLS.
            if read == 8 {
                client.write_all(b"N").await.unwrap();
                read = client.read(&mut buffer).await.unwrap();
            }
            let fields = format!("SFATAL\0VFATAL\0C{code}\0M{}\0\0", message(&buffer[..read]));
            let length = u32::try_from(fields.len() + 4).unwrap().to_be_bytes();
            _ = client.write_all(&[b"E", &length[..], fields.as_bytes()].concat()).await;
        }
    });
    port
}

#[test]
fn http_urls_are_read_as_typed() {
    let urls = [" HTTP://a:1/ ", "http://b:2,http://[::1]:3/, Http://c,"];
    let servers = ["a:1", "b:2", "[::1]:3", "c:80"];
    has_servers(Etcd::new(urls, "k").map(|etcd| etcd.login("root", PASSWORD)), &servers);
    has_servers(TimeLock::new(urls, "k").map(|timelock| timelock.token(PASSWORD)), &servers);
}

#[test]
fn bad_http_url_is_refused_with_the_right_form() {
    for (url, cause) in [
        ("", "http://HOST:PORT"),
        ("127.0.0.1:1", "must start with http://"),
        ("root:hunter2@a:1", "http://HOST:PORT"),
        ("ftp://root:hunter2@a:1", "http://HOST:PORT"),
        ("http://a:1,b:2", "http://HOST:PORT"),
        ("http://", "http://HOST:PORT"),
        ("http://a:1/#token=hunter2", "no fragment"),
        ("http://a:99999", "port"),
        ("http://root:hunter2", "port"),
    ] {
        refused(Etcd::new([url], "k"), cause);
        refused(TimeLock::new([url], "k"), cause);
    }
    for url in ["http://root:hunter2@a:1", "http://hunter2@a:1", "http://root:1/#,hunter2@a:1"] {
        refused(TimeLock::new([url], "k"), "cannot hold credentials");
    }
    refused(Etcd::new(["http://hunter2@a:1"], "k"), "http://USER:PASSWORD@HOST:PORT");
    refused(Etcd::new(["http://u:1/hunter2@a"], "k"), "percent-encode the password");
    has_servers(Etcd::new(["http://u:x@#,hunter2@a:1,http://b"], "k"), &["a:1", "b:80"]);
    refused(Etcd::new(["http://u:hunter2@a,http://u:x@b"], "k"), "different logins");
    refused(Etcd::new(["http://a:1/v3"], "k"), "must be http://HOST:PORT");
    refused(Etcd::new([""; 0], "k"), "no server");
    refused(TimeLock::new([""; 0], "k"), "no server");
}

#[test]
fn password_is_never_taken_for_a_host() {
    for password in ["1#hunter2", "1/hunter2", "1?hunter2", "x@hunter2", "x,hunter2"] {
        has_servers(Redis::new(&format!("redis://:{password}@a"), "k"), &["a:6379"]);
        let url = format!("postgres://u:{password}@a,[::1]:1/db");
        has_servers(Postgres::new(&url, "k"), &["a:5432", "[::1]:1"]);
    }
}

#[test]
fn bad_redis_url_is_refused_with_the_right_form() {
    for (url, cause) in [
        ("127.0.0.1:6379", "must be redis://"),
        ("http://:hunter2@a", "must be redis://"),
        ("redis://:hunter2", "must be redis://"),
        ("redis://:hunter2@a/zero", "database"),
        ("redis://:x@hunter2/y@a", "%40"),
        ("redis://:hunter2%ff@a", "%25"),
        ("redis://hunter2@a", "no password"),
        ("redis://a?ssl=true", "`ssl` is not supported; for TLS, write rediss"),
        ("redis://a?tls=1", "`tls` is not supported"),
        ("rediss://a?ssl=false", "`ssl` must be true"),
        ("rediss://a?ssl_cert_reqs=none", "`ssl_cert_reqs` must be required"),
        ("rediss://a?ssl_ca_certs=ca.pem", "`ssl_ca_certs` is not supported; use `Tls`"),
        ("rediss://:hunter2@a/#insecure", "remove what follows its #"),
        ("redis://a:1,b:2", "one server"),
        ("redis://a,redis://:hunter2@b", "one server"),
    ] {
        refused(Redis::new(url, "k"), cause);
    }
}

#[test]
fn bad_postgres_url_is_refused_with_the_right_form() {
    for (url, cause) in [
        ("", "postgres://USER"),
        ("127.0.0.1:5432", "postgres://USER"),
        ("u:hunter2@a/db?sslmode=require", "postgres://USER"),
        ("mysql://u:hunter2@a/db?x=y", "postgres://USER"),
        ("postgres://u:hunter2", "port"),
        ("postgres://u:hunter2@/db", "postgres://USER"),
        ("host=a password=x hunter2", "postgres://USER"),
        ("host=a password='hunter2", "postgres://USER"),
        ("host=a,b,c port=1,2", "differ in length"),
        ("postgres://u:hunter2@a?sslmod=require", "`sslmod` is unknown"),
        ("postgres://u:hunter2@a?sslmode=on", "`sslmode` must be"),
    ] {
        refused(Postgres::new(url, "k"), cause);
    }
}

#[test]
fn name_that_the_store_cannot_hold_is_refused() {
    let timelock = TimeLock::new(["http://a"], "k").unwrap();
    for namespace in ["", "a/../b", "a b", "a?b", "leader", "注文"] {
        let cause = format!("bad namespace {namespace:?}");
        refused(TimeLock::new(["http://a"], namespace), &cause);
        refused(timelock.sequence(namespace), &cause);
    }
    refused(Etcd::new(["http://a"], ""), "key is empty");
    refused(Postgres::new("host=a", "a\0b"), r#"bad counter name "a\0b""#);
}

#[tokio::test]
async fn unreachable_server_is_named_without_its_secret() {
    let (dead, once) = (DeadPort::new(), Duration::ZERO);
    let server = format!("127.0.0.1:{}", dead.number());
    let cause = |store| format!("{store} at {server}: cannot connect: Connection refused");
    let redis = Redis::new(&format!("redis://:{PASSWORD}@{server}"), "k").unwrap();
    fails_at_once(&redis.retry_for(once), &cause("Redis")).await;
    let postgres = Postgres::new(&format!("postgres://u:{PASSWORD}@{server}"), "k").unwrap();
    fails_at_once(&postgres.retry_for(once), &cause("PostgreSQL")).await;
    let etcd = Etcd::new([dead.url("http")], "k").unwrap().login("root", PASSWORD);
    fails_at_once(&etcd.retry_for(once), &cause("etcd")).await;
    let timelock = TimeLock::new([dead.url("http")], "k").unwrap().token(PASSWORD);
    fails_at_once(&timelock.retry_for(once), &cause("TimeLock")).await;
}

#[test]
#[cfg(not(feature = "tls"))]
fn url_that_demands_tls_names_the_missing_feature() {
    let cause = "the feature `tls`";
    refused(Redis::new("rediss://:hunter2@a", "k"), cause);
    refused(Etcd::new(["http://a", "https://b"], "k"), cause);
    refused(TimeLock::new(["https://a"], "k"), cause);
    for query in ["sslmode=require", "sslmode=verify-full", "sslrootcert=system", "ssl=true"] {
        refused(Postgres::new(&format!("postgres://u:hunter2@a?{query}"), "k"), cause);
    }
}
