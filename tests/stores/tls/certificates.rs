//! Which certificates are accepted, and what a user is told about the others.

use std::time::Duration;

use tower_coalesce::store::{Any, ErrorKind, Tls};

use super::postgres::{present, psql, store, url};
use crate::common::certificates::Certificates;
use crate::common::checks::{PASSWORD, assert_fails, one};
use crate::common::postgres::Server;
use crate::common::redis::{DURABLE, Site};
use crate::common::{DeadPort, PATIENCE, example, fails_with, prints, until};

const WITH_ALT_NAME: &str = "-subj /CN=db -addext subjectAltName=DNS:localhost";

/// The flags of `openssl req -x509`, and whether they name `localhost`.
const SELF_SIGNED: [(&str, bool); 7] = [
    (WITH_ALT_NAME, true),
    // As in PostgreSQL's manual.
    ("-subj /O=shop/CN=LocalHost", true),
    ("-subj /CN=localhost -addext basicConstraints=CA:FALSE -config /dev/null", true),
    ("-subj /CN=localhost.example", false),
    ("-subj /CN=notlocalhost", false),
    ("-subj /O=localhost", false),
    ("-subj /CN=localhost -addext subjectAltName=DNS:db.example", false),
];

#[tokio::test]
#[ignore = "needs Debian's postgresql and openssl"]
async fn postgres_accepts_a_certificate_as_its_own_root_when_psql_does() {
    let (files, mut server) = (Certificates::new().await, Server::new().await);
    for (flags, is_accepted) in SELF_SIGNED {
        files.add_self_signed("own", flags).await;
        present(&mut server, &files, "own").await;
        let query = format!("sslmode=verify-full&sslrootcert={}", files.path("own.pem"));
        assert_eq!(
            psql(&files, &url(&server, "app", &query)).await.is_some(),
            is_accepted,
            "{flags}"
        );
        match one(&store(&server, "app", &query)).await {
            result if is_accepted => _ = result.expect(flags),
            result => assert_fails(result, ErrorKind::Config, "is for another name; connect by"),
        }
    }

    // Another certificate with the same names is no substitute.
    files.add_self_signed("own", WITH_ALT_NAME).await;
    files.add_self_signed("twin", WITH_ALT_NAME).await;
    present(&mut server, &files, "twin").await;
    let query = format!("sslmode=verify-full&sslrootcert={}", files.path("own.pem"));
    assert_eq!(psql(&files, &url(&server, "app", &query)).await, None);
    assert_fails(one(&store(&server, "app", &query)).await, ErrorKind::Config, "`sslrootcert`");
}

#[tokio::test]
#[ignore = "needs Debian's redis-server and openssl"]
async fn redis_accepts_a_certificate_as_its_own_root_until_it_expires() {
    let (files, site, port) = (Certificates::new().await, Site::new(), DeadPort::new());
    files.add_self_signed("own", WITH_ALT_NAME).await;
    let [cert, key, port] =
        [files.path("own.pem"), files.path("own.key"), port.number().to_string()];
    let tls = ["--tls-port", &port, "--tls-cert-file", &cert, "--tls-key-file", &key];
    let _server = site.start(&[DURABLE, &tls, &["--tls-auth-clients", "no"]].concat()).await;
    let url = format!("rediss://:{PASSWORD}@localhost:{port}");
    let request = async |tls: Tls| {
        let store = Any::new(&url, "clock").unwrap().hybrid(true).unwrap().tls(tls);
        one(&store.timeout(PATIENCE).retry_for(Duration::ZERO)).await
    };
    request(files.trusting("own")).await.unwrap();
    assert_fails(request(files.trusting("ca")).await, ErrorKind::Config, "`Tls::root_pem`");

    let with_platform_roots = |file| {
        let mut command = example("store");
        command.args([&url, "clock"]).env("SSL_CERT_FILE", files.path(file));
        command.env_remove("SSL_CERT_DIR");
        command
    };
    prints(&mut with_platform_roots("own.pem")).await;
    fails_with(&mut with_platform_roots("ca.pem"), "is not trusted; set SSL_CERT_FILE").await;

    files.expire("own", "expired").await;
    site.run::<()>(&["CONFIG", "SET", "tls-cert-file", &files.path("expired.pem")]).await;
    until("it expires", async || request(files.trusting("expired")).await.is_err()).await;
    assert_fails(request(files.trusting("expired")).await, ErrorKind::Config, "renew it");
}
