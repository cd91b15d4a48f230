use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{fmt, io};

use tokio::net::{TcpStream, lookup_host};

use super::Stream;
use super::tls::Tls;
use crate::store::error::Failure;

/// Where a node listens. It holds no secret.
#[derive(Clone)]
pub(in crate::store) enum Address {
    Tcp {
        host: String,
        port: u16,
        /// Which of the host's IP addresses to try first.
        preferred: Arc<AtomicUsize>,
    },
    #[cfg(unix)]
    Unix(std::path::PathBuf),
}

impl Address {
    pub(in crate::store) fn tcp(host: &str, port: u16) -> Result<Self, Failure> {
        let host = host.trim().trim_start_matches('[').trim_end_matches(']');
        // Anything else may be a stray part of a password.
        let is_allowed = |c: char| c.is_alphanumeric() || ".-_:%".contains(c);
        if host.is_empty() || !host.chars().all(is_allowed) {
            return Err(Failure::bad_url("its host is not valid"));
        }
        Ok(Self::Tcp { host: host.to_owned(), port, preferred: Arc::default() })
    }

    /// Connects, with TLS from the first byte if that is given.
    pub(in crate::store) async fn connect(&self, tls: Option<&Tls>) -> Result<Stream, Failure> {
        let stream = self.dial().await.map_err(|e| Failure::connection("cannot connect", e))?;
        let (Some(tls), Self::Tcp { host, .. }) = (tls, self) else { return Ok(stream) };
        let stream = tls.handshake(host, None, stream).await;
        stream.map_err(|error| Failure::connection("TLS handshake failed", error))
    }

    async fn dial(&self) -> io::Result<Stream> {
        match self {
            Self::Tcp { host, port, preferred } => {
                let addresses: Vec<_> = lookup_host((&**host, *port)).await?.collect();
                let stream = dial_any(&addresses, preferred).await?;
                stream.set_nodelay(true)?;
                Ok(Stream::new(stream))
            }
            #[cfg(unix)]
            Self::Unix(path) => tokio::net::UnixStream::connect(path).await.map(Stream::new),
        }
    }
}

async fn dial_any(addresses: &[SocketAddr], preferred: &AtomicUsize) -> io::Result<TcpStream> {
    let mut result = Err(io::Error::other("the host has no address"));
    let rotation = addresses.iter().enumerate().cycle().skip(preferred.load(Relaxed));
    for (index, address) in rotation.take(addresses.len()) {
        // Moving on beforehand leaves a silent address behind even if this future is dropped.
        preferred.store(index + 1, Relaxed);
        result = TcpStream::connect(address).await;
        if result.is_ok() {
            preferred.store(index, Relaxed);
            break;
        }
    }
    result
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port, .. } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port, .. } => write!(f, "{host}:{port}"),
            #[cfg(unix)]
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use futures::FutureExt;
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn address_whose_dial_was_dropped_is_not_the_next_one_dialled() {
        let bind = || TcpListener::bind("127.0.0.1:0");
        let listeners = [bind().await.unwrap(), bind().await.unwrap()];
        let addresses = listeners.each_ref().map(|listener| listener.local_addr().unwrap());
        let preferred = AtomicUsize::new(0);

        assert!(dial_any(&addresses, &preferred).now_or_never().is_none());
        for _ in 0..2 {
            let stream = dial_any(&addresses, &preferred).await.unwrap();
            assert_eq!(stream.peer_addr().unwrap(), addresses[1]);
        }
    }
}
