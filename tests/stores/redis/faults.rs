//! Many tenants, slow logins, proxies and odd replies.

use std::convert::Infallible;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;
use tokio::runtime::Builder;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tower_coalesce::store::{ErrorKind, Redis};

use crate::common::checks::{PASSWORD, assert_fails, fails_at_once, one};
use crate::common::mock::answering;
use crate::common::redis::{DURABLE, Site, VOLATILE, call_tenants, url, with_password};
use crate::common::{DeadPort, PATIENCE, Process, Proxy, until};

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn connect_outlives_the_request_that_started_it() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    let (redis, asked) = with_password(site.store(), PASSWORD, Duration::from_millis(200));
    let redis = redis.timeout(PATIENCE);
    // Only some cancelled requests finish in the background, and the last ones are dropped.
    for _ in 0..100 {
        assert!(one(&redis).now_or_never().is_none());
    }
    one(&redis).await.unwrap();
    assert_eq!(asked.load(SeqCst), 1);
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn request_that_times_out_on_a_new_connection_leaves_it_open() {
    const TIMEOUT: Duration = Duration::from_secs(2);
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    let proxy = Proxy::to(site.port.number());
    let redis = Redis::new(&url(proxy.port), "clock").unwrap().retry_for(Duration::ZERO);
    let (redis, _) = with_password(redis, PASSWORD, TIMEOUT / 4);
    // The server answers the login, and no write.
    site.run::<()>(&["CLIENT", "PAUSE", "60000", "WRITE"]).await;
    assert_fails(one(&redis.clone().timeout(TIMEOUT)).await, ErrorKind::Unavailable, "no reply");
    site.run::<()>(&["CLIENT", "UNPAUSE"]).await;
    one(&redis.timeout(PATIENCE)).await.unwrap();
    assert_eq!(proxy.connections(), 1);
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn tenants_share_one_refused_login() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    let (redis, asked) = with_password(site.store().timeout(PATIENCE), "wrong", Duration::ZERO);
    for result in call_tenants(&redis, 2_000).join_all().await {
        assert_fails(result, ErrorKind::Denied, "cannot log in");
    }
    assert_eq!(asked.load(SeqCst), 1);
}

#[tokio::test]
async fn tenants_share_the_connects_to_a_server_that_is_down() {
    let dead = DeadPort::new();
    let redis = Redis::new(&url(dead.number()), "clock").unwrap().retry_for(Duration::from_secs(1));
    let (redis, asked) = with_password(redis, PASSWORD, Duration::ZERO);
    let mut calls = JoinSet::new();
    for _ in 0..500 {
        calls.spawn(call_tenants(&redis, 1).join_all());
        sleep(Duration::from_millis(1)).await;
    }
    for result in calls.join_all().await.into_iter().flatten() {
        assert_eq!(result.unwrap_err().kind(), ErrorKind::Unavailable);
    }
    assert!(asked.load(SeqCst) < 100, "{asked:?} connects");
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn connect_on_a_runtime_that_stops_is_replaced() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    for shuts_down in [true, false] {
        let redis = site.store().timeout(Duration::from_millis(500)).retry_for(PATIENCE / 2);
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let entered = runtime.enter();
        assert!(one(&redis).now_or_never().is_none());
        drop(entered);
        let mut runtime = Some(runtime);
        runtime.take_if(|_| shuts_down).into_iter().for_each(|it| it.shutdown_background());
        let result = one(&redis).await;
        runtime.into_iter().for_each(|it| it.shutdown_background());
        result.unwrap();
    }
}

#[tokio::test]
async fn panic_in_password_with_fails_the_request() {
    async fn password() -> Result<String, Infallible> {
        panic!("no vault")
    }
    let dead = DeadPort::new();
    let redis = Redis::new(&url(dead.number()), "clock").unwrap().password_with(password);
    assert_eq!(fails_at_once(&redis, "no vault").await.kind(), ErrorKind::Other);
}

