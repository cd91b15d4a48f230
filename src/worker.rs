use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project::{pin_project, pinned_drop};
use tower_service::Service;

use crate::contain::contain_drop;
use crate::error::BoxError;
use crate::queue::{Step, Wakers};
use crate::regroup::{Regroup, Yield};
use crate::shared::Shared;
use crate::trace::{self, RequestSpan};
use crate::upstream::Upstream;
use crate::{Count, Error, Ordinal, Range};

/// The future that drives a coalescer's upstream, from [`CoalesceLayer::pair`].
///
/// Calls are served only while it is polled. It completes, and drops the upstream, once every
/// handle is gone and every call is answered, or when the coalescer closes. Dropping it earlier
/// closes the coalescer.
///
/// [`CoalesceLayer::pair`]: crate::CoalesceLayer::pair
#[must_use = "calls are served only while the worker is polled"]
#[pin_project(PinnedDrop)]
pub struct Worker<S: Service<Count>> {
    shared: Arc<Shared>,
    #[pin]
    upstream: Upstream<S>,
    span: RequestSpan,
    regroup: Regroup,
    /// The runtime's gentlest way to wake the current task.
    defer: fn(&mut Context<'_>),
    wakers: Wakers,
}

impl<S: Service<Count>> Worker<S> {
    pub(crate) fn new(shared: Arc<Shared>, service: S, defer: fn(&mut Context<'_>)) -> Self {
        Self {
            shared,
            upstream: Upstream::new(service),
            span: RequestSpan::default(),
            regroup: Regroup::default(),
            defer,
            wakers: Wakers::default(),
        }
    }

    /// Drops the request if the queue no longer wants it.
    pub(crate) fn drop_unwanted_request(self: Pin<&mut Self>) -> Step {
        let this = self.project();
        let step = this.shared.with(|queue| queue.step());
        if step != Step::DropRequest {
            return step;
        }
        this.upstream.drop_request();
        this.span.end_without_reply();
        this.shared.with(|queue| {
            queue.request_dropped();
            queue.step()
        })
    }

    fn close(self: Pin<&mut Self>, error: &Error) -> Step {
        let this = self.project();
        if this.shared.answer(this.wakers, |queue, wakers| queue.close(error, wakers)) {
            trace::closed(error);
        }
        Step::Exit
    }

    fn shut_down(self: Pin<&mut Self>) {
        let this = self.project();
        this.upstream.shut_down();
        this.span.end_without_reply();
        // Handles may live on, and must not keep the worker's task allocated.
        let _waker = this.shared.with(|queue| queue.take_worker_waker());
    }
}

impl<S, T> Worker<S>
where
    S: Service<Count, Response = Range<T>>,
    S::Error: Into<BoxError>,
    T: Ordinal,
{
    /// Does what the queue says until there is nothing to do but wait. Returns the step at which
    /// it stopped.
    fn take_turn(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Step {
        let this = self.as_mut().project();
        let waker = cx.waker().clone();
        let (_old, census, mut step) =
            this.shared.with(|queue| (queue.begin_turn(waker), queue.census(), queue.step()));
        this.regroup.begin_turn(census);

        let mut has_sent = false;
        loop {
            let next = match step {
                Step::Idle | Step::Exit => break,
                Step::Send if self.regroup.hold().is_some() => break,
                // One request a turn, or an upstream that is always ready would hog the thread.
                Step::Send if has_sent => {
                    cx.waker().wake_by_ref();
                    break;
                }
                Step::Send => self.as_mut().poll_send(cx).map(|next| {
                    has_sent = true;
                    next
                }),
                Step::Receive => self.as_mut().poll_receive(cx),
                Step::DropRequest => Poll::Ready(self.as_mut().drop_unwanted_request()),
            };
            let Poll::Ready(next) = next else { break };
            step = next;
        }

        let this = self.project();
        this.shared.with(|queue| queue.end_turn(has_sent, this.wakers));
        step
    }

    fn poll_send(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Step> {
        let mut this = self.as_mut().project();
        if let Err(error) = ready!(this.upstream.as_mut().poll_ready(cx)) {
            return Poll::Ready(self.close(&error));
        }
        // Sealing comes before sending, so everybody counted called before the request left.
        let (count, step) = this.shared.with(|queue| (queue.seal(), queue.step()));
        let Some(count) = count else { return Poll::Ready(step) };
        this.regroup.sent(count);
        this.span.begin(count, this.shared);
        if let Err(error) = this.span.in_scope(|| this.upstream.send(count)) {
            this.shared.with(|queue| queue.request_failed_to_start());
            return Poll::Ready(self.close(&error));
        }
        Poll::Ready(step)
    }

    fn poll_receive(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Step> {
        let this = self.project();
        let reply = ready!(this.span.in_scope(|| this.upstream.poll_reply(cx)));
        let (before, reply, after, step) = this.shared.answer(this.wakers, |queue, wakers| {
            (queue.census(), queue.reply(reply, wakers), queue.census(), queue.step())
        });
        if reply.is_ok() {
            this.regroup.served(before, after);
        }
        this.wakers.trim();
        this.span.end(&reply);
        // This may be the last reference to the upstream's error.
        contain_drop(|| drop(reply));
        Poll::Ready(step)
    }
}

impl<S, T> Future for Worker<S>
where
    S: Service<Count, Response = Range<T>>,
    S::Error: Into<BoxError>,
    T: Ordinal,
{
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let step = self.as_mut().take_turn(cx);
        let this = self.as_mut().project();
        this.wakers.wake();
        match (step, this.regroup.hold()) {
            (Step::Exit, _) => {
                self.shut_down();
                return Poll::Ready(());
            }
            (_, Some(Yield::WakeSelf)) => cx.waker().wake_by_ref(),
            (_, Some(Yield::Defer)) => (this.defer)(cx),
            (Step::Idle, None) => this.wakers.trim(),
            (_, None) => {}
        }
        Poll::Pending
    }
}

#[pinned_drop]
impl<S: Service<Count>> PinnedDrop for Worker<S> {
    fn drop(mut self: Pin<&mut Self>) {
        self.as_mut().close(&Error::closed("the worker was dropped"));
        self.as_mut().project().wakers.wake();
        self.shut_down();
    }
}

impl<S: Service<Count>> fmt::Debug for Worker<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").finish_non_exhaustive()
    }
}
