//! The parts of a Redis URL that other clients read.

use tower_coalesce::store::{Any, Redis};

use super::{has_nodes, refused};
use crate::common::checks::{PASSWORD, one};
use crate::common::redis::Site;

#[test]
fn part_that_could_pick_another_counter_is_refused() {
    for (url, part, database) in [
        ("redis://a?db=3", "`db`", 0),
        ("redis://a/2?db=3", "`db`", 2),
        ("redis://a/2?db=0", "`db`", 2),
        ("redis://a/2?db=3&db=2", "`db`", 2),
        ("redis://a?timeout=1&DB=3", "`db`", 0),
        ("redis://a?timeout=1;db=3", "`db`", 0),
        ("redis://a?timeout=1?db=3", "`db`", 0),
        ("redis://a?timeout=1,db=3", "`db`", 0),
        ("redis://a?%64b=3", "`db`", 0),
        ("redis://a?db_index=3", "`dbindex`", 0),
        ("redis://a?defaultDatabase=3", "`database`", 0),
        ("redis://a/1?host=b", "`host`", 1),
        ("redis://a?port=6380", "`port`", 0),
        ("redis://a?addr=b:6379", "`addr`", 0),
        ("redis://a?nodes=a:6379,b:6379", "`node`", 0),
        ("redis://a?unix_socket_path=/r.sock", "`socketpath`", 0),
        ("redis://a?keyPrefix=app:", "`prefix`", 0),
        ("redis://a?namespace=app", "`namespace`", 0),
        ("redis://a?master_name=main", "`master`", 0),
        ("redis://a?sentinels=b", "`sentinel`", 0),
        ("redis://a?cluster=true", "`cluster`", 0),
        ("redis://a#3", "#", 0),
        ("redis://a#/3", "#", 0),
        ("redis://a/1#?db=3", "#", 1),
        ("unix:///r.sock?database=3", "`database`", 0),
        ("unix:///r.sock?db=3&db=4", "`db`", 4),
        ("unix:///r.sock?pass=hunter2#x&db=3", "#", 0),
    ] {
        let form = if url.starts_with("unix") { "unix:///PATH[?db=" } else { "[:PORT][/DATABASE]" };
        let place = format!("0.1.1 kept the counter in database {database} ");
        for cause in [part, form, &place] {
            refused(Redis::new(url, "k"), cause);
        }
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
        "/3?db=3&database=03",
        "?host=A&port=6379&addr=a:6379",
        "?prefix=&cluster=false",
        "?timeout=5s&socket_timeout=1&socket_keepalive=true&pool_size=4&family=6&v2",
        "?ssl=false&ssl_check_hostname=false&ssl_keyfile=k",
        "?client_name=app@host&protocol=3",
        "/3#primary",
        "/#",
    ] {
        has_nodes(Redis::new(&format!("redis://:{PASSWORD}@a{tail}"), "k"), &["a:6379"]);
    }
    let url = "unix:///run/a@1/r.sock?db=3&db=3&pass=hunter2@&path=/run/a@1/r.sock";
    has_nodes(Redis::new(url, "k"), &["/run/a@1/r.sock"]);
}

#[test]
fn sentinel_and_cluster_urls_list_their_servers() {
    for (url, nodes) in [
        ("redis+sentinel://a,b:1,[::1],[::1]:2/main", ["a:26379", "b:1", "[::1]:26379", "[::1]:2"]),
        (" Redis+Cluster://a, b:1,[::1],[::1]:2/0/", ["a:6379", "b:1", "[::1]:6379", "[::1]:2"]),
    ] {
        has_nodes(Redis::new(url, "k"), &nodes);
        has_nodes(Any::new(&url.replace("://", "://app:hunter2@"), "k"), &nodes);
    }
    let url = "redis+sentinel://a/main/3?sentinel_username=u&sentinel_password=hunter2@";
    has_nodes(Redis::new(url, "k"), &["a:26379"]);
}

#[test]
fn bad_sentinel_or_cluster_url_is_refused_with_the_right_form() {
    for (url, cause) in [
        ("redis+sentinel://a", "[,HOST…]/SERVICE[/DATABASE]"),
        ("redis+sentinel://a/main/x", "database is not a number"),
        ("redis+sentinel://a/main&sentinel_password=hunter2", "name of a service"),
        ("redis+sentinel://a/main?password=hunter2", "only `sentinel_username`"),
        ("redis+sentinel://a/main?sentinel_username=u", "no `sentinel_password`"),
        ("redis+sentinel://a/main,redis+sentinel://b/main", "repeats the scheme"),
        ("redis+cluster://a/3", "only database 0"),
        ("redis+cluster://a?sentinel_password=hunter2", "only `wait_for_replicas`"),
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
            "waitForReplicas=1",
        ] {
            refused(Redis::new(&format!("{url}?{query}"), "k"), "wait_for_replicas");
        }
    }
}

#[test]
fn user_without_a_password_needs_a_colon() {
    refused(Redis::new("redis://hunter2@a", "k"), "USER:@HOST for `password_with`");
    has_nodes(Redis::new("redis://app:@a", "k"), &["a:6379"]);
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn protocol_3_needs_no_hello() {
    let site = Site::new();
    let _server = site.start(&["--rename-command", "HELLO", ""]).await;
    let redis = || Redis::new(&format!("{}?protocol=3", site.url()), "clock").unwrap();
    assert_eq!(one(&redis()).await.unwrap(), 1);

    // `HELLO` would take a password that the server does not need.
    site.run::<()>(&["ACL", "SETUSER", "default", "nopass"]).await;
    assert_eq!(one(&redis()).await.unwrap(), 2);
}
