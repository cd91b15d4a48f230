//! One connection, from its handshake to its queries.

use std::error::Error as _;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::Poll;

use tokio_postgres::config::SslMode;
use tokio_postgres::error::DbError;
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};
use tokio_postgres::{AsyncMessage, Client, Error, SimpleQueryMessage};

use super::session::{Server, classify};
use crate::store::error::Failure;
use crate::store::net::Stream;
use crate::store::net::tls::Tls;

pub(super) struct Connection {
    client: Client,
    /// Polled by the request that has the connection. So that request sees every notice that came
    /// before its reply, and dropping it closes the socket.
    driver: Option<Box<tokio_postgres::Connection<Stream, Stream>>>,
}

impl Connection {
    pub(super) async fn open(server: &Server) -> Result<Self, Failure> {
        let tls = server.tls.merged(&server.config.tls);
        let mode = server.config.client.get_ssl_mode();
        let may_be_plain = mode == SslMode::Prefer && !tls.has_certificates();
        let error = match Self::log_in(server, mode, &tls).await? {
            Ok(connection) => return Ok(connection),
            Err(error) => error,
        };
        // As in libpq, `prefer` goes on in plain text if the handshake fails. Many a server has a
        // self-signed certificate, and turning on the feature `tls` must not lock its clients out.
        let is_refused = |error: &io::Error| error.kind() == io::ErrorKind::InvalidData;
        if !may_be_plain || !error.source().and_then(|e| e.downcast_ref()).is_some_and(is_refused) {
            return Err(classify(error, "cannot log in".to_owned()));
        }
        Self::log_in(server, SslMode::Disable, &tls).await?.map_err(|plain| {
            let cause = error.source().map(ToString::to_string).unwrap_or_default();
            classify(plain, format!("TLS failed ({cause}), and so did plain text"))
        })
    }

    async fn log_in(
        server: &Server,
        mode: SslMode,
        tls: &Tls,
    ) -> Result<Result<Self, Error>, Failure> {
        let stream = server.address.connect(None).await?;
        let handshake = Handshake { tls: tls.clone(), host: server.config.host.clone() };
        let mut config = server.config.client.clone();
        let result = config.ssl_mode(mode).connect_raw(stream, handshake).await;
        Ok(result.map(|(client, driver)| Self { client, driver: Some(Box::new(driver)) }))
    }

    /// Returns once the server is ready for the next query, so after the commit.
    pub(super) async fn query(
        &mut self,
        sql: &str,
    ) -> (Result<Vec<SimpleQueryMessage>, Error>, Vec<DbError>) {
        let Self { client, driver } = self;
        let mut reply = pin!(client.simple_query(sql));
        let (mut notices, mut failure) = (Vec::new(), None);
        let result = poll_fn(|cx| {
            // The first poll hands the query to the driver.
            if let ready @ Poll::Ready(_) = reply.as_mut().poll(cx) {
                return ready;
            }
            while let Some(Poll::Ready(message)) = driver.as_mut().map(|it| it.poll_message(cx)) {
                match message.transpose() {
                    Ok(Some(AsyncMessage::Notice(notice))) => notices.push(notice),
                    Ok(Some(_)) => {}
                    end => (*driver, failure) = (None, end.err()),
                }
            }
            reply.as_mut().poll(cx)
        })
        .await;
        // If the driver failed, it knows the cause, and the client only that it was cut off.
        let result = result.map_err(|error| failure.filter(|_| error.is_closed()).unwrap_or(error));
        (result, notices)
    }
}

/// Not `tokio-postgres-rustls`: the feature `tls` would then build this client for every store.
struct Handshake {
    tls: Tls,
    host: String,
}

impl TlsConnect<Stream> for Handshake {
    type Stream = Stream;
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<Stream>> + Send>>;

    fn connect(self, stream: Stream) -> Self::Future {
        Box::pin(async move { self.tls.handshake(&self.host, Some(b"postgresql"), stream).await })
    }
}

impl TlsStream for Stream {
    fn channel_binding(&self) -> ChannelBinding {
        let hash = self.channel_binding.clone();
        hash.map_or_else(ChannelBinding::none, ChannelBinding::tls_server_end_point)
    }
}
