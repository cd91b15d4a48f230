//! One coalescer's unreliable way to the shared counter.

use std::future::{pending, poll_fn};
use std::panic::resume_unwind;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use futures::future::BoxFuture;
use tokio::sync::{oneshot, watch};
use tower::{BoxError, Service};
use tower_coalesce::{Count, Range};

use crate::history::{Fault, Request};

pub struct Upstream {
    pub coalescer: usize,
    pub counter: Arc<AtomicU64>,
    pub log: Arc<Mutex<Log>>,
    pub random: fastrand::Rng,
    /// Tells callers to give up, as a timeout would but without the wait. If `None`, a hang ends
    /// in an error, as with a timeout beneath the layer.
    pub hangs: Option<watch::Sender<()>>,
    pub closes_after: Option<usize>,
    pub _dropped: oneshot::Sender<()>,
}

#[derive(Default)]
pub struct Log {
    pub requests: Vec<Request>,
    pub faults: Vec<Fault>,
    ticks: u64,
    last_reply: Option<Range<u64>>,
}

pub struct Reply {
    future: BoxFuture<'static, Result<Range<u64>, BoxError>>,
    log: Arc<Mutex<Log>>,
    index: usize,
    panics_in_drop: bool,
}

/// Lets other tasks run, without the wait for the I/O driver that `yield_now` brings.
pub async fn turns(mut turns: u32) {
    poll_fn(|cx| {
        let Some(left) = turns.checked_sub(1) else { return Poll::Ready(()) };
        turns = left;
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Bypasses the panic hook, which would print.
fn panic_quietly() -> ! {
    resume_unwind(Box::new("injected"))
}

impl Log {
    fn tick(&mut self) -> u64 {
        self.ticks += 1;
        self.ticks
    }
}

impl Upstream {
    fn plan(&mut self) -> Option<Fault> {
        Some(match self.random.u32(..200) {
            0..20 => Fault::Short,
            20..40 => Fault::Long,
            40..42 => Fault::Backward,
            42..46 => Fault::Error,
            46..48 => Fault::Panic,
            48..50 => Fault::PanicInDrop,
            50 => Fault::Hang,
            _ => return None,
        })
    }
}

impl Service<Count> for Upstream {
    type Response = Range<u64>;
    type Error = BoxError;
    type Future = Reply;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        let mut log = self.log.lock().unwrap();
        if self.closes_after.is_some_and(|after| log.requests.len() >= after) {
            log.faults.push(Fault::Close);
            drop(log);
            return if self.random.bool() {
                panic_quietly()
            } else {
                Poll::Ready(Err("gone".into()))
            };
        }
        if self.random.u32(..10) == 0 {
            log.faults.push(Fault::Unready);
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, count: Count) -> Reply {
        let fault = self.plan();
        let (fault, size) = match fault {
            Some(Fault::Short) if count == Count::ONE => (None, 1),
            Some(Fault::Short) => (fault, self.random.u32(1..count.get())),
            Some(Fault::Long) => (fault, count.get() + self.random.u32(1..10)),
            _ => (fault, count.get()),
        };
        // Granted as early as can be, so that whoever joins late gets a value below its floor.
        let first = self.counter.fetch_add(size.into(), Ordering::SeqCst) + 1;
        let granted = Range::starting_at(first, Count::new(size).unwrap()).unwrap();
        let (delay, log) = (self.random.u32(..4), self.log.clone());
        let hangs = self.hangs.clone().filter(|_| fault == Some(Fault::Hang));

        let future = Box::pin(async move {
            turns(delay).await;
            let last_reply = log.lock().unwrap().last_reply;
            let fault = fault.filter(|&fault| match fault {
                Fault::Backward => last_reply.is_some(),
                fault => fault != Fault::PanicInDrop,
            });
            log.lock().unwrap().faults.extend(fault);
            match (fault, hangs) {
                (Some(Fault::Backward), _) => Ok(last_reply.unwrap()),
                (Some(Fault::Error), _) => Err("injected".into()),
                (Some(Fault::Panic), _) => panic_quietly(),
                (Some(Fault::Hang), Some(hangs)) => {
                    hangs.send_replace(());
                    pending().await
                }
                (Some(Fault::Hang), None) => {
                    turns(50).await;
                    Err("timed out".into())
                }
                _ => Ok(*log.lock().unwrap().last_reply.insert(granted)),
            }
        });

        let mut log = self.log.lock().unwrap();
        let (index, began) = (log.requests.len(), log.tick());
        log.requests.push(Request { coalescer: self.coalescer, began, ended: None });
        let panics_in_drop = fault == Some(Fault::PanicInDrop);
        Reply { future, log: self.log.clone(), index, panics_in_drop }
    }
}

impl Future for Reply {
    type Output = Result<Range<u64>, BoxError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.future.as_mut().poll(cx)
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        let mut log = self.log.lock().unwrap();
        log.requests[self.index].ended = Some(log.tick());
        if self.panics_in_drop {
            log.faults.push(Fault::PanicInDrop);
            drop(log);
            panic_quietly();
        }
    }
}