#[tokio::test]
#[ignore = "needs Debian's redis-server and nutcracker"]
async fn twemproxy_withholds_the_server_tests_and_serves_hybrid_counters() {
    let (site, port, statistics) = (Site::new(), DeadPort::new(), DeadPort::new());
    let _server = site.start(DURABLE).await;
    let settings = format!(
        "pool:\n  listen: 127.0.0.1:{}\n  redis: true\n  redis_auth: {PASSWORD}\n  servers:\n    \
         - 127.0.0.1:{}:1\n",
        port.number(),
        site.port.number(),
    );
    std::fs::write(site.folder().join("proxy.yml"), settings).unwrap();
    let mut command = Command::new("nutcracker");
    command.args(["-c", "proxy.yml", "-o", "proxy.log", "-a", "127.0.0.1"]);
    command.args(["-s", &statistics.number().to_string()]).current_dir(site.folder());
    let mut proxy = Process::start(&mut command);
    proxy.until_up(async || TcpStream::connect(("127.0.0.1", port.number())).await.is_ok()).await;

    let redis = Redis::new(&url(port.number()), "clock").unwrap();
    let redis = redis.retry_for(Duration::ZERO).timeout(PATIENCE);
    let first = one(&redis).await.unwrap();
    assert!(first > 1 << 58);
    redis.check().await.unwrap();
    assert!(one(&redis).await.unwrap() > first);

    site.run::<()>(&["SET", "clock", "7"]).await;
    assert_fails(one(&redis).await, ErrorKind::Unsafe, "assume_safe");
    assert_eq!(one(&redis.assume_safe(true)).await.unwrap(), 8);
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn replies_to_many_pipelined_requests_are_not_one_large_reply() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    let proxy = Proxy::to(site.port.number());
    let redis = Redis::new(&url(proxy.port), "clock").unwrap().hybrid(true).timeout(4 * PATIENCE);
    let redis = redis.retry_for(Duration::ZERO);
    one(&redis).await.unwrap();

    proxy.hold_replies();
    let calls = call_tenants(&redis, 40_000);
    until("all have run", async || site.run::<usize>(&["DBSIZE"]).await > 40_000).await;
    proxy.resume();
    calls.join_all().await.into_iter().for_each(|result| _ = result.unwrap());
}

#[tokio::test]
async fn request_does_not_time_out_while_earlier_requests_are_answered() {
    const TENANTS: usize = 30;
    const TIMEOUT: Duration = Duration::from_secs(2);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    let redis = Redis::new(&url, "clock").unwrap().timeout(TIMEOUT).retry_for(Duration::ZERO);
    let calls = call_tenants(&redis.assume_safe(true), TENANTS);

    // This server needs one and a half timeouts for all requests but the last, which it ignores.
    let (mut socket, mut received) = (listener.accept().await.unwrap().0, Vec::new());
    while received.iter().filter(|byte| **byte == b'*').count() < TENANTS {
        assert_ne!(socket.read_buf(&mut received).await.unwrap(), 0);
    }
    for _ in 1..TENANTS {
        sleep(TIMEOUT / 20).await;
        socket.write_all(b"*2\r\n:0\r\n:1\r\n").await.unwrap();
    }
    let mut results = calls.join_all().await;
    results.retain(Result::is_err);
    assert_eq!(results.len(), 1);
    assert_fails(results.remove(0), ErrorKind::Unavailable, "no reply in 2s");
}

#[tokio::test]
async fn float_or_an_impossible_count_is_a_malformed_reply() {
    let replies = [",1e300", "*2 ,1e300 :1", "*2 :5 ,1.5", "*2 :5 :2", "*3 :5 :0 :1", "*1 :5"];
    for reply in replies.map(|it| it.replace(' ', "\r\n") + "\r\n") {
        let url = format!("redis://127.0.0.1:{}", answering(reply.into()).await);
        let redis = Redis::new(&url, "clock").unwrap().assume_safe(true);
        assert_eq!(fails_at_once(&redis, "malformed reply").await.kind(), ErrorKind::Other);
    }
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn script_is_sent_by_its_hash_unless_the_server_forgets_or_withholds_it() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    let redis = site.store().timeout(PATIENCE).retry_for(Duration::ZERO);
    let call_thrice = async || {
        for _ in 0..3 {
            one(&redis).await.unwrap();
        }
        (site.calls("eval").await, site.calls("evalsha").await)
    };
    assert_eq!(call_thrice().await, (1, 2));
    site.run::<()>(&["SCRIPT", "FLUSH"]).await;
    assert_eq!(call_thrice().await, (2, 5));
    site.add_user("default -evalsha").await;
    assert_eq!(call_thrice().await, (5, 6));
}

#[tokio::test]
async fn server_that_repeats_the_login_does_not_reveal_the_password() {
    let reply = format!("-ERR unknown command 'AUTH', with args beginning with: '{PASSWORD}'\r\n");
    let redis = Redis::new(&url(answering(reply.into()).await), "clock").unwrap();
    assert_eq!(fails_at_once(&redis, "cannot log in").await.kind(), ErrorKind::Denied);
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn empty_string_is_a_bad_counter_and_not_a_missing_one() {
    let site = Site::new();
    let _server = site.start(DURABLE).await;
    for denied in ["-ping", "-get", "-getrange"] {
        site.run::<()>(&["ACL", "SETUSER", "default", "+@all", denied]).await;
        let redis = site.store();
        site.run::<()>(&["DEL", "clock"]).await;
        assert_fails(redis.current().await, ErrorKind::NoCounter, "does not exist");
        site.run::<()>(&["SET", "clock", ""]).await;
        assert_fails(redis.current().await, ErrorKind::BadCounter, "no integer");
        if denied != "-get" {
            assert_fails(redis.check().await, ErrorKind::BadCounter, "not an integer");
        }
    }
}
