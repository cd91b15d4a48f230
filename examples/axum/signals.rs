//! The signals that ask the service to stop.

use std::io;

use futures::{Stream, stream};

/// Catches them from now on, and not only once polled.
#[cfg(unix)]
pub fn stop() -> io::Result<impl Stream<Item = ()> + Unpin> {
    use tokio::signal::unix::{SignalKind, signal};
    let each = |kind| signal(kind).map(|mut it| stream::poll_fn(move |cx| it.poll_recv(cx)));
    Ok(stream::select(each(SignalKind::interrupt())?, each(SignalKind::terminate())?))
}

#[cfg(windows)]
pub fn stop() -> io::Result<impl Stream<Item = ()> + Unpin> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(stream::poll_fn(move |cx| interrupt.poll_recv(cx)))
}
