//! One contestant in one case, once, on a runtime of its own.

use std::hint::black_box;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, yield_now};
use tower::ServiceExt;

use crate::case::{Case, Load, Store, Threads};
use crate::common::contestants::{Client, Contestant, Job};
use crate::common::{Upstream, wake_self};

const WARM_UP: Duration = Duration::from_millis(15);
const WINDOW: Duration = Duration::from_millis(80);
/// The window grows until it holds this many calls a caller, so that its edges do not matter.
const LAPS: u32 = 12;
/// Neither phase waits longer for its laps, which take seconds on an overloaded runtime.
const LONGEST_PHASE: Duration = Duration::from_millis(250);
const ARRIVALS_PER_SECOND: f64 = 10_000.0;
const BUSY_TASKS: usize = 32;
const BUSY_SLICE: Duration = Duration::from_micros(5);

#[derive(Clone, Copy)]
pub struct Figures {
    pub calls_per_second: f64,
    pub p50_micros: f64,
    pub p99_micros: f64,
    pub values_per_request: f64,
}

/// `upstream` is built on the trial's runtime, where its connections are to live.
pub fn run<S: Upstream>(case: Case, who: Contestant, upstream: impl FnOnce() -> S) -> Figures {
    let runtime = match case.threads {
        Threads::Current => Builder::new_current_thread().enable_all().build(),
        Threads::TwoWorkers => Builder::new_multi_thread().worker_threads(2).enable_all().build(),
    };
    let runtime = runtime.unwrap();
    let _entered = runtime.enter();
    let meter = Arc::new(Meter::new());
    let counter = meter.clone();
    let upstream = upstream().map_request(move |count| {
        // Direct calls would contend on the counter, and their ratio is known.
        if who != Contestant::Direct && counter.phase() == MEASURING {
            counter.requests.0.fetch_add(1, Relaxed);
        }
        count
    });
    who.enter(upstream, Trial { runtime: &runtime, case, meter })
}

fn start_unrelated_tasks(runtime: &Handle, meter: &Arc<Meter>) {
    (0..BUSY_TASKS).for_each(|n| _ = runtime.spawn(keep_busy(n, meter.clone())));
}

/// Half of the unrelated tasks are always runnable, and half use Tokio's politer yield.
async fn keep_busy(n: usize, meter: Arc<Meter>) {
    while meter.phase() != OVER {
        let start = Instant::now();
        while start.elapsed() < BUSY_SLICE {}
        if n % 2 == 0 { wake_self().await } else { yield_now().await }
    }
}

const WARMING: u8 = 0;
const MEASURING: u8 = 1;
const OVER: u8 = 2;

struct Meter {
    phase: OwnLine<AtomicU8>,
    requests: OwnLine<AtomicU64>,
    /// Calls that the first looping caller has finished.
    laps: OwnLine<AtomicU64>,
    nanos: Mutex<Histogram<u64>>,
}

#[derive(Default)]
#[repr(align(128))]
struct OwnLine<T>(T);

impl Meter {
    fn new() -> Self {
        let nanos = Mutex::new(Histogram::new_with_max(60_000_000_000, 3).unwrap());
        Self { phase: <_>::default(), requests: <_>::default(), laps: <_>::default(), nanos }
    }

    fn phase(&self) -> u8 {
        self.phase.0.load(Relaxed)
    }

    fn record(&self, since: Instant) {
        let nanos = since.elapsed().as_nanos() as u64;
        self.nanos.lock().unwrap().saturating_record(nanos);
    }

    fn stay_in(&self, phase: u8, time: Duration, laps: u32) -> Duration {
        let (start, goal) = (Instant::now(), self.laps.0.load(Relaxed) + u64::from(laps));
        self.phase.0.store(phase, Relaxed);
        thread::sleep(time);
        while self.laps.0.load(Relaxed) < goal && start.elapsed() < LONGEST_PHASE {
            thread::sleep(Duration::from_millis(5));
        }
        start.elapsed()
    }
}

struct Trial<'a> {
    runtime: &'a Runtime,
    case: Case,
    meter: Arc<Meter>,
}

