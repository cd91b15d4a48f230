use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// How much a server may send between two writes. The Redis and PostgreSQL clients have no limit.
const MAX_UNASKED_BYTES: usize = 1 << 20;

trait Io: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Io for T {}

/// A socket of any kind, which bounds what is read from it.
pub(crate) struct Stream {
    io: Pin<Box<dyn Io>>,
    read_since_write: usize,
    lingers: bool,
    /// With TLS, the hash of the server's certificate that binds a login to this connection.
    pub(crate) channel_binding: Option<Vec<u8>>,
}

impl Stream {
    pub(super) fn new(io: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        Self { io: Box::pin(io), read_since_write: 0, lingers: false, channel_binding: None }
    }

    /// Makes a shutdown wait for the server to hang up, which shows that it is done.
    pub(crate) fn lingering(self) -> Self {
        Self { lingers: true, ..self }
    }

    /// In TLS 1.3 a server refuses our certificate after the handshake, with an alert, and hangs
    /// up. If a write notices first, the refusal would look like an outage, so this looks for the
    /// alert. An empty read takes no data from the reader.
    fn explain<T>(&mut self, cx: &mut Context<'_>, result: io::Result<T>) -> Poll<io::Result<T>> {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, InvalidData};
        if result.as_ref().is_err_and(|error| matches!(error.kind(), BrokenPipe | ConnectionReset))
        {
            let read = ready!(self.io.as_mut().poll_read(cx, &mut ReadBuf::new(&mut [])));
            return Poll::Ready(read.err().filter(|e| e.kind() == InvalidData).map_or(result, Err));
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
        if self.read_since_write > MAX_UNASKED_BYTES {
            let what = format!("sent a reply of more than {MAX_UNASKED_BYTES} bytes");
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::InvalidData, what)));
        }
        let before = buf.filled().len();
        ready!(self.io.as_mut().poll_read(cx, buf))?;
        self.read_since_write += buf.filled().len() - before;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.read_since_write = 0;
        let written = ready!(self.io.as_mut().poll_write(cx, buf));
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
