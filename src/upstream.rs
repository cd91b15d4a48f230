//! The user's service and its one request, with every panic of theirs caught.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;
use tower_service::Service;

use crate::contain::{contain, contain_drop};
use crate::error::BoxError;
use crate::grant::Grant;
use crate::queue::Answer;
use crate::{Count, Error, Ordinal, Range};

#[pin_project]
pub(crate) struct Upstream<S: Service<Count>> {
    /// `None` once shut down.
    service: Option<S>,
    #[pin]
    request: Option<S::Future>,
}

impl<S: Service<Count>> Upstream<S> {
    pub(crate) fn new(service: S) -> Self {
        Self { service: Some(service), request: None }
    }

    pub(crate) fn drop_request(self: Pin<&mut Self>) {
        // The assignment takes effect even if dropping the old value panics.
        contain_drop(|| self.project().request.set(None));
    }

    pub(crate) fn shut_down(mut self: Pin<&mut Self>) {
        self.as_mut().drop_request();
        contain_drop(|| *self.project().service = None);
    }
}

impl<S, T> Upstream<S>
where
    S: Service<Count, Response = Range<T>>,
    S::Error: Into<BoxError>,
    T: Ordinal,
{
    /// An error is the reason to close.
    pub(crate) fn poll_ready(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        let Some(service) = self.project().service else { return Poll::Pending };
        contain(|| service.poll_ready(cx).map_err(Error::closed))
            .unwrap_or_else(|panic| Poll::Ready(Err(Error::closed(panic))))
    }

    /// An error is the reason to close.
    pub(crate) fn send(self: Pin<&mut Self>, count: Count) -> Result<(), Error> {
        let mut this = self.project();
        contain(|| this.request.set(this.service.as_mut().map(|service| service.call(count))))
            .map_err(Error::closed)
    }

    /// The request is gone by the time its reply is returned.
    pub(crate) fn poll_reply(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Answer> {
        let Some(request) = self.as_mut().project().request.as_pin_mut() else {
            return Poll::Pending;
        };
        let polled = contain(|| request.poll(cx).map_ok(Grant::of).map_err(Error::upstream));
        let reply = ready!(polled.unwrap_or_else(|panic| Poll::Ready(Err(Error::panicked(panic)))));
        self.drop_request();
        Poll::Ready(reply)
    }
}
