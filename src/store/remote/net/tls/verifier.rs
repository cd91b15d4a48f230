//! Decides whether to accept a server's certificate, and says how to fix one that is refused.

use std::sync::Arc;

use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, TrustAnchor, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

/// The DER encoding of the object identifier 2.5.4.3.
const COMMON_NAME: [u8; 5] = [6, 3, 0x55, 4, 3];

/// Verifies as rustls does, but also accepts a certificate that is itself a trusted root.
///
/// `openssl req -x509` makes such certificates. It marks them as authorities, and by default names
/// the server only in the subject.
#[derive(Debug)]
pub(super) struct Verifier {
    /// `None` accepts every server, even one whose certificate or key rustls cannot read. The
    /// handshake's signature is then not checked either, since anyone could present a key.
    pub(super) roots: Option<Arc<RootCertStore>>,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let (parsed, root) = (ParsedCertificate::try_from(leaf)?, as_root(leaf, roots));
        let all = self.algorithms.all;
        match verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, all) {
            // rustls reports this only after it has checked the dates.
            Err(error) if root.is_some() && is(&error, "CaUsedAsEndEntity") => {}
            result => result?,
        }
        match verify_server_name(&parsed, name) {
            Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext {
                presented,
                ..
            })) if presented.is_empty() && root.is_some_and(|it| has_common_name(it, name)) => {}
            result => result?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.roots {
            Some(_) => crypto::verify_tls12_signature(message, leaf, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.roots {
            Some(_) => crypto::verify_tls13_signature(message, leaf, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let mut schemes = self.algorithms.supported_schemes();
        if self.roots.is_none() {
            schemes.extend([SignatureScheme::ECDSA_NISTP521_SHA512, SignatureScheme::ED448]);
        }
        schemes
    }
}

/// Returns the root that has the subject and the key of `leaf`, unless its names are constrained.
fn as_root<'a>(leaf: &CertificateDer<'_>, roots: &'a RootCertStore) -> Option<&'a TrustAnchor<'a>> {
    let mut own = RootCertStore::empty();
    own.add(leaf.clone()).ok()?;
    roots.roots.iter().find(|root| own.roots.contains(root) && root.name_constraints.is_none())
}

fn has_common_name(root: &TrustAnchor<'_>, name: &ServerName<'_>) -> bool {
    let name = name.to_str();
    // The identifier is followed by the string's type, its length and its text.
    root.subject.windows(COMMON_NAME.len() + 2 + name.len()).any(|bytes| {
        matches!(bytes.strip_prefix(&COMMON_NAME), Some([_, length, text @ ..])
            if usize::from(*length) == name.len() && text.eq_ignore_ascii_case(name.as_bytes()))
    })
}

/// rustls has no variant for some errors, so this matches their text.
fn is(error: &Error, name: &str) -> bool {
    error.to_string().contains(name)
}

/// Returns the cause of a failed handshake and its fix. `trust` says how to add a root.
pub(super) fn advice(error: &Error, trust: &str) -> Option<String> {
    use CertificateError::*;
    let Error::InvalidCertificate(reason) = error else { return None };
    let why = match reason {
        UnknownIssuer | BadSignature => &format!("has no trusted authority; {trust}"),
        _ if is(error, "CaUsedAsEndEntity") => {
            &format!("is its own authority, and is not trusted; {trust}")
        }
        NotValidForName | NotValidForNameContext { .. } => {
            "is for another name; connect by a name that it lists, or reissue it with this name as \
             a subjectAltName"
        }
        Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => {
            "is not valid now; renew it, or correct this machine's clock"
        }
        _ if is(error, "UnsupportedCertVersion") => {
            "is of version 1; reissue it with a subjectAltName, as `openssl x509 -req -extfile` can"
        }
        _ => {
            "cannot be used; reissue it for server authentication, with SHA-256 and a key of type \
             RSA 2048, P-256 or P-384"
        }
    };
    Some(format!("the server's certificate {why} ({error})"))
}
