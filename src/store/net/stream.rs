use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// How much a server may send between two writes. The Redis and PostgreSQL clients have no limit.
const MAX_UNASKED_BYTES: usize = 1 << 20;

trait Io: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Io for T {}

/// A socket of any kind, which bounds what is read from it.
pub(in crate::store) struct Stream {
    io: Pin<Box<dyn Io>>,
    read_since_write: usize,
    lingers: bool,
    /// With TLS, the hash of the server's certificate that binds a login to this connection.
    pub(in crate::store) channel_binding: Option<Vec<u8>>,
}

impl Stream {
    pub(super) fn new(io: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        Self { io: Box::pin(io), read_since_write: 0, lingers: false, channel_binding: None }
    }

    /// Makes a shutdown wait for the server to hang up, which shows that it is done.
    pub(in crate::store) fn lingering(self) -> Self {
        Self { lingers: true, ..self }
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
        self.io.as_mut().poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.io.as_mut().poll_flush(cx)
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
