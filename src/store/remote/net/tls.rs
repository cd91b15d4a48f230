mod verifier;

use std::net::Ipv4Addr;
use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use ring::digest;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::{self, CryptoProvider};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, alg_id};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{self, ClientConfig, InconsistentKeys, RootCertStore};
use tower::BoxError;

use self::verifier::Verifier;
use super::Stream;
use crate::store::error::Error;
use crate::store::failure::Failure;

/// PostgreSQL's name in a handshake (ALPN).
pub(crate) const POSTGRES_PROTOCOL: &[u8] = b"postgresql";

/// The root certificates that a store trusts, and its client certificate.
///
/// The stores use rustls with `ring`, and ignore any crypto provider that the process has
/// installed. A store that is given a `Tls` always verifies the server's certificate and name.
///
/// ```no_run
/// use std::fs::read;
/// use tower_coalesce::store::Tls;
///
/// let tls = Tls::new()
///     .root_pem(&read("ca.pem")?)?
///     .identity_pem(&read("client.pem")?, &read("client.key")?)?;
/// # Ok::<_, tower::BoxError>(())
/// ```
#[derive(Clone, Default)]
pub struct Tls {
    /// `None` means the platform's roots.
    roots: Option<Arc<RootCertStore>>,
    identity: Option<Arc<CertifiedKey>>,
    omits_sni: bool,
    skips_verification: bool,
}

impl Tls {
    /// Creates a configuration that trusts the platform's roots and has no client certificate.
    ///
    /// Each process reads the roots once, on first use. Set `SSL_CERT_FILE` or `SSL_CERT_DIR` to
    /// read them from another location.
    pub fn new() -> Self {
        Self::default()
    }

    /// Trusts the certificate authorities in `pem` instead of the platform's roots.
    ///
    /// To trust a server with a self-signed certificate, pass that certificate. Call this again to
    /// add more authorities. Fails if `pem` contains no certificate.
    pub fn root_pem(self, pem: &[u8]) -> Result<Self, Error> {
        self.with_roots(pem).map_err(|failure| failure.at("TLS"))
    }

    /// Sets the client certificate.
    ///
    /// `cert` contains the certificate chain, leaf first, and `key` contains the unencrypted
    /// private key. Fails if the key does not match the certificate.
    pub fn identity_pem(self, cert: &[u8], key: &[u8]) -> Result<Self, Error> {
        self.with_identity(cert, key).map_err(|failure| failure.at("TLS"))
    }

    /// Succeeds. The version in `tls_off.rs` fails.
    pub(crate) fn require() -> Result<(), Failure> {
        Ok(())
    }

    pub(crate) fn with_roots(mut self, pem: &[u8]) -> Result<Self, Failure> {
        let roots = self.roots.get_or_insert_with(|| Arc::new(RootCertStore::empty()));
        for root in certificates(pem)? {
            let added = Arc::make_mut(roots).add(root);
            added.map_err(|error| Failure::config("bad root certificate").because(error))?;
        }
        Ok(self)
    }

    pub(crate) fn with_identity(self, cert: &[u8], key: &[u8]) -> Result<Self, Failure> {
        // The parser's error may quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| Failure::config("found no unencrypted private key in PEM form"))?;
        let identity = identity(certificates(cert)?, key)
            .map_err(|error| Failure::config("bad client certificate or key").because(error))?;
        Ok(Self { identity: Some(Arc::new(identity)), ..self })
    }

    /// Leaves the server's name out of the handshake. It is still verified.
    pub(crate) fn without_sni(self) -> Self {
        Self { omits_sni: true, ..self }
    }

    /// Encrypts without verifying the server. Use it only where plain text would be allowed.
    pub(crate) fn unverified(self) -> Self {
        Self { skips_verification: true, ..self }
    }

    /// Returns these settings, with any unset ones taken from `other`.
    pub(crate) fn merged(&self, other: &Self) -> Self {
        Self {
            roots: self.roots.clone().or_else(|| other.roots.clone()),
            identity: self.identity.clone().or_else(|| other.identity.clone()),
            omits_sni: self.omits_sni || other.omits_sni,
            skips_verification: false,
        }
    }

