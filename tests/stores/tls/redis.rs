//! Sentinel and Cluster over TLS. The servers' certificate is valid only for `localhost`.

use std::time::Duration;

use tower_coalesce::store::{Any, ErrorKind};

use super::assert_verifies;
use crate::common::DeadPort;
use crate::common::certificates::Certificates;
use crate::common::checks::{PASSWORD, assert_fails, fails_at_once, one};
use crate::common::redis::{SERVICE, Site};

/// Returns the configuration for TLS on `port`. The server still accepts plain text on its usual port.
fn settings(files: &Certificates, port: &DeadPort) -> String {
    let [cert, key, ca] = ["server.pem", "server.key", "ca.pem"].map(|file| files.path(file));
    let port = port.number();
    format!("tls-port {port}\ntls-cert-file {cert}\ntls-key-file {key}\ntls-ca-cert-file {ca}\n")
}

#[tokio::test]
#[ignore = "needs Debian's redis-server and openssl"]
async fn sentinel_and_the_primary_that_it_names_are_verified() {
    let files = Certificates::new().await;
    let [(primary, primary_tls), (sentinel, sentinel_tls)] =
        [(); 2].map(|()| (Site::new(), DeadPort::new()));
    let _primary = primary.start_with_file(&settings(&files, &primary_tls), &[]).await;
    let names = "sentinel resolve-hostnames yes\nsentinel announce-hostnames yes\n";
    let file = format!(
        "{}{names}sentinel monitor named localhost {tls} 9\n\
         sentinel monitor plain localhost {} 9",
        settings(&files, &sentinel_tls),
        primary.port.number(),
        tls = primary_tls.number(),
    );
    let _sentinel = sentinel.start_sentinel(primary_tls.number(), &file).await;
    let open = |host: &str, service: &str, tls| {
        let url = format!(
            "rediss+sentinel://:{PASSWORD}@{host}:{}/{service}?sentinel_password={PASSWORD}&\
             wait_for_replicas=0",
            sentinel_tls.number(),
        );
        Any::new(&url, "clock").unwrap().hybrid(true).unwrap().tls(tls)
    };
    let client = files.presenting("client");
    // The Sentinel names this service's primary by its IP address.
    fails_at_once(&open("localhost", SERVICE, client.clone()), "not valid for name").await;
    let plain = open("localhost", "plain", client.clone()).retry_for(Duration::ZERO);
    let cause = format!("primary localhost:{}", primary.port.number());
    assert_fails(one(&plain).await, ErrorKind::Unavailable, &cause);
    assert_eq!(primary.run::<u64>(&["DBSIZE"]).await, 0);

    assert_verifies(&files, &client, |host, tls| open(host, "named", tls)).await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server and openssl"]
async fn cluster_nodes_are_verified() {
    let (files, site) = (Certificates::new().await, Site::new());
    let (port, bus) = (DeadPort::new(), DeadPort::new());
    let file = format!(
        "{}tls-cluster yes\ncluster-enabled yes\ncluster-port {}\ncluster-announce-ip 127.0.0.1\n\
         cluster-announce-hostname localhost\n",
        settings(&files, &port),
        bus.number(),
    );
    let _server = site.start_with_file(&file, &[]).await;
    site.take_all_slots().await;
    let open = |host: &str, tls| {
        let url = format!("rediss+cluster://:{PASSWORD}@{host}:{}", port.number());
        Any::new(&url, "clock").unwrap().hybrid(true).unwrap().tls(tls)
    };
    let client = files.presenting("client");
    fails_at_once(&open("localhost", client.clone()), "not valid for name").await;

    site.run::<()>(&["CONFIG", "SET", "cluster-preferred-endpoint-type", "hostname"]).await;
    assert_verifies(&files, &client, open).await;

    // A clone with other certificates does not use the connections that were discovered.
    let connected = open("localhost", client);
    one(&connected).await.unwrap();
    fails_at_once(&connected.tls(files.trusting("stranger")), "UnknownIssuer").await;
}
