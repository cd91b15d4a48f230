use std::io;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::OwnedSemaphorePermit;

/// How much a server may send after a write, by default. The Redis and PostgreSQL clients have no limit.
const MAX_REPLY_BYTES: usize = 1 << 20;
/// One write can be followed by the replies to many pipelined requests. So each byte that is
/// written allows this many more bytes to be read, up to `MAX_PIPELINED_BYTES`.
const REPLY_BYTES_PER_REQUEST_BYTE: usize = 8;
const MAX_PIPELINED_BYTES: usize = 32 << 20;

trait Io: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Io for T {}

/// A socket of any kind, which bounds what is read from it.
pub(crate) struct Stream {
    io: Pin<Box<dyn Io>>,
    /// How many more bytes may be read.
    allowance: usize,
    max_reply_bytes: usize,
    fatal_error: FatalError,
    lingers: bool,
    /// Counts this socket against a limit for as long as it is open.
    pub(crate) permit: Option<OwnedSemaphorePermit>,
    /// With TLS, the hash of the server's certificate that binds a login to this connection.
    pub(crate) channel_binding: Option<Vec<u8>>,
}

/// The error that ended a stream, if the server's bytes caused it, as a TLS alert does.
#[derive(Clone, Default)]
pub(crate) struct FatalError(Arc<OnceLock<String>>);

impl FatalError {
    pub(crate) fn get(&self) -> Option<io::Error> {
        self.0.get().map(|text| io::Error::new(io::ErrorKind::InvalidData, text.clone()))
    }

    fn record(&self, error: &io::Error) {
        if error.kind() == io::ErrorKind::InvalidData {
            self.0.get_or_init(|| error.to_string());
        }
    }
}

impl Stream {
    pub(super) fn new(io: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        Self {
            io: Box::pin(io),
            allowance: MAX_REPLY_BYTES,
            max_reply_bytes: MAX_REPLY_BYTES,
            fatal_error: FatalError::default(),
            lingers: false,
            permit: None,
            channel_binding: None,
        }
    }

    /// Returns a handle that shows the stream's fatal error, for a client that may discard it.
    pub(crate) fn fatal_error(&self) -> FatalError {
        self.fatal_error.clone()
    }

    /// Allows larger replies, up to `MAX_PIPELINED_BYTES`.
    pub(crate) fn allowing(self, max_reply_bytes: usize) -> Self {
        Self { max_reply_bytes, ..self }
    }

    /// Makes a shutdown wait until the server closes the connection, which shows that it has
    /// finished.
    pub(crate) fn lingering(self) -> Self {
        Self { lingers: true, ..self }
    }

    /// Replaces a write error with the server's TLS alert, if it sent one.
    ///
    /// In TLS 1.3, a server rejects a client certificate after the handshake: it sends an alert and
    /// closes the connection. If a write fails first, the rejection would look like an outage. An
    /// empty read finds the alert without consuming data.
    fn explain<T>(&mut self, cx: &mut Context<'_>, result: io::Result<T>) -> Poll<io::Result<T>> {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, InvalidData};
        if result.as_ref().is_err_and(|error| matches!(error.kind(), BrokenPipe | ConnectionReset))
        {
            let read = ready!(self.io.as_mut().poll_read(cx, &mut ReadBuf::new(&mut [])));
            let alert = read.err().filter(|error| error.kind() == InvalidData);
            return Poll::Ready(
                alert.inspect(|it| self.fatal_error.record(it)).map_or(result, Err),
            );
        }
        Poll::Ready(result)
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        let result = if self.allowance == 0 {
            let what = format!("sent a reply of more than {} bytes", self.max_reply_bytes);
            Err(io::Error::new(io::ErrorKind::InvalidData, what))
        } else {
            ready!(self.io.as_mut().poll_read(cx, buf))
        };
        self.allowance = self.allowance.saturating_sub(buf.filled().len() - before);
        Poll::Ready(result.inspect_err(|error| self.fatal_error.record(error)))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(self.io.as_mut().poll_write(cx, buf));
        let earned = written.as_ref().map_or(0, |bytes| bytes * REPLY_BYTES_PER_REQUEST_BYTE);
        self.allowance =
            (self.allowance.max(self.max_reply_bytes) + earned).min(MAX_PIPELINED_BYTES);
        self.explain(cx, written)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = ready!(self.io.as_mut().poll_flush(cx));
        self.explain(cx, flushed)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.lingers {
            return self.io.as_mut().poll_shutdown(cx);
        }
        loop {
            let mut unwanted = [0; 256];
            let mut unwanted = ReadBuf::new(&mut unwanted);
            ready!(self.as_mut().poll_read(cx, &mut unwanted))?;
            if unwanted.filled().is_empty() {
                return Poll::Ready(Ok(()));
            }
        }
    }
}

#[cfg(all(test, not(coalesce_loom)))]
mod tests {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, InvalidData, UnexpectedEof};
    use tokio::io::AsyncWriteExt;
    use tokio_test::io::Builder;

    use super::*;

    #[tokio::test]
    async fn write_to_a_server_that_hung_up_fails_with_its_alert_if_it_sent_one() {
        for (written, read, told) in [
            (BrokenPipe, InvalidData, InvalidData),
            (ConnectionReset, InvalidData, InvalidData),
            (BrokenPipe, UnexpectedEof, BrokenPipe),
        ] {
            let io = Builder::new().write_error(written.into()).read_error(read.into()).build();
            let mut stream = Stream::new(io);
            assert_eq!(stream.write(b"hello").await.unwrap_err().kind(), told);
        }
    }
}
