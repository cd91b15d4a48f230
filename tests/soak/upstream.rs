//! One coalescer's unreliable connection to the shared counter.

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
    pub max_in_flight: usize,
    pub closes_on_regression: bool,
    pub counter: Arc<AtomicU64>,
    pub observed: Arc<AtomicU64>,
    /// Read in `poll_ready`, and therefore before the next request was sent.
    pub observed_earlier: u64,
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
    /// Replies that ought to be refused.
    pub regressions: u64,
    /// The first values of the good replies that followed the first bad reply.
    pub after_regression: Vec<u64>,
    ticks: u64,
    good_replies: usize,
    /// The last reply that the coalescer has certainly accepted.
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

    fn reply(&mut self, fault: Option<Fault>, values: Range<u64>) -> Range<u64> {
        self.faults.extend(fault);
        if fault.is_some_and(Fault::is_regression) {
            self.regressions += 1;
            return values;
        }
        self.good_replies += 1;
        self.after_regression.extend((self.regressions > 0).then(|| values.first()));
        if fault != Some(Fault::Late) {
            self.last_reply = Some(values);
        }
        values
    }
}

/// Waits for more replies than the coalescer remembers, or for so long that they will not come.
async fn overtaken(log: &Mutex<Log>, max_in_flight: usize) {
    let replies = || log.lock().unwrap().good_replies;
    let enough = replies() + 300 * max_in_flight;
    for _ in 0..200 {
        if replies() < enough {
            turns(20).await;
        }
    }
}

async fn fail(fault: Fault, hangs: Option<watch::Sender<()>>) -> BoxError {
    match (fault, hangs) {
        (Fault::Panic, _) => panic_quietly(),
        (Fault::Hang, Some(hangs)) => {
            hangs.send_replace(());
            pending().await
        }
        (Fault::Hang, None) => {
            turns(50).await;
            "timed out".into()
        }
        _ => "injected".into(),
    }
}

impl Upstream {
    fn plan(&mut self) -> Option<Fault> {
        let has_several = self.max_in_flight > 1;
        Some(match self.random.u32(..2_000) {
            0..200 => Fault::Short,
            200..400 => Fault::Long,
            400..600 if has_several => Fault::Reordered,
            600..610 => Fault::Backward,
            610..620 => Fault::Overlapping,
            620..630 if self.observed_earlier > 0 => Fault::Rewound,
            630..670 => Fault::Error,
            670..690 => Fault::Panic,
            690..710 => Fault::PanicInDrop,
            710..720 => Fault::Hang,
            720..722 if has_several => Fault::Late,
            // This may be discarded without an alarm, and then closes nothing.
            722..724 if has_several && !self.closes_on_regression => Fault::LateRepeat,
            _ => return None,
        })
    }
}

impl Service<Count> for Upstream {
    type Response = Range<u64>;
    type Error = BoxError;
    type Future = Reply;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.observed_earlier = self.observed.load(Ordering::SeqCst);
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
        let (counter, size) = (self.counter.clone(), Count::new(size).unwrap());
        let from = move |first| Range::starting_at(first, size).unwrap();
        let grant = move || from(counter.fetch_add(size.into(), Ordering::SeqCst) + 1);
        // Allocate as early as possible, so that a call that joins late gets a value below its
        // floor.
        let granted = grant();
        let (delay, log) = (self.random.u32(..4 * self.max_in_flight as u32), self.log.clone());
        let (observed, max_in_flight) = (self.observed_earlier, self.max_in_flight);
        let hangs = self.hangs.clone().filter(|_| fault == Some(Fault::Hang));

        let future = Box::pin(async move {
            turns(delay).await;
            let last_reply = log.lock().unwrap().last_reply;
            if matches!(fault, Some(Fault::Late | Fault::LateRepeat)) {
                overtaken(&log, max_in_flight).await;
            }
            let (fault, values) = match (fault, last_reply) {
                (Some(Fault::Backward | Fault::LateRepeat), Some(last)) => (fault, last),
                (Some(Fault::Overlapping), Some(last)) => (fault, from(last.last())),
                (Some(Fault::Rewound), _) => (fault, from(observed)),
                (Some(Fault::Reordered), _) => (fault, grant()),
                (Some(Fault::Short | Fault::Long | Fault::Late), _) => (fault, granted),
                (Some(fault @ (Fault::Error | Fault::Panic | Fault::Hang)), _) => {
                    log.lock().unwrap().faults.push(fault);
                    return Err(fail(fault, hangs).await);
                }
                _ => (None, granted),
            };
            Ok(log.lock().unwrap().reply(fault, values))
        });

        let mut log = self.log.lock().unwrap();
        let (index, began) = (log.requests.len(), log.tick());
        log.requests.push(Request { coalescer: self.coalescer, max_in_flight, began, ended: None });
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