    /// A permanent error has the kind `InvalidData`.
    pub(crate) async fn handshake(
        &self,
        host: &str,
        protocol: Option<&[u8]>,
        stream: Stream,
    ) -> io::Result<Stream> {
        let trust = match protocol {
            Some(POSTGRES_PROTOCOL) => {
                "name the authority's file with `sslrootcert` in the URL, or use `Tls::root_pem`"
            }
            _ if self.roots.is_some() => "add the authority with `Tls::root_pem`",
            _ => "set SSL_CERT_FILE to the authority's file, or use `Tls::root_pem`",
        };
        let mut config = self.config(trust).map_err(invalid)?;
        config.alpn_protocols.extend(protocol.map(Vec::from));
        config.enable_sni = !self.omits_sni;
        let name = match ServerName::try_from(host.to_owned()) {
            // rustls refuses some names that resolve. It sends no name if it is given an address.
            Err(_) if self.skips_verification => Ipv4Addr::UNSPECIFIED.into(),
            name => name.map_err(invalid)?,
        };
        let stream = TlsConnector::from(Arc::new(config)).connect(name, stream).await;
        let stream = stream.map_err(|error| {
            let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
            cause.and_then(|cause| verifier::advice(cause, trust)).map_or(error, invalid)
        })?;

        let (_, session) = stream.get_ref();
        let binding = session.peer_certificates().and_then(|chain| end_point_hash(chain.first()?));
        let mut stream = Stream::new(stream);
        stream.channel_binding = binding;
        Ok(stream)
    }

    fn config(&self, trust: &str) -> Result<ClientConfig, BoxError> {
        let roots = || self.roots.clone().or_else(platform_roots);
        let missing = || format!("the platform has no root certificates; install some, {trust}");
        let roots = (!self.skips_verification).then(|| roots().ok_or_else(missing)).transpose()?;
        let provider = provider();
        let verifier = Verifier { roots, algorithms: provider.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        Ok(match self.identity.clone() {
            Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
            None => builder.with_no_client_auth(),
        })
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls")
            .field("own_roots", &self.roots.as_ref().map_or(0, |roots| roots.len()))
            .field("has_identity", &self.identity.is_some())
            .finish()
    }
}

/// rustls deprecates this provider because it lacks post-quantum key exchange. The alternative,
/// `aws-lc-rs`, takes far longer to build.
#[allow(deprecated)]
fn provider() -> CryptoProvider {
    crypto::ring::default_provider()
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Failure> {
    // The parser's error is left out, since the same file may hold a key.
    let all = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
    all.filter(|all| !all.is_empty())
        .ok_or_else(|| Failure::config("found no certificate in PEM form, or a damaged one"))
}

/// Avoids `CertifiedKey::from_der`, which cannot parse a version 1 certificate. `openssl x509 -req`
/// creates those when it is given no extensions, and servers accept them.
fn identity(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<CertifiedKey, rustls::Error> {
    let identity = CertifiedKey::new(chain, provider().key_provider.load_private_key(key)?);
    let leaf = identity.end_entity_cert()?;
    if identity.key.public_key().is_some_and(|public| !contains(leaf, &public)) {
        return Err(InconsistentKeys::KeyMismatch.into());
    }
    Ok(identity)
}

fn platform_roots() -> Option<Arc<RootCertStore>> {
    static ROOTS: OnceLock<Arc<RootCertStore>> = OnceLock::new();
    if let Some(roots) = ROOTS.get() {
        return Some(roots.clone());
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    (!roots.is_empty()).then(|| ROOTS.get_or_init(|| Arc::new(roots)).clone())
}

/// Returns RFC 5929's `tls-server-end-point`: the certificate's hash, with its signature's
/// algorithm.
fn end_point_hash(certificate: &CertificateDer<'_>) -> Option<Vec<u8>> {
    // Only a version and a short serial number come before the signature's algorithm.
    let head = certificate.get(..128)?;
    let (_, hash) = [
        (alg_id::RSA_PKCS1_SHA256, &digest::SHA256),
        (alg_id::RSA_PKCS1_SHA384, &digest::SHA384),
        (alg_id::RSA_PKCS1_SHA512, &digest::SHA512),
        (alg_id::RSA_PSS_SHA256, &digest::SHA256),
        (alg_id::RSA_PSS_SHA384, &digest::SHA384),
        (alg_id::RSA_PSS_SHA512, &digest::SHA512),
        (alg_id::ECDSA_SHA256, &digest::SHA256),
        (alg_id::ECDSA_SHA384, &digest::SHA384),
    ]
    .into_iter()
    .find(|(id, _)| contains(head, id))?;
    Some(digest::digest(hash, certificate).as_ref().to_vec())
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

fn invalid(error: impl Into<BoxError>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}
