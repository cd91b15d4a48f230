mod certificates;
mod postgres;
mod redis;

use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig, crypto};
use tower_coalesce::store::{Any, ErrorKind, Etcd, Postgres, Redis, TimeLock, Tls};

use crate::common::certificates::Certificates;
use crate::common::checks::{PASSWORD, Store, assert_fails, fails_at_once, one, traffic};
use crate::common::etcd::Cluster;
use crate::common::postgres::Server;
use crate::common::redis::Site;
use crate::common::{DeadPort, PATIENCE, example, fails_with, oracle, prints, serve};

#[allow(deprecated)]
fn ring() -> crypto::CryptoProvider {
    crypto::ring::default_provider()
}

/// Asserts that the stores that `at` builds for a host work with `tls`, and verify the server.
async fn assert_verifies<S: Store>(files: &Certificates, tls: &Tls, at: impl Fn(&str, Tls) -> S) {
    // An application's provider is not used, or this one would fail. The examples install none.
    _ = crypto::CryptoProvider { cipher_suites: Vec::new(), ..ring() }.install_default();

    let traffic = traffic([(); 2].map(|()| at("localhost", tls.clone())));
    traffic.flows().await;
    assert_eq!(traffic.errors(), 0);
    drop(traffic);

    fails_at_once(&at("localhost", files.trusting("stranger")), "UnknownIssuer").await;
    fails_at_once(&at("127.0.0.1", tls.clone()), "not valid for name").await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server and openssl"]
async fn redis_with_a_password_and_a_client_certificate() {
    let (files, site, port) = (Certificates::new().await, Site::new(), DeadPort::new());
    let [cert, key, ca] = ["server.pem", "server.key", "ca.pem"].map(|file| files.path(file));
    let port = &port.number().to_string();
    let _server = site
        .start(
            &[
                &["--tls-port", port, "--tls-cert-file", &cert][..],
                &["--tls-key-file", &key, "--tls-ca-cert-file", &ca],
            ]
            .concat(),
        )
        .await;
    let url = |host: &str| format!("rediss://:{PASSWORD}@{host}:{port}");
    let at = |host: &str, tls| Redis::new(&url(host), "clock").unwrap().tls(tls);
    assert_verifies(&files, &files.presenting("client"), at).await;

    // A clone with other certificates does not borrow the connection.
    let connected = at("localhost", files.presenting("client"));
    one(&connected).await.unwrap();
    for tls in [files.trusting("ca"), files.presenting("stranger")] {
        let result = one(&connected.clone().tls(tls)).await;
        assert_fails(result, ErrorKind::Denied, "present one with `Tls::identity_pem`");
    }

    site.run::<()>(&["CONFIG", "SET", "tls-auth-clients", "no"]).await;
    let with_platform_roots = |file| {
        let mut command = example("store");
        command.args([&url("localhost"), "other"]);
        command.env("SSL_CERT_FILE", files.path(file)).env_remove("SSL_CERT_DIR");
        command
    };
    assert!(prints(&mut with_platform_roots("ca.pem")).await.starts_with("timestamps "));
    fails_with(&mut with_platform_roots("stranger.pem"), "authority; set SSL_CERT_FILE").await;
    fails_with(&mut with_platform_roots("missing.pem"), "no root certificates").await;
}

#[tokio::test]
#[ignore = "needs Debian's postgresql and openssl"]
async fn postgres_with_the_urls_of_managed_services() {
    let (files, mut server) = (Certificates::new().await, Server::new().await);
    let port = server.port.number();
    let url = |user: &str, host: &str, query: &str| {
        format!("postgres://{user}:{PASSWORD}@{host}:{port}/postgres?{query}")
    };
    let store =
        |user, query: &str| Postgres::new(&url(user, "localhost", query), "orders").unwrap();
    fails_at_once(&store("app", "sslmode=require"), "server does not support TLS").await;

    for (name, file) in
        [("server.crt", "server.pem"), ("server.key", "server.key"), ("ca", "ca.pem")]
    {
        server.write(&format!("data/{name}"), &files.read(file));
    }
    server.sql("ALTER SYSTEM SET ssl = on").await;
    server.sql("ALTER SYSTEM SET ssl_ca_file = 'ca'").await;
    server.sql("CHECKPOINT").await;
    server.crash().await;
    server.start().await;

    // `app` may log in without TLS too, so a fallback would succeed.
    for query in ["sslmode=require&channel_binding=require", "sslmode=verify-ca", ""] {
        let at =
            |host: &str, tls| Postgres::new(&url("app", host, query), "orders").unwrap().tls(tls);
        assert_verifies(&files, &files.trusting("ca"), at).await;
    }
    let [ca, stranger, cert, key] =
        ["ca.pem", "stranger.pem", "client.pem", "client.key"].map(|file| files.path(file));
    one(&store("secure", &format!("sslmode=verify-full&sslrootcert={ca}"))).await.unwrap();
    one(&store("client", &format!("sslrootcert={ca}&sslcert={cert}&sslkey={key}"))).await.unwrap();
    one(&store("client", "sslmode=require").tls(files.presenting("client"))).await.unwrap();
    let pairs =
        format!("host=localhost port={port} user=secure password={PASSWORD} dbname=postgres");
    let pairs = format!("{pairs} sslmode=verify-full sslrootcert='{ca}'");
    one(&Postgres::new(&pairs, "orders").unwrap()).await.unwrap();

    fails_at_once(&store("app", &format!("sslrootcert={stranger}")), "UnknownIssuer").await;
    fails_at_once(&store("app", "sslmode=require"), "TLS handshake").await;
    fails_at_once(&store("app", "sslmode=verify-full&sslrootcert=system"), "TLS handshake").await;
    fails_at_once(&store("client", &format!("sslrootcert={ca}")), "requires a valid").await;
    one(&store("secure", "")).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Debian's etcd-server and openssl"]
async fn etcd_with_a_login_and_a_client_certificate() {
    let (files, port) = (Certificates::new().await, DeadPort::new());
    let [cert, key, ca] = ["server.pem", "server.key", "ca.pem"].map(|file| files.path(file));
    let listen = format!("--listen-client-urls={{}},{}", port.url("https"));
    let flags = [
        &[&listen, "--client-cert-auth", "--bcrypt-cost=4"][..],
        &["--cert-file", &cert, "--key-file", &key, "--trusted-ca-file", &ca],
    ];
    let cluster = Cluster::start(1, &flags.concat()).await;
    cluster.require_login().await;
    let at = |host: &str, tls| {
        let etcd = Etcd::new([format!("https://{host}:{}", port.number())], "clock").unwrap();
        // Debian's etcd is a version that the store refuses.
        etcd.assume_safe(true).tls(tls).login("root", PASSWORD).timeout(PATIENCE)
    };
    assert_verifies(&files, &files.presenting("nameless"), at).await;
    fails_at_once(&at("localhost", files.presenting("client")), "CommonName").await;
    let anonymous = at("localhost", files.trusting("ca")).retry_for(Duration::ZERO);
    assert_fails(one(&anonymous).await, ErrorKind::Denied, "needs a client certificate");
}

#[tokio::test]
#[ignore = "needs Debian's openssl"]
async fn timelock_with_a_token_and_a_client_certificate() {
    let (files, state) = (Certificates::new().await, tempfile::tempdir().unwrap());
    let oracle = serve(oracle::app(state.path()).unwrap()).await;
    let port = terminate_tls(&files, oracle.replace("http://", "")).await;
    let at = |host: &str, tls| {
        let timelock = TimeLock::new([format!("https://{host}:{port}")], "orders").unwrap();
        timelock.token(PASSWORD).tls(tls)
    };
    assert_verifies(&files, &files.presenting("client"), at).await;

    let plain = TimeLock::new([oracle.replace("http", "https")], "orders").unwrap();
    fails_at_once(&plain.tls(files.trusting("ca")), "TLS handshake failed").await;
}

#[tokio::test]
#[ignore = "needs Debian's openssl"]
async fn server_with_a_bad_certificate_is_skipped_unless_all_have_one() {
    let (files, state) = (Certificates::new().await, tempfile::tempdir().unwrap());
    let oracle = serve(oracle::app(state.path()).unwrap()).await;
    let port = terminate_tls(&files, oracle.replace("http://", "")).await;
    let at = |hosts: [&str; 2]| {
        let timelock = TimeLock::new(hosts.map(|host| format!("https://{host}:{port}")), "orders");
        timelock.unwrap().tls(files.presenting("client")).retry_for(Duration::MAX)
    };
    assert_eq!(one(&at(["127.0.0.1", "localhost"])).await.unwrap(), 1);
    let error = tokio::time::timeout(PATIENCE, one(&at(["127.0.0.1"; 2]))).await.unwrap();
    assert_eq!(error.unwrap_err().kind(), ErrorKind::Config);
}

/// Passes on to `server` the connections of clients that `ca` has signed. Returns the port.
async fn terminate_tls(files: &Certificates, server: String) -> u16 {
    let certificate = |file| CertificateDer::from_pem_slice(&files.read(file)).unwrap();
    let key = PrivateKeyDer::from_pem_slice(&files.read("server.key")).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(certificate("ca.pem")).unwrap();
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), ring().into());
    let config = ServerConfig::builder_with_provider(ring().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients.build().unwrap())
        .with_single_cert(vec![certificate("server.pem")], key);
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (client, server) = (acceptor.accept(client), TcpStream::connect(server.clone()));
            tokio::spawn(async {
                tokio::io::copy_bidirectional(&mut client.await?, &mut server.await?).await
            });
        }
    });
    port
}

