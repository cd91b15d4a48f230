//! A name with several addresses. Each test runs itself again as a client, which has a hosts file
//! of its own and tries each server once.

use std::io::Write;
use std::sync::mpsc;
use std::time::{Duration, UNIX_EPOCH};
use std::{env, fs};

use tempfile::NamedTempFile;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tower_coalesce::store::{Any, ErrorKind, Redis};

use crate::common::checks::{assert_fails, one};
use crate::common::redis::{Site, VOLATILE};
use crate::common::{DeadPort, PATIENCE, etcd, postgres, prints, this_test, until};

const FIRST: &str = "127.0.0.2";
/// Makes a test the client. Holds the store's URL.
const CLIENT: &str = "COALESCE_TEST_CLIENT";

/// Runs this test as a client, with a host name in place of 127.0.0.1 in `url`, and returns its
/// output. The name resolves to `FIRST`, and then to 127.0.0.1.
async fn call_by_name(url: &str) -> String {
    let hosts = NamedTempFile::new().unwrap();
    fs::write(&hosts, format!("{FIRST} store.test\n127.0.0.1 store.test\n")).unwrap();
    let mut command = this_test();
    command.env("LD_PRELOAD", "libnss_wrapper.so").env("NSS_WRAPPER_HOSTS", hosts.path());
    prints(command.env(CLIENT, url.replace("127.0.0.1", "store.test"))).await
}

/// Makes the server at the port `to` answer at `port` of the name's first address.
async fn forward_first_address(port: u16, to: u16) {
    let listener = TcpListener::bind((FIRST, port)).await.unwrap();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut server = TcpStream::connect(("127.0.0.1", to)).await.unwrap();
            tokio::spawn(async move { copy_bidirectional(&mut client, &mut server).await });
        }
    });
}

async fn run_client(url: &str) {
    match one(&Any::new(url, "orders").unwrap().retry_for(Duration::ZERO)).await {
        Ok(value) => println!("value: {value}."),
        Err(error) => println!("{:?}: {error:#}", error.kind()),
    }
}

#[tokio::test]
#[ignore = "needs Debian's libnss-wrapper, redis-server and etcd-server"]
async fn first_address_that_accepts_and_stays_silent_is_left() {
    if let Ok(url) = env::var(CLIENT) {
        return run_client(&url).await;
    }
    let site = Site::new();
    let (_redis, cluster) = tokio::join!(site.start(VOLATILE), etcd::Cluster::start(1, &[]));
    let etcd_port = cluster.urls[0].rsplit(':').next().unwrap().parse().unwrap();
    // Verification refuses the version of etcd that Debian has.
    let etcd_url = format!("etcd+{}?assume_safe=true", cluster.urls[0]);
    for (url, port) in [(site.url(), site.port.number()), (etcd_url, etcd_port)] {
        let silent = TcpListener::bind((FIRST, port)).await.unwrap();
        let output = call_by_name(&url).await;
        assert!(output.contains("value: "), "{output}");
        silent.into_std().unwrap().accept().expect("the first address was not tried");
    }
}

#[tokio::test]
#[ignore = "needs Debian's libnss-wrapper and postgresql"]
async fn first_address_that_is_a_standby_is_left_and_named() {
    if let Ok(url) = env::var(CLIENT) {
        return run_client(&url).await;
    }
    let mut primary = postgres::Server::new().await;
    let standby = primary.synchronous_standby().await;
    forward_first_address(primary.port.number(), standby.port.number()).await;
    let url = primary.url();
    let output = call_by_name(&url).await;
    assert!(output.contains("value: 1."), "{output}");

    primary.crash().await;
    let output = call_by_name(&url).await;
    let standby_failed = format!("({FIRST}): the server is read-only");
    for part in ["Unavailable: ", &standby_failed, "(127.0.0.1): cannot connect"] {
        assert!(output.contains(part), "{output}");
    }
}

#[tokio::test]
#[ignore = "needs Debian's libnss-wrapper and redis-server"]
async fn name_of_two_redis_primaries_is_refused_until_one_follows_the_other() {
    if let Ok(url) = env::var(CLIENT) {
        return run_client(&url).await;
    }
    let (first, second) = (Site::new(), Site::new());
    let _servers = tokio::join!(first.start(VOLATILE), second.start(VOLATILE));
    forward_first_address(second.port.number(), first.port.number()).await;
    let output = call_by_name(&second.url()).await;
    for part in ["Unsafe: ", FIRST, "(127.0.0.1) are different servers that both accept writes"] {
        assert!(output.contains(part), "{output}");
    }

    second.follow(first.port.number()).await;
    let output = call_by_name(&second.url()).await;
    assert!(output.contains("value: "), "{output}");
}

#[tokio::test]
#[ignore = "needs Debian's libnss-wrapper and redis-server"]
async fn refused_store_follows_its_corrected_name() {
    if let Ok(url) = env::var(CLIENT) {
        let store = Any::new(&url, "orders").unwrap().timeout(PATIENCE);
        for _ in 0..2 {
            assert_fails(one(&store).await, ErrorKind::Unsafe, "different servers");
        }
        assert_fails(store.create().await, ErrorKind::Unsafe, "different servers");
        let mut hosts = fs::File::create(env::var("NSS_WRAPPER_HOSTS").unwrap()).unwrap();
        hosts.write_all(b"127.0.0.1 store.test\n").unwrap();
        // The library reads the file again if its time has changed by a second.
        hosts.set_modified(UNIX_EPOCH).unwrap();
        return until("the store serves", async || one(&store).await.is_ok()).await;
    }
    let (first, second) = (Site::new(), Site::new());
    let _servers = tokio::join!(first.start(VOLATILE), second.start(VOLATILE));
    forward_first_address(second.port.number(), first.port.number()).await;
    call_by_name(&second.url()).await;
    let has_key = async |site: &Site| site.run::<bool>(&["EXISTS", "orders"]).await;
    assert_eq!((has_key(&first).await, has_key(&second).await), (false, true));
}

#[tokio::test]
#[ignore = "needs Debian's libnss-wrapper and redis-server"]
async fn one_redis_at_two_addresses_is_served() {
    if let Ok(url) = env::var(CLIENT) {
        return run_client(&url).await;
    }
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    forward_first_address(site.port.number(), site.port.number()).await;
    let output = call_by_name(&site.url()).await;
    assert!(output.contains("value: "), "{output}");
    assert_eq!(site.calls("pubsub|numsub").await, 2, "each address is tested");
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
