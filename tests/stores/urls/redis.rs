//! The parts of a Redis URL that other clients read.

use tower_coalesce::store::Redis;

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
    for url in ["redis://a/3/4", "redis://a/3;db=4", "redis+sentinel://a/0", "redis+cluster://a"] {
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
