use std::fmt;
use std::net::{Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io;
use tokio::net::{TcpStream, lookup_host};

use super::Stream;
use super::tls::Tls;
use crate::store::failure::{Failure, Fault};
use crate::util::sync::Mutex;

/// Well below the few minutes after which load balancers and NAT drop an idle connection.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// A server's address. It contains no secret.
#[derive(Clone)]
pub(crate) enum Address {
    Tcp {
        host: String,
        port: u16,
        /// Which of the host's IP addresses this is.
        index: usize,
        lookup: Arc<Mutex<Lookup>>,
    },
    #[cfg(unix)]
    Unix(std::path::PathBuf),
}

/// The latest DNS result for a host. Each new connection resolves the name again, because an old
/// address may now belong to another server.
#[derive(Default)]
pub(crate) struct Lookup {
    found: Vec<SocketAddr>,
    is_pending: bool,
}

impl Lookup {
    /// Keeps the order of known addresses, because DNS servers shuffle their answers.
    fn update(&mut self, found: &[SocketAddr]) {
        self.found.retain(|known| found.contains(known));
        for address in found {
            if !self.found.contains(address) {
                self.found.push(*address);
            }
        }
    }

    fn get(&self, index: usize) -> Option<SocketAddr> {
        self.found.get(index).or(self.found.last()).copied()
    }
}

impl Address {
    pub(crate) fn tcp(host: &str, port: u16) -> Result<Self, Failure> {
        let host = host.trim().trim_start_matches('[').trim_end_matches(']');
        let (ip, zone) = host.split_once('%').unwrap_or((host, ""));
        let name = if ip.parse::<Ipv6Addr>().is_ok() { zone } else { host };
        // Anything else may be a stray part of a password.
        if host.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || ".-_".contains(c)) {
            return Err(Failure::bad_url("its host is not valid"));
        }
        Ok(Self::Tcp { host: host.to_owned(), port, index: 0, lookup: Arc::default() })
    }

    /// Returns the host's name or IP address, or `None` for a Unix socket.
    pub(crate) fn host(&self) -> Option<&str> {
        match self {
            Self::Tcp { host, .. } => Some(host),
            #[cfg(unix)]
            Self::Unix(_) => None,
        }
    }

    /// Returns how many IP addresses the host had at the last lookup. The minimum is one.
    pub(crate) fn count(&self) -> usize {
        match self {
            Self::Tcp { lookup, .. } => lookup.lock().found.len().max(1),
            #[cfg(unix)]
            Self::Unix(_) => 1,
        }
    }

    /// Returns the host's IP address with index `n`.
    pub(crate) fn nth(&self, n: usize) -> Self {
        match self.clone() {
            Self::Tcp { host, port, lookup, .. } => Self::Tcp { host, port, index: n, lookup },
            #[cfg(unix)]
            unix @ Self::Unix(_) => unix,
        }
    }

    /// Resolves the host, and returns all its IP addresses. There is at least one.
    pub(crate) async fn all(&self) -> Result<Vec<Self>, Failure> {
        if let Self::Tcp { host, port, lookup, .. } = self {
            look_up(host, *port, 0, lookup).await?;
        }
        Ok((0..self.count()).map(|n| self.nth(n)).collect())
    }

    /// Returns the failure of an attempt that timed out at this address.
    pub(crate) fn silence(&self, timeout: Duration) -> Failure {
        let is_looking_up = matches!(self, Self::Tcp { lookup, .. } if lookup.lock().is_pending);
        Failure::timeout(
            if is_looking_up { "answer to the name look-up" } else { "reply" },
            timeout,
        )
    }

    /// Connects, and starts a TLS handshake if `tls` is given.
    pub(crate) async fn connect(&self, tls: Option<&Tls>) -> Result<Stream, Failure> {
        self.connect_for(None, tls).await
    }

    /// Like `connect`, but also offers `protocol` in the TLS handshake (ALPN).
    pub(crate) async fn connect_for(
        &self,
        protocol: Option<&[u8]>,
        tls: Option<&Tls>,
    ) -> Result<Stream, Failure> {
        let unreachable = |error| Failure::new(Fault::Unreachable, "cannot connect").because(error);
        match self {
            Self::Tcp { host, port, index, lookup } => {
                let address = look_up(host, *port, *index, lookup).await?;
                let stream = Stream::new(dial(address).await.map_err(unreachable)?);
                let Some(tls) = tls else { return Ok(stream) };
                let stream = tls.handshake(host, protocol, stream).await;
                stream.map_err(|error| Failure::connection("TLS handshake failed", error))
            }
            #[cfg(unix)]
            Self::Unix(path) => {
                tokio::net::UnixStream::connect(path).await.map(Stream::new).map_err(unreachable)
            }
        }
    }
}

async fn look_up(
    host: &str,
    port: u16,
    index: usize,
    lookup: &Mutex<Lookup>,
) -> Result<SocketAddr, Failure> {
    lookup.lock().is_pending = true;
    let found = lookup_host((host, port)).await.map(Vec::from_iter);
    let mut lookup = lookup.lock();
    lookup.is_pending = false;
    let failed = || Failure::new(Fault::Unreachable, "cannot connect: the name look-up failed");
    lookup.update(&found.map_err(|error| failed().because(error))?);
    lookup.get(index).ok_or_else(failed)
}

async fn dial(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    Ok(stream)
}

/// `{:#}` adds the IP address, if the host has several.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port, .. } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port, index, lookup } => {
                write!(f, "{host}:{port}")?;
                let address = lookup.lock().get(*index);
                let address = address.filter(|_| f.alternate() && self.count() > 1);
                address.map_or(Ok(()), |address| write!(f, " ({})", address.ip()))
            }
            #[cfg(unix)]
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn sockets_have_keepalive() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let stream = dial(listener.local_addr().unwrap()).await.unwrap();
        assert!(SockRef::from(&stream).keepalive().unwrap());
    }

    #[test]
    fn lookup_keeps_the_order_of_addresses_and_drops_withdrawn_ones() {
        let [a, b, c] = [1, 2, 3].map(|n| SocketAddr::from(([127, 0, 0, n], 1)));
        let mut lookup = Lookup::default();
        lookup.update(&[a, b]);
        lookup.update(&[c, b, a, c]);
        assert_eq!(lookup.found, [a, b, c]);
        lookup.update(&[b]);
        assert_eq!([0, 2].map(|index| lookup.get(index)), [Some(b); 2]);
    }
}