#[tokio::test]
#[ignore = "needs Debian's openssl"]
async fn bad_certificate_or_key_is_refused_and_no_key_is_shown() {
    let files = Certificates::new().await;
    let [cert, key, other] =
        ["client.pem", "client.key", "server.key"].map(|file| files.read(file));
    let postgres = |query: &str| Postgres::new(&format!("postgres://a?{query}"), "k").map(drop);
    for (result, cause) in [
        (Tls::new().root_pem(b"ca.pem").map(drop), "no certificate"),
        (Tls::new().root_pem(&cert[..100]).map(drop), "damaged"),
        (Tls::new().identity_pem(&key, &cert).map(drop), "no unencrypted private key"),
        (Tls::new().identity_pem(&cert, &other).map(drop), "KeyMismatch"),
        (postgres(&format!("sslrootcert={}", files.path("missing"))), "sslrootcert"),
        (postgres(&format!("sslcert={}", files.path("client.pem"))), "together"),
    ] {
        let message = format!("{:#}", result.unwrap_err());
        assert!(message.contains(cause), "{message}");
    }
    let tls = files.presenting("client").root_pem(&files.read("stranger.pem")).unwrap();
    assert_eq!(format!("{tls:?}"), "Tls { own_roots: 2, has_identity: true }");
}

#[tokio::test]
async fn tls_with_a_url_that_forbids_it_is_refused_before_anything_is_sent() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let server = listener.local_addr().unwrap();
    for (url, advice) in [
        (format!("redis://:{PASSWORD}@{server}"), "rediss"),
        (format!("redis+sentinel://{server}/main"), "rediss"),
        (format!("redis+cluster://{server}"), "rediss"),
        (format!("postgres://u:{PASSWORD}@{server}?sslmode=disable"), "sslmode=verify-full"),
        (format!("etcd+http://u:{PASSWORD}@{server}"), "https://"),
        (format!("timelock+http://{server}"), "https://"),
        #[cfg(feature = "pd")]
        (format!("pd+http://{server}"), "https://"),
    ] {
        let store = Any::new(&url, "k").unwrap().tls(Tls::new());
        assert_fails(one(&store).await, ErrorKind::Config, advice);
        assert_fails(store.check().await, ErrorKind::Config, advice);
    }
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}
