//! Replaces `tls.rs` when the feature is off, so that the stores need no `cfg` of their own.

use std::io;

use super::Stream;
use crate::store::failure::Failure;

pub(crate) const POSTGRES_PROTOCOL: &[u8] = b"postgresql";
const MISSING: &str = "the URL demands TLS, which needs the feature `tls` of tower-coalesce";

#[derive(Clone, Default)]
pub(crate) struct Tls(());

impl Tls {
    pub(crate) fn require() -> Result<(), Failure> {
        Err(Failure::config(MISSING))
    }

    pub(crate) fn with_roots(self, _: &[u8]) -> Result<Self, Failure> {
        Self::require().map(|()| self)
    }

    pub(crate) fn with_identity(self, _: &[u8], _: &[u8]) -> Result<Self, Failure> {
        Self::require().map(|()| self)
    }

    pub(crate) fn without_sni(self) -> Self {
        self
    }

    pub(crate) fn unverified(self) -> Self {
        self
    }

    pub(crate) fn merged(&self, _: &Self) -> Self {
        Self(())
    }

    pub(crate) async fn handshake(
        &self,
        _: &str,
        _: Option<&[u8]>,
        _: Stream,
    ) -> io::Result<Stream> {
        Err(io::Error::new(io::ErrorKind::InvalidData, MISSING))
    }
}
