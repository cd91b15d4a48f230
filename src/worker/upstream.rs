//! The user's service and its requests, with every panic of theirs caught.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tower_service::Service;

use crate::error::{BoxError, Error};
use crate::queue::{Answer, SlotId};
use crate::telemetry;
use crate::util::unwind::contain;
use crate::value::{Count, Grant, Ordinal, Range};

pub(super) struct Upstream<S: Service<Count>> {
    /// `None` once shut down.
    service: Option<S>,
    /// By [`SlotId`]. Each box is used again for later requests.
    requests: Vec<Pin<Box<Option<S::Future>>>>,
}

impl<S: Service<Count>> Upstream<S> {
    pub(super) fn new(service: S) -> Self {
        Self { service: Some(service), requests: Vec::new() }
    }

    pub(super) fn drop_request(&mut self, slot: SlotId) {
        if let Some(request) = self.requests.get_mut(slot) {
            // The assignment takes effect even if dropping the old value panics.
            contain_drop(|| request.set(None));
        }
    }

    /// The requests must have been dropped.
    pub(super) fn shut_down(&mut self) {
        contain_drop(|| self.service = None);
    }
}

impl<S, T> Upstream<S>
where
    S: Service<Count, Response = Range<T>>,
    S::Error: Into<BoxError>,
    T: Ordinal,
{
    /// An error is the reason to close.
    pub(super) fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let Some(service) = &mut self.service else { return Poll::Pending };
        contain(|| service.poll_ready(cx).map_err(Error::closed))
            .unwrap_or_else(|panic| Poll::Ready(Err(Error::closed(panic))))
    }

    /// An error is the reason to close.
    pub(super) fn send(&mut self, slot: SlotId, count: Count) -> Result<(), Error> {
        self.requests.resize_with(self.requests.len().max(slot + 1), || Box::pin(None));
        let (service, request) = (self.service.as_mut(), &mut self.requests[slot]);
        contain(|| request.set(service.map(|service| service.call(count)))).map_err(Error::closed)
    }

    /// The request is gone by the time its reply is returned.
    pub(super) fn poll_reply(&mut self, slot: SlotId, cx: &mut Context<'_>) -> Poll<Answer> {
        let Some(request) = self.requests[slot].as_mut().as_pin_mut() else { return Poll::Pending };
        let polled = contain(|| request.poll(cx).map_ok(Grant::of).map_err(Error::upstream));
        let reply = ready!(polled.unwrap_or_else(|panic| Poll::Ready(Err(Error::panicked(panic)))));
        self.drop_request(slot);
        Poll::Ready(reply)
    }
}

/// Runs destructors of the upstream's, whose panic concerns no caller.
pub(super) fn contain_drop(f: impl FnOnce()) {
    contain(f).unwrap_or_else(telemetry::panicked_in_drop);
}
