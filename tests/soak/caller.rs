//! A task that calls in every way there is, and sometimes gives up.

use std::future::{pending, poll_fn};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::watch;
use tower::{Service, ServiceExt};
use tower_coalesce::{Coalesce, Count, Error, ErrorKind};

use crate::history::{Call, Outcome};
use crate::upstream::turns;

pub struct Caller {
    pub clock: Coalesce<u64>,
    pub counter: Arc<AtomicU64>,
    /// The highest value that `observe` has been told of, or 0.
    pub observed: Arc<AtomicU64>,
    /// Shared, so that it can be read even if this task is stuck.
    pub log: Arc<Mutex<Vec<Call>>>,
    pub random: fastrand::Rng,
    pub hangs: watch::Receiver<()>,
    /// `None` if there are too few callers to reach the bound, because checking may hide a lost
    /// wake-up.
    pub most_queued: Option<u64>,
}

#[derive(Clone, Copy)]
enum Way {
    ReadyAndCall,
    Fresh,
    Oneshot,
    Range(Count),
    DropUnpolled,
}

impl Caller {
    pub async fn run(mut self, calls: usize) {
        for _ in 0..calls {
            if self.call().await == Outcome::Failed(ErrorKind::Closed) {
                return;
            }
        }
    }

    async fn call(&mut self) -> Outcome {
        let way = match self.random.u32(..32) {
            0..12 => Way::ReadyAndCall,
            12..22 => Way::Fresh,
            22..26 => Way::Oneshot,
            26..31 => Way::Range(Count::new(self.random.u32(1..12)).unwrap()),
            _ => Way::DropUnpolled,
        };
        // Most callers have no deadline, since polling them at one would hide a lost wake-up.
        let patience = (self.random.u32(..8) == 0).then(|| self.random.u32(..6));
        let impatience = async {
            match patience {
                Some(patience) => turns(patience).await,
                None => pending().await,
            }
        };

        self.hangs.mark_unchanged();
        let mut call = Call {
            floor: self.counter.load(Ordering::SeqCst),
            wants: if let Way::Range(count) = way { count.get() } else { 1 },
            found_queue_full: false,
            outcome: Outcome::Unanswered,
        };
        if self.random.u32(..64) == 0 {
            self.clock.observe(call.floor);
            self.observed.fetch_max(call.floor, Ordering::SeqCst);
        }
        self.log.lock().unwrap().push(call);
        call.outcome = tokio::select! {
            biased;
            outcome = ask(&mut self.clock, way, &mut call.found_queue_full) => {
                outcome.unwrap_or_else(|error| Outcome::Failed(error.kind()))
            }
            () = impatience => Outcome::Cancelled,
            Ok(()) = self.hangs.changed() => Outcome::Cancelled,
        };
        *self.log.lock().unwrap().last_mut().unwrap() = call;
        if let (Outcome::Served { last, .. }, Way::Oneshot | Way::Range(_)) = (call.outcome, way) {
            assert!(self.clock.latest() >= Some(last), "`latest` is below an answer");
        }
        if let Some(most) = self.most_queued.filter(|_| self.random.u32(..4) == 0) {
            let queued = self.clock.stats().queued;
            assert!(queued <= most, "{queued} are queued, where {most} may be");
        }
        call.outcome
    }
}

async fn ask(clock: &mut Coalesce<u64>, way: Way, full: &mut bool) -> Result<Outcome, Error> {
    let value = match way {
        Way::ReadyAndCall => {
            poll_fn(|cx| {
                let readiness = clock.poll_ready(cx);
                *full |= readiness.is_pending();
                readiness
            })
            .await?;
            clock.call(()).await?
        }
        Way::Fresh => clock.fresh().await?,
        Way::Oneshot => clock.clone().oneshot(()).await?,
        Way::Range(count) => {
            let range = clock.ranges().fresh(count).await?;
            return Ok(Outcome::Served { first: range.first(), last: range.last() });
        }
        Way::DropUnpolled => {
            drop(clock.call(()));
            return Ok(Outcome::Cancelled);
        }
    };
    Ok(Outcome::Served { first: value, last: value })
}
