//! Certificates and settings that libpq accepts.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio_rustls::LazyConfigAcceptor;
use tower_coalesce::store::{Postgres, Tls};

use crate::common::certificates::Certificates;
use crate::common::checks::{PASSWORD, fails_at_once, one};
use crate::common::postgres::Server;
use crate::common::{PATIENCE, example, fails_with, prints};

/// Restarts `server` with TLS, presenting `name` and trusting `ca`.
async fn present(server: &mut Server, files: &Certificates, name: &str) {
    server.write("data/server.crt", &files.read(&format!("{name}.pem")));
    server.write("data/server.key", &files.read(&format!("{name}.key")));
    server.write("data/ca", &files.read("ca.pem"));
    server.sql("ALTER SYSTEM SET ssl = on").await;
    server.sql("ALTER SYSTEM SET ssl_ca_file = 'ca'").await;
    server.sql("CHECKPOINT").await;
    server.crash().await;
    server.start().await;
}

fn url(server: &Server, user: &str, query: &str) -> String {
    format!("postgres://{user}:{PASSWORD}@localhost:{}/postgres?{query}", server.port.number())
}

fn store(server: &Server, user: &str, query: &str) -> Postgres {
    Postgres::new(&url(server, user, query), "orders").unwrap().timeout(PATIENCE)
}

#[tokio::test]
#[ignore = "needs Debian's postgresql and openssl"]
async fn certificate_of_version_1_serves_a_client_and_a_server_is_told_to_reissue_it() {
    let (files, mut server) = (Certificates::new().await, Server::new().await);
    files.add_version_1("old", "client").await;
    present(&mut server, &files, "server").await;
    one(&store(&server, "client", "sslmode=require").tls(files.presenting("old"))).await.unwrap();

    let mismatch = Tls::new().identity_pem(&files.read("old.pem"), &files.read("client.key"));
    assert!(format!("{:#}", mismatch.unwrap_err()).contains("KeyMismatch"));

    present(&mut server, &files, "old").await;
    let store = store(&server, "app", "sslmode=require").tls(files.trusting("ca"));
    fails_at_once(&store, "version 1; reissue it").await;
}

#[tokio::test]
#[ignore = "needs Debian's postgresql and openssl"]
async fn login_is_bound_to_a_certificate_that_is_signed_with_rsa_pss() {
    let (files, mut server) = (Certificates::new().await, Server::new().await);
    let hashes = ["sha256", "sha384", "sha512"];
    files.add_rsa_pss(&hashes).await;
    for hash in hashes {
        present(&mut server, &files, hash).await;
        let store = store(&server, "app", "channel_binding=require").tls(files.trusting("rsa"));
        one(&store).await.expect(hash);
    }
}

#[tokio::test]
#[ignore = "needs Debian's postgresql and openssl"]
async fn prefer_falls_back_to_plain_text_if_the_server_refuses_a_login_with_tls() {
    let (files, mut server) = (Certificates::new().await, Server::new().await);
    let access = "host all test 127.0.0.1/32 trust\nhostnossl all app 127.0.0.1/32 scram-sha-256";
    server.write("data/pg_hba.conf", access.as_bytes());
    present(&mut server, &files, "server").await;

    // In a process of its own, where the platform's roots let the handshake succeed.
    let run = |query: &str| {
        let mut command = example("postgres");
        command.arg(url(&server, "app", query)).env("SSL_CERT_FILE", files.path("ca.pem"));
        command
    };
    assert!(prints(&mut run("sslmode=prefer")).await.starts_with("OrderId(1) "));
    fails_with(&mut run("sslmode=require"), "no pg_hba.conf entry").await;
}

#[tokio::test]
#[ignore = "needs Debian's openssl"]
async fn sslsni_decides_whether_the_handshake_names_the_server() {
    let files = Certificates::new().await;
    for (sslsni, expected) in [(1, Some("localhost")), (0, None)] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let url = format!("host=localhost hostaddr=127.0.0.1 port={port} sslsni={sslsni}");
        let store = Postgres::new(&url, "orders").unwrap().tls(files.trusting("ca"));
        let store = store.timeout(PATIENCE).retry_for(Duration::ZERO);
        let name = async move {
            let (mut client, _) = listener.accept().await.unwrap();
            client.read_exact(&mut [0; 8]).await.unwrap();
            client.write_all(b"S").await.unwrap();
            let start = LazyConfigAcceptor::new(Default::default(), client).await.unwrap();
            start.client_hello().server_name().map(str::to_owned)
        };
        let (name, _) = tokio::join!(name, one(&store));
        assert_eq!(name.as_deref(), expected);
    }
}
