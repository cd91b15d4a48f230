//! Connects and logs in, with as much encryption as the server allows.

use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};
use tokio_postgres::{CancelToken, Client};

use super::errors::refused_login;
use super::url::Config;
use crate::store::failure::{Failure, io_cause};
use crate::store::remote::net::tls::{POSTGRES_PROTOCOL, Tls};
use crate::store::remote::net::{Address, Stream};
use crate::store::settings::ConnectionSettings;

const CLEAR_TEXT: &str = "the server asks for the password in clear text on an unencrypted \
    connection; use TLS or scram-sha-256, or accept the risk with sslmode=disable";

/// Reads and writes the socket for a [`Client`].
pub(super) type Driver = tokio_postgres::Connection<Socket, Stream>;

/// How a connection reaches its server. A cancel request goes the same way.
#[derive(Clone)]
pub(super) struct Route {
    address: Address,
    /// The name that the certificate must have.
    host: String,
    tls: Tls,
    allows_clear_text: bool,
    /// Whether the server agreed to TLS.
    offers_tls: Arc<AtomicBool>,
}

pub(super) async fn log_in(
    address: &Address,
    config: &Config,
    credentials: &ConnectionSettings,
) -> Result<(Client, Driver, Route), Failure> {
    let mut login = config.client.clone();
    if let Some(password) = credentials.password().await? {
        login.password(password);
    }
    let mut tls = credentials.tls.merged(&config.tls);
    match login.get_ssl_mode() {
        SslMode::Prefer if credentials.requires_tls => _ = login.ssl_mode(SslMode::Require),
        // As in libpq. The only alternative is plain text, so any certificate is better than none.
        SslMode::Prefer => tls = tls.unverified(),
        _ => {}
    }
    let asks_for_plain_text = config.options.tls_form.is_some();
    let route = Route {
        address: address.clone(),
        host: config.host.clone(),
        tls,
        allows_clear_text: asks_for_plain_text || address.host().is_none_or(is_loopback),
        offers_tls: Arc::default(),
    };
    let mut error = match login.connect_raw(route.dial().await?, route.clone()).await {
        Ok((client, driver)) => return Ok((client, driver, route)),
        Err(error) => error,
    };
    let chose_tls =
        login.get_ssl_mode() == SslMode::Prefer && route.offers_tls.load(Ordering::Relaxed);
    if chose_tls && io_cause(&error).is_some_and(|it| it.kind() == io::ErrorKind::InvalidData) {
        let what = "TLS failed; fix it on the server, or use plain text with sslmode=disable";
        return Err(Failure::connection(what, error));
    }
    // Also as in libpq: `pg_hba.conf` may admit this user only without TLS.
    if chose_tls && error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION) {
        login.ssl_mode(SslMode::Disable);
        match login.connect_raw(route.dial().await?, route.clone()).await {
            Ok((client, driver)) => return Ok((client, driver, route)),
            // If the server refuses both logins for the same reason, the first refusal is shown.
            Err(second) if second.code() == error.code() => {}
            Err(second) => error = second,
        }
    }
    let lacks_tls = credentials.requires_tls && !route.offers_tls.load(Ordering::Relaxed);
    let failure = refused_login(&login, error);
    Err(match lacks_tls && !failure.is_transient() {
        true => failure.followed_by("turn on TLS in the server, or do not call `tls`"),
        false => failure,
    })
}

/// Judges the host as it is written, because whoever can read the network may also answer for DNS.
fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
}

impl Route {
    async fn dial(&self) -> Result<Socket, Failure> {
        let stream = self.address.connect(None).await?.lingering();
        Ok(Socket { stream, head: (!self.allows_clear_text).then(Vec::new) })
    }

    /// Asks the server to cancel the running statement of the connection that `token` came from.
    pub(super) async fn cancel(self, token: CancelToken) {
        if let Ok(socket) = self.dial().await {
            _ = token.cancel_query_raw(socket, self).await;
        }
    }
}

/// Connects the client to rustls. With `tokio-postgres-rustls`, the feature `tls` would build the
/// PostgreSQL client for every store.
impl TlsConnect<Socket> for Route {
    type Stream = Stream;
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<Stream>> + Send>>;

    fn connect(self, Socket { stream, .. }: Socket) -> Self::Future {
        self.offers_tls.store(true, Ordering::Relaxed);
        Box::pin(
            async move { self.tls.handshake(&self.host, Some(POSTGRES_PROTOCOL), stream).await },
        )
    }
}

impl TlsStream for Stream {
    fn channel_binding(&self) -> ChannelBinding {
        let hash = self.channel_binding.clone();
        hash.map_or_else(ChannelBinding::none, ChannelBinding::tls_server_end_point)
    }
}

/// An unencrypted stream that can fail a request for a clear-text password. The client has no
/// setting for that, and sees such a request only as the server's first message.
pub(super) struct Socket {
    stream: Stream,
    /// The server's first bytes, for as long as they could still be such a request.
    head: Option<Vec<u8>>,
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
        let Some(head) = &mut self.head else { return Poll::Ready(Ok(())) };
        head.extend(&buf.filled()[before..]);
        // One byte may come first, with which the server declines TLS.
        match head[..] {
            [b'R', _, _, _, _, 0, 0, 0, 3, ..] | [_, b'R', _, _, _, _, 0, 0, 0, 3, ..] => {
                buf.set_filled(before);
                return Poll::Ready(Err(io::Error::new(io::ErrorKind::InvalidData, CLEAR_TEXT)));
            }
            _ if head.len() >= 10 => self.head = None,
            _ => {}
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
