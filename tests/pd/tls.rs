use std::io;
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig, crypto};
use tower_coalesce::store::ErrorKind;

use crate::common::PATIENCE;
use crate::common::certificates::Certificates;
use crate::common::checks::assert_fails;
use crate::common::pd::{client, one, take};
use crate::stand_in::{Acceptor, START, StandIn};

/// Its members demand a client certificate, and the protocol `h2`.
fn start(size: usize, certificates: &Certificates) -> StandIn {
    let read = |file| CertificateDer::from_pem_slice(&certificates.read(file)).unwrap();
    let key = PrivateKeyDer::from_pem_slice(&certificates.read("server.key")).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(read("ca.pem")).unwrap();
    #[allow(deprecated)]
    let provider = Arc::new(crypto::ring::default_provider());
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let config =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_client_cert_verifier(clients.build().unwrap());
    let mut config = config.with_single_cert(vec![read("server.pem")], key).unwrap();
    config.alpn_protocols.push(b"h2".into());

    let tls = TlsAcceptor::from(Arc::new(config));
    let acceptor: Acceptor = Arc::new(move |socket| {
        let handshake = tls.accept(socket);
        Box::pin(async {
            let socket = handshake.await?;
            socket.get_ref().1.alpn_protocol().ok_or(io::Error::other("no protocol was named"))?;
            Ok(Box::pin(socket) as _)
        })
    });
    StandIn::start_with(size, "https://localhost", acceptor)
}

#[tokio::test]
async fn follower_leads_to_the_leader_over_mutual_tls() {
    let certificates = Certificates::new().await;
    let cluster = start(2, &certificates);
    let pd = client([&cluster.urls[1]]).tls(certificates.presenting("client"));
    assert_eq!(one(&pd).await, START + 1);
}

#[tokio::test]
async fn clone_with_other_certificates_does_not_borrow_the_stream() {
    let certificates = Certificates::new().await;
    let cluster = start(1, &certificates);
    let pd = client(&cluster.urls).tls(certificates.presenting("client")).retry_for(PATIENCE * 2);
    one(&pd).await;

    let anonymous = pd.clone().tls(certificates.trusting("ca"));
    assert_fails(take(&anonymous, 1).await, ErrorKind::Denied, "CertificateRequired");
    let distrustful = pd.clone().tls(certificates.trusting("stranger"));
    assert_fails(take(&distrustful, 1).await, ErrorKind::Config, "UnknownIssuer");
    assert_eq!(one(&pd).await, START + 2);
}

#[tokio::test]
async fn leader_that_is_named_with_http_is_still_reached_with_tls() {
    let certificates = Certificates::new().await;
    let (cluster, plain) = (start(2, &certificates), StandIn::start(1));
    let pd = || client([&cluster.urls[1]]).tls(certificates.presenting("client"));

    cluster.change(|it| it.members[0].urls = vec![cluster.urls[0].replace("https", "http")]);
    assert_eq!(one(&pd()).await, START + 1);

    cluster.change(|it| it.members[0].urls = plain.urls.clone());
    let error = take(&pd(), 1).await.unwrap_err();
    assert!(error.to_string().contains("TLS handshake failed"), "{error:?}");
    assert_eq!(plain.read(|it| it.members[0].streams), 0);
}