/// Tasks that each return how many calls they made in the window, and the window's length.
type Offered = (Vec<JoinHandle<u64>>, Duration);

impl Job for Trial<'_> {
    type Output = Figures;

    fn run(self, client: impl Client) -> Figures {
        let Self { runtime, case, meter } = self;
        // A thread of its own times the load, since the runtime's timers lag when it is saturated.
        let (done, offered) = oneshot::channel();
        let (handle, shared) = (runtime.handle().clone(), meter.clone());
        thread::spawn(move || {
            done.send(match case.load {
                Load::Looping(callers) => looping(&handle, client, &shared, callers, case),
                Load::Arrivals => arrivals(&handle, client, &shared, case),
            })
        });
        let (calls, window) = runtime.block_on(async {
            let (tasks, window) = offered.await.unwrap();
            let mut calls = 0;
            for task in tasks {
                calls += task.await.unwrap();
            }
            (calls as f64, window)
        });

        assert!(calls > 0.0, "no call finished in the window of {case}");
        let (nanos, requests) = (meter.nanos.lock().unwrap(), meter.requests.0.load(Relaxed));
        Figures {
            calls_per_second: calls / window.as_secs_f64(),
            p50_micros: nanos.value_at_quantile(0.5) as f64 / 1e3,
            p99_micros: nanos.value_at_quantile(0.99) as f64 / 1e3,
            values_per_request: if requests == 0 { 1.0 } else { calls / requests as f64 },
        }
    }
}

fn looping(
    runtime: &Handle,
    client: impl Client,
    meter: &Arc<Meter>,
    callers: usize,
    case: Case,
) -> Offered {
    // Reading the clock costs as much as a call, so only a sample of calls is timed.
    let stride = if case.store == Store::Yield { 61 } else { callers.div_ceil(64).min(61) };
    let caller = |index: usize| {
        let (mut client, meter) = (client.clone(), meter.clone());
        runtime.spawn(async move {
            let (mut calls, mut until_sample) = (0, index % stride);
            loop {
                let start = (until_sample == 0).then(Instant::now);
                until_sample = until_sample.checked_sub(1).unwrap_or(stride - 1);
                black_box(client.get().await);
                if index == 0 {
                    meter.laps.0.store(meter.laps.0.load(Relaxed) + 1, Relaxed);
                }
                match meter.phase() {
                    WARMING => continue,
                    MEASURING => calls += 1,
                    _ => return calls,
                }
                start.into_iter().for_each(|start| meter.record(start));
            }
        })
    };
    // The first caller starts last, so that all are under way once it has done its laps.
    let tasks = (0..callers).rev().map(caller).collect();
    meter.stay_in(WARMING, WARM_UP, 3);
    // Not sooner, or thousands of callers would take longer than the window just to start.
    if case.busy {
        start_unrelated_tasks(runtime, meter);
        meter.stay_in(WARMING, WARM_UP, 0);
    }
    let window = meter.stay_in(MEASURING, WINDOW, LAPS);
    meter.phase.0.store(OVER, Relaxed);
    (tasks, window)
}

/// Each call is a new task. Its latency counts from when it was due, so lateness hides nothing.
fn arrivals(runtime: &Handle, client: impl Client, meter: &Arc<Meter>, case: Case) -> Offered {
    if case.busy {
        start_unrelated_tasks(runtime, meter);
    }
    let (mut random, mut tasks) = (fastrand::Rng::with_seed(1), Vec::new());
    let (start, mut offset) = (Instant::now(), Duration::ZERO);
    while offset < WARM_UP + WINDOW {
        let (due, measured) = (start + offset, offset >= WARM_UP);
        thread::sleep(due.saturating_duration_since(Instant::now()));
        meter.phase.0.store(if measured { MEASURING } else { WARMING }, Relaxed);
        let (mut client, meter) = (client.clone(), meter.clone());
        tasks.push(runtime.spawn(async move {
            black_box(client.get().await);
            measured.then(|| meter.record(due)).map_or(0, |()| 1)
        }));
        offset += Duration::from_secs_f64(-(1.0 - random.f64()).ln() / ARRIVALS_PER_SECOND);
    }
    (tasks, WINDOW)
}
