//! Certificates and settings that libpq accepts.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio_rustls::LazyConfigAcceptor;
use tower_coalesce::store::{ErrorKind, Postgres, Tls};

use crate::common::certificates::Certificates;
use crate::common::checks::{PASSWORD, assert_fails, fails_at_once, one};
use crate::common::postgres::Server;
use crate::common::{PATIENCE, run};

/// Restarts `server` with TLS, presenting `name` and trusting `ca`.
pub async fn present(server: &mut Server, files: &Certificates, name: &str) {
    server.write("data/server.crt", &files.read(&format!("{name}.pem")));
    server.write("data/server.key", &files.read(&format!("{name}.key")));
    server.write("data/ca", &files.read("ca.pem"));
    server.sql("ALTER SYSTEM SET ssl = on").await;
    server.sql("ALTER SYSTEM SET ssl_ca_file = 'ca'").await;
    server.sql("CHECKPOINT").await;
    server.crash().await;
    server.start().await;
}

pub fn url(server: &Server, user: &str, query: &str) -> String {
    format!("postgres://{user}:{PASSWORD}@localhost:{}/postgres?{query}", server.port.number())
}

pub fn store(server: &Server, user: &str, query: &str) -> Postgres {
    Postgres::new(&url(server, user, query), "orders").unwrap().timeout(PATIENCE)
}

/// Returns whether `psql` encrypts its session, or `None` if it cannot connect.
pub async fn psql(files: &Certificates, url: &str) -> Option<bool> {
    let mut psql = Command::new("psql");
    psql.args([url, "-XwAtc", "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"]);
    let output = run(psql.env("HOME", files.path(""))).await;
    output.status.success().then(|| output.stdout.starts_with(b"t"))
}

/// Asserts that the store and `psql` both connect, and that each encrypts if `is_encrypted`.
async fn assert_as_psql(server: &Server, files: &Certificates, query: &str, is_encrypted: bool) {
    assert_eq!(psql(files, &url(server, "app", query)).await, Some(is_encrypted), "{query}");
    let name = format!("store{}", fastrand::u64(..));
    let store = store(server, "app", &format!("{query}&application_name={name}"));
    one(&store).await.expect(query);
    let sessions = format!(
        "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) \
         WHERE application_name = '{name}'"
    );
    assert_eq!(server.sql(&sessions).await, if is_encrypted { "t" } else { "f" }, "{query}");
}

#[tokio::test]
#[ignore = "needs Debian's postgresql and openssl"]
async fn no_certificate_makes_the_store_fall_back_to_plain_text() {
    let (files, mut server) = (Certificates::new().await, Server::new().await);
    assert_as_psql(&server, &files, "sslmode=prefer", false).await;
    let demanding = store(&server, "app", "").tls(Tls::new());
    assert_fails(one(&demanding).await, ErrorKind::Config, "server does not support TLS");

    files.add_version_1("old", "db").await;
    files.add_self_signed("own", "-newkey rsa:2048 -subj /CN=db.example").await;
    files.add_self_signed("p521", "-newkey ec -pkeyopt ec_paramgen_curve:P-521 -subj /CN=db").await;
    for certificate in ["old", "own", "p521", "server"] {
        present(&mut server, &files, certificate).await;
        assert_as_psql(&server, &files, "connect_timeout=60", true).await;
    }
    assert_as_psql(&server, &files, "sslmode=prefer", true).await;
    assert_as_psql(&server, &files, "sslmode=disable", false).await;

    // Here the store is stricter than `psql`, which does not verify.
    for query in ["sslmode=require", "ssl-mode=require", "ssl=require", "sslaccept=strict"] {
        assert_fails(one(&store(&server, "app", query)).await, ErrorKind::Config, "`sslrootcert`");
    }
    one(&store(&server, "secure", &format!("ssl-ca={}", files.path("ca.pem")))).await.unwrap();

    server.sql("ALTER SYSTEM SET ssl_max_protocol_version = 'TLSv1.2'").await;
    present(&mut server, &files, "own").await;
    assert_as_psql(&server, &files, "connect_timeout=60", true).await;
}

#[tokio::test]
#[ignore = "needs Debian's postgresql and openssl"]
async fn password_is_sent_in_clear_text_only_with_tls_on_loopback_or_by_request() {
    let (files, mut server) = (Certificates::new().await, Server::new().await);
    let access = "host all test 127.0.0.1/32 trust\nhost all app 127.0.0.1/32 password\n\
                  hostnossl all client 127.0.0.1/32 password\n\
                  host all secure 127.0.0.1/32 scram-sha-256";
    server.write("data/pg_hba.conf", access.as_bytes());
    server.sql("CHECKPOINT").await;
    server.crash().await;
    server.start().await;
    // The resolver reads `127.1` as 127.0.0.1, but to the store it is a name like any other.
    let port = server.port.number();
    let request = async |user: &str, host: &str, query: &str| {
        let url = format!("postgres://{user}:{PASSWORD}@{host}:{port}/postgres?{query}");
        one(&Postgres::new(&url, "orders").unwrap().timeout(PATIENCE)).await
    };
    let advice = "accept the risk with sslmode=disable";
    assert_fails(request("app", "127.1", "").await, ErrorKind::Config, advice);
    request("app", "127.1", "sslmode=disable").await.unwrap();
    request("app", "127.0.0.1", "").await.unwrap();
    request("app", "localhost", "").await.unwrap();
    request("secure", "127.1", "").await.unwrap();

    present(&mut server, &files, "server").await;
    request("app", "127.1", "").await.unwrap();
    // The server refuses this user's encrypted login.
    assert_fails(request("client", "127.1", "").await, ErrorKind::Config, advice);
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

    assert_as_psql(&server, &files, "sslmode=prefer", false).await;
    let verifying = store(&server, "app", "").tls(files.trusting("ca"));
    assert_fails(one(&verifying).await, ErrorKind::Denied, "no pg_hba.conf entry");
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

#[tokio::test]
async fn failed_handshake_is_not_followed_by_plain_text() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("postgres://app:{PASSWORD}@{}", listener.local_addr().unwrap());
    let store = Postgres::new(&url, "orders").unwrap().timeout(PATIENCE).retry_for(Duration::ZERO);
    // A second connection would be refused, which is another kind of error.
    let serve_once = async move {
        let (mut client, _) = listener.accept().await.unwrap();
        client.read_exact(&mut [0; 8]).await.unwrap();
        client.write_all(b"S and then no TLS").await.unwrap();
        client
    };
    let (_client, result) = tokio::join!(serve_once, one(&store));
    assert_fails(result, ErrorKind::Config, "use plain text with sslmode=disable");
}
