//! A name with several addresses. The examples run with a hosts file of their own, and try each
//! server once.

use std::sync::mpsc;
use std::time::Duration;

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;
use tower_coalesce::store::{ErrorKind, Redis};

use crate::common::checks::{assert_fails, one};
use crate::common::redis::{Site, VOLATILE};
use crate::common::{DeadPort, etcd, example, fails_with, postgres, prints};

const FIRST: &str = "127.0.0.2";

/// Runs an example with a host name in place of 127.0.0.1 in `url`. The name resolves to `FIRST`,
/// and then to 127.0.0.1.
fn by_name(name: &'static str, url: &str, hosts: &tempfile::NamedTempFile) -> Command {
    std::fs::write(hosts, format!("{FIRST} store.test\n127.0.0.1 store.test\n")).unwrap();
    let mut command = example(name);
    command.env("LD_PRELOAD", "libnss_wrapper.so").env("NSS_WRAPPER_HOSTS", hosts.path());
    command.arg(url.replace("127.0.0.1", "store.test"));
    command
}

#[tokio::test]
#[ignore = "needs Debian's libnss-wrapper, redis-server and etcd-server"]
async fn first_address_that_accepts_and_stays_silent_is_left() {
    let (site, hosts) = (Site::new(), tempfile::NamedTempFile::new().unwrap());
    let (_redis, cluster) = tokio::join!(site.start(VOLATILE), etcd::Cluster::start(1, &[]));
    for (name, url) in [("redis", &site.url()), ("etcd", &cluster.urls[0])] {
        let port: u16 = url.rsplit(':').next().unwrap().parse().unwrap();
        let silent = TcpListener::bind((FIRST, port)).await.unwrap();
        assert!(prints(&mut by_name(name, url, &hosts)).await.starts_with("timestamps"));
        silent.into_std().unwrap().accept().expect("the first address was not tried");
    }
}

#[tokio::test]
#[ignore = "needs Debian's libnss-wrapper and postgresql"]
async fn first_address_that_is_a_standby_is_left_and_named() {
    let (mut primary, hosts) =
        (postgres::Server::new().await, tempfile::NamedTempFile::new().unwrap());
    let standby = primary.synchronous_standby().await;
    let (port, standby_port) = (primary.port.number(), standby.port.number());
    let listener = TcpListener::bind((FIRST, port)).await.unwrap();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut server = TcpStream::connect(("127.0.0.1", standby_port)).await.unwrap();
            tokio::spawn(async move { copy_bidirectional(&mut client, &mut server).await });
        }
    });
    let url = primary.url();
    assert!(prints(&mut by_name("postgres", &url, &hosts)).await.starts_with("OrderId(1)"));

    primary.crash().await;
    for cause in [format!("({FIRST}): request failed"), "(127.0.0.1): cannot connect".to_owned()] {
        fails_with(&mut by_name("postgres", &url, &hosts), &cause).await;
    }
}

#[test]
fn slow_look_up_is_named() {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().start_paused(true).max_blocking_threads(1).build().unwrap();
    // Occupy the blocking thread that a DNS lookup would need.
    let (_release, held) = mpsc::channel::<()>();
    runtime.spawn_blocking(move || held.recv());
    runtime.block_on(async {
        let dead = DeadPort::new();
        let redis = Redis::new(&format!("redis://localhost:{}", dead.number()), "k").unwrap();
        let redis = redis.retry_for(Duration::ZERO);
        let (result, ()) = tokio::join!(one(&redis), tokio::time::advance(Duration::from_secs(3)));
        assert_fails(result, ErrorKind::Unavailable, "no answer to the name look-up in 2s");
    });
}
