//! The parts of a Redis URL that other clients read.

use tower_coalesce::Timestamp;
use tower_coalesce::store::{Any, Redis};

use super::{has_servers, refused};
use crate::common::checks::{PASSWORD, one};
use crate::common::redis::{DURABLE, Site};

#[test]
fn part_that_could_pick_another_counter_is_refused() {
    for (url, cause) in [
        ("redis://a?db=3", "`db` differs from the path"),
        ("redis://a/2?db=3", "`db` differs from the path"),
        ("redis://a/2?db=0", "`db` differs from the path"),
        ("redis://a?%64b=3", "`db` differs from the path"),
        ("redis+sentinel://a/main?db=3", "`db` differs from the path"),
        ("redis://a/2?db=3&db=2", "two values for `db`"),
        ("redis://a?timeout=1&DB=3", "`DB`"),
        ("redis://a?db_index=3", "`db_index`"),
        ("redis://a/1?host=b", "`host`"),
        ("redis://a?port=6380", "`port`"),
        ("redis://a?unix_socket_path=/r.sock", "`unix_socket_path`"),
        ("redis://a?namespace=app", "`namespace`"),
        ("redis://a?name=main", "`name`"),
        ("redis://a?sentinels=b", "`sentinels`"),
        ("redis://a?cluster=true", "`cluster`"),
        ("redis://a#3", "follows its #"),
        ("redis://a/1#?db=3", "follows its #"),
        ("unix:///r.sock?db=3&db=4", "two values for `db`"),
        ("unix:///r.sock?pass=hunter2#x&db=3", "follows its #"),
    ] {
        refused(Redis::new(url, "k"), cause);
    }
    for url in ["redis://a/3/4", "redis://a/3;db=4"] {
        refused(Redis::new(url, "k"), "must be redis://");
    }
}

#[test]
fn part_that_is_harmless_or_agrees_is_accepted() {
    for tail in [
        "?db=0",
        "?db=",
        "/3?db=03",
        "//3/",
        ":",
        "?ssl=false&ssl_check_hostname=true&ssl_cert_reqs=required&ssl_keyfile=",
        "?protocol=resp3",
    ] {
        has_servers(Redis::new(&format!("redis://:{PASSWORD}@a{tail}"), "k"), &["a:6379"]);
    }
    let url = "unix:///run/a@1/r.sock?db=3&db=3&pass=hunter2@";
    has_servers(Redis::new(url, "k"), &["/run/a@1/r.sock"]);
}

#[test]
fn sentinel_and_cluster_urls_list_their_servers() {
    for (url, servers) in [
        ("redis+sentinel://a,b:1,[::1],[::1]:2/main", ["a:26379", "b:1", "[::1]:26379", "[::1]:2"]),
        (" Redis+Cluster://a, b:1,[::1],[::1]:2/0/", ["a:6379", "b:1", "[::1]:6379", "[::1]:2"]),
    ] {
        has_servers(Redis::new(url, "k"), &servers);
        has_servers(Any::new(&url.replace("://", "://app:hunter2@"), "k"), &servers);
    }
    let url = "redis+sentinel://a/main/3?sentinel_username=u&sentinel_password=hunter2@";
    has_servers(Redis::new(url, "k"), &["a:26379"]);
}

#[test]
fn bad_sentinel_or_cluster_url_is_refused_with_the_right_form() {
    for (url, cause) in [
        ("redis+sentinel://a", "[,HOST…]/SERVICE[/DATABASE]"),
        ("redis+sentinel://a/main/x", "database is not a number"),
        ("redis+sentinel://a/main&sentinel_password=hunter2", "name of a service"),
        ("redis+sentinel://a/main?password=hunter2", "`password` is unknown"),
        ("redis+sentinel://a/main?sentinel_username=u", "no `sentinel_password`"),
        ("redis+sentinel://a/main,redis+sentinel://b/main", "the scheme written once"),
        ("redis+cluster://a/3", "only database 0"),
        ("redis+cluster://a?sentinel_password=hunter2", "`sentinel_password` is unknown"),
        ("redis+cluster://", "[:PORT][,HOST…]"),
        ("redis+cluster://a,,b", "[:PORT][,HOST…]"),
        ("redis+cluster://a:99999", "[:PORT][,HOST…]"),
        ("redis+cluster://::1:7000", "[:PORT][,HOST…]"),
        ("redis://:hunter2@a,b", "use redis+sentinel://"),
    ] {
        refused(Redis::new(url, "k"), cause);
    }
}

#[test]
fn bad_fence_is_refused_in_every_form() {
    for url in ["redis://a", "unix:///r.sock", "redis+sentinel://a/main", "redis+cluster://a"] {
        Redis::new(&format!("{url}?wait_for_replicas=2"), "k").unwrap();
        for query in [
            "wait_for_replicas",
            "wait_for_replicas=-1",
            "wait_for_replicas=all",
            "wait_for_replicas=1&wait_for_replicas=2",
        ] {
            refused(Redis::new(&format!("{url}?{query}"), "k"), "wait_for_replicas");
        }
    }
}

#[test]
fn user_without_a_password_needs_a_colon() {
    refused(Redis::new("redis://hunter2@a", "k"), "USER:@HOST for `password_with`");
    has_servers(Redis::new("redis://app:@a", "k"), &["a:6379"]);
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn protocol_3_needs_no_hello() {
    let site = Site::new();
    let _server = site.start(&["--rename-command", "HELLO", ""]).await;
    let redis = || Redis::new(&format!("{}?protocol=3", site.url()), "clock").unwrap();
    let first = one(&redis()).await.unwrap();

    // `HELLO` would take a password that the server does not need.
    site.run::<()>(&["ACL", "SETUSER", "default", "nopass"]).await;
    assert!(one(&redis()).await.unwrap() > first);
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn every_spelling_of_a_login_and_a_database_reaches_the_same_key() {
    let (site, folder) = (Site::new(), tempfile::tempdir().unwrap());
    let socket = format!("{}/a b.sock", folder.path().display());
    let _server = site.start(&[DURABLE, &["--unixsocket", &socket]].concat()).await;
    site.run::<()>(&["ACL", "SETUSER", "app", "on", ">a b+#", "~*", "+@all"]).await;
    let server = format!("127.0.0.1:{}", site.port.number());
    let first = Redis::new(&format!("{}/3", site.url()), "clock").unwrap();
    first.raise_to(Timestamp::new(10)).await.unwrap();
    let urls = [
        format!("valkey://app:a%20b+%23@{server}/3?db=3"),
        format!("redis://{server}/3?username=app&password=a%20b+%23"),
        format!("redis://{server}/3?password={PASSWORD}"),
        format!("unix:{socket}?db=3&user=app&pass=a+b%2B%23"),
        format!("redis+unix://localhost{}?db=3&pass={PASSWORD}", socket.replace(' ', "%20")),
        format!("unix://:{PASSWORD}@{socket}?db=3"),
    ];
    for (url, value) in urls.iter().zip(11..) {
        assert_eq!(one(&Redis::new(url, "clock").expect(url)).await.expect(url), value);
    }
}
