//! The callers, and the record of what they were given.

use std::convert::Infallible;
use std::future::ready;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use futures::future::{BoxFuture, join_all};
use futures::{FutureExt, StreamExt, stream};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};
use tower::Layer;
use tower_coalesce::store::Any;
use tower_coalesce::{CoalesceLayer, Count, Error, Range, Sequences};

use crate::common::checks::PASSWORD;
use crate::history::{Call, History, Outcome};
use crate::scenario::{Calls, Scenario};

/// Looping callers pause to stay at this rate together, so that they do not starve the servers.
const LOOPING_CALLS_PER_SECOND: u32 = 1_000;
const LONG_RANGE_PAUSE: Duration = Duration::from_millis(20);

/// A source for `password_with` that is slow and counts its calls.
#[derive(Clone, Default)]
pub struct Password {
    pub delay: Duration,
    pub calls: Arc<AtomicUsize>,
}

impl Password {
    pub fn get(&self) -> BoxFuture<'static, Result<String, Infallible>> {
        self.calls.fetch_add(1, SeqCst);
        sleep(self.delay).map(|()| Ok(PASSWORD.to_owned())).boxed()
    }
}

/// What all the clients of a scenario record.
pub struct Log {
    /// One for each sequence.
    pub histories: Vec<History>,
    /// The highest value that has been returned so far, for each sequence.
    highest: Vec<u64>,
    pub clients: Vec<Progress>,
    pub failures: Vec<FailedCall>,
}

#[derive(Clone, Default)]
pub struct Progress {
    pub first_called: Option<Instant>,
    /// When the client received its first value.
    pub first_served: Option<Instant>,
    /// When the client's latest successful call began.
    pub last_served: Option<Instant>,
}

pub struct FailedCall {
    pub began: Instant,
    pub took: Duration,
    pub error: Error,
}

impl Log {
    pub fn new(scenario: &Scenario) -> Self {
        Self {
            histories: (0..scenario.sequences).map(|_| History::default()).collect(),
            highest: vec![0; scenario.sequences],
            clients: vec![Progress::default(); scenario.clients.len()],
            failures: Vec::new(),
        }
    }
}

pub struct Client {
    scenario: Scenario,
    index: usize,
    /// The numbers of the sequences that this client uses.
    own: Vec<usize>,
    coalescers: Sequences<usize>,
    log: Arc<Mutex<Log>>,
}

impl Client {
    pub fn new(scenario: &Scenario, index: usize, store: Any, log: Arc<Mutex<Log>>) -> Self {
        let layer = match scenario.clients[index].tuning {
            None => CoalesceLayer::new(),
            Some(tuning) => CoalesceLayer::new()
                .max_batch(Count::new(1 << 20).unwrap())
                .finish_abandoned(tuning.finish_abandoned)
                .max_in_flight(tuning.max_in_flight.try_into().unwrap()),
        };
        let open = move |sequence: usize| {
            let store =
                if sequence == 0 { Ok(store.clone()) } else { store.sequence(&name(sequence)) };
            ready(store.map(|store| layer.layer(store)))
        };
        let owners = scenario.clients.len().min(scenario.sequences);
        let is_own = |n: &usize| scenario.shares_sequences || n % owners == index % owners;
        let own = (0..scenario.sequences).filter(is_own).collect();
        Self { scenario: scenario.clone(), index, own, coalescers: Sequences::new(open), log }
    }

    /// Makes calls until this future is dropped. All callers run in the task that polls it.
    pub async fn call_forever(self: Arc<Self>) {
        let settings = &self.scenario.clients[self.index];
        sleep(settings.starts_at).await;
        self.log.lock().unwrap().clients[self.index].first_called = Some(Instant::now());
        let take_long_ranges = async {
            loop {
                self.call(self.own[0], self.scenario.long_range, settings.deadline).await;
                sleep(LONG_RANGE_PAUSE).await;
            }
        };
        tokio::join!(self.take_single_values(settings.deadline), take_long_ranges);
    }

    async fn take_single_values(&self, deadline: Option<Duration>) {
        let Scenario { seed, calls, clients, .. } = &self.scenario;
        let rng = Mutex::new(Rng::with_seed(seed * 100 + self.index as u64));
        let call = || self.call(*rng.lock().unwrap().choice(&self.own).unwrap(), 1, deadline);
        match *calls {
            Calls::Looping { callers } => {
                let pause = Duration::from_secs(callers as u64) / LOOPING_CALLS_PER_SECOND;
                let caller = |_| async {
                    // Callers that stay in step would also time out and retry in step.
                    let offset = pause.mul_f64(rng.lock().unwrap().f64());
                    sleep(offset).await;
                    loop {
                        call().await;
                        sleep(pause).await;
                    }
                };
                stream::iter(0..callers / clients.len()).for_each_concurrent(None, caller).await;
            }
            Calls::Independent { per_second } => {
                let mut ticks =
                    interval(Duration::from_secs(clients.len() as u64) / per_second as u32);
                ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
                let ticks = stream::poll_fn(|cx| ticks.poll_tick(cx).map(Some));
                ticks.for_each_concurrent(None, |_| call()).await;
            }
        }
    }

    /// Calls each sequence that this client has opened once, without a deadline.
    pub async fn call_all(self: Arc<Self>) {
        let open = self.coalescers.snapshot();
        join_all(open.iter().map(|(sequence, _)| self.call(*sequence, 1, None))).await;
    }

    /// The number of open coalescers, each of which has a task.
    pub fn coalescers(&self) -> usize {
        self.coalescers.snapshot().len()
    }

    async fn call(&self, sequence: usize, wants: u32, deadline: Option<Duration>) {
        let began = Instant::now();
        let floor = self.log.lock().unwrap().highest[sequence];
        let result = timeout(deadline.unwrap_or(Duration::MAX), self.fresh(sequence, wants)).await;

        let log = &mut *self.log.lock().unwrap();
        let outcome = match result {
            Ok(Ok(range)) => {
                log.highest[sequence] = log.highest[sequence].max(range.last().get());
                let progress = &mut log.clients[self.index];
                progress.first_served.get_or_insert_with(Instant::now);
                progress.last_served = progress.last_served.max(Some(began));
                Outcome::Served { first: range.first().get(), last: range.last().get() }
            }
            Ok(Err(error)) => {
                let kind = error.kind();
                log.failures.push(FailedCall { began, took: began.elapsed(), error });
                Outcome::Failed(kind)
            }
            Err(_) => Outcome::Cancelled,
        };
        log.histories[sequence].calls.push(Call { floor, wants, found_queue_full: false, outcome });
    }

    async fn fresh(&self, sequence: usize, wants: u32) -> Result<Range, Error> {
        let count = Count::new(wants).unwrap();
        self.coalescers.get(&sequence).await?.ranges().fresh(count).await
    }
}

/// The name of a sequence's key or row.
pub fn name(sequence: usize) -> String {
    format!("t{sequence}")
}
