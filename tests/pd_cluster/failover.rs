//! Two clients under load, while the leader is lost in each of four ways.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use futures::future::{join_all, select_all};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tonic::client::Grpc;
use tonic_prost::ProstCodec;
use tower::{BoxError, Layer, service_fn};
use tower_coalesce::store::Pd;
use tower_coalesce::{Coalesce, CoalesceLayer};

use crate::common::pd::cluster::Cluster;
use crate::common::pd::messages::{Header, Tso};
use crate::common::{PATIENCE, Traffic, get, post};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Resign,
    Stop,
    Kill,
    Freeze,
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_call_fails_with_one_request_in_flight() {
    survives_every_fault(1).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_call_fails_with_four_requests_in_flight() {
    survives_every_fault(4).await;
}

async fn survives_every_fault(in_flight: usize) {
    let mut cluster = Cluster::start(3).await;
    let (_, body) = get(&format!("{}/pd/api/v1/cluster", cluster.urls[0])).await;
    let id = serde_json::from_str::<Value>(&body).unwrap()["id"].as_u64().unwrap();
    let layer = CoalesceLayer::new().max_in_flight(NonZeroUsize::new(in_flight).unwrap());

    for fault in [Fault::Resign, Fault::Stop, Fault::Kill, Fault::Freeze] {
        let old = cluster.leader().await;
        // The second client lists only the member that is about to fail.
        let lists = [&cluster.urls[..], &cluster.urls[old..=old]];
        let clients = lists.map(|urls| layer.layer(Pd::new(urls).unwrap()));
        let traffic = Traffic::start(&clients);
        traffic.flows().await;

        let others = cluster.urls.iter().filter(|url| **url != cluster.urls[old]);
        let probes =
            others.map(|url| tokio::spawn(first_grant(url.clone(), id))).collect::<Vec<_>>();
        let struck = Instant::now();
        let member = cluster.members[old].as_ref().unwrap();
        match fault {
            Fault::Resign => {
                let url = format!("{}/pd/api/v1/leader/resign", cluster.urls[old]);
                assert_eq!(post(&url, "").await.0, 200);
            }
            Fault::Stop => member.signal("TERM").await,
            Fault::Kill => member.signal("KILL").await,
            Fault::Freeze => member.signal("STOP").await,
        }
        let (granted, _, others) = timeout(PATIENCE, select_all(probes)).await.expect("no leader");
        others.iter().for_each(|probe| probe.abort());
        let granted = granted.unwrap();
        let resumed = join_all(clients.iter().map(served_at)).await.into_iter().max().unwrap();
        let (election, lag) = (granted - struck, resumed - granted);
        println!(
            "{fault:?}, {in_flight} in flight: a grant after {election:.2?}, calls {lag:.0?} later"
        );
        assert!(lag < Duration::from_secs(1));
        traffic.flows().await;

        match fault {
            Fault::Resign => {}
            // The member resumes with requests in its socket, and may think that it still leads.
            Fault::Freeze => member.signal("CONT").await,
            Fault::Stop | Fault::Kill => {
                cluster.members[old].take().unwrap().ended().await;
                cluster.start_member(old);
            }
        }
        cluster.until_all_serve(|pd| pd).await;
        traffic.flows().await;
        assert_eq!(traffic.errors(), 0);
    }
}

/// Returns when a new call is served. That call queues behind the calls that the fault delayed.
async fn served_at(client: &Coalesce) -> Instant {
    client.fresh().await.unwrap();
    Instant::now()
}

/// Asks one member for a timestamp until it grants one, without the store's help.
async fn first_grant(url: String, cluster_id: u64) -> Instant {
    while try_grant(&url, cluster_id).await.is_err() {
        sleep(Duration::from_millis(10)).await;
    }
    Instant::now()
}

async fn try_grant(url: &str, cluster_id: u64) -> Result<Tso, BoxError> {
    let socket = TcpStream::connect(url.trim_start_matches("http://")).await?;
    socket.set_nodelay(true)?;
    let (mut sender, driver) = http2::handshake(TokioExecutor::new(), TokioIo::new(socket)).await?;
    tokio::spawn(driver);
    let mut grpc = Grpc::with_origin(service_fn(move |it| sender.send_request(it)), url.parse()?);
    let request =
        Tso { header: Some(Header { cluster_id, error: None }), count: 1, timestamp: None };
    let (request, path) = (tonic::Request::new(request), "/pdpb.PD/Tso".parse()?);
    Ok(grpc.unary(request, path, ProstCodec::new()).await?.into_inner())
}
