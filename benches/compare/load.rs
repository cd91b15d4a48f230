//! The calls of a trial, and when its window opens and closes.

use std::future::poll_fn;
use std::hint::black_box;
use std::sync::Arc;
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, yield_now};

use crate::case::{Case, Load, Mode, Store};
use crate::common::contestants::Client;
use crate::meter::Meter;

const WARM_UP: Duration = Duration::from_millis(25);
/// The clients of the end-to-end case must connect first.
const AXUM_WARM_UP: Duration = Duration::from_millis(250);
/// With looping callers, the warm-up and the window each grow until one caller has made this many calls.
const WARM_UP_LAPS: u64 = 3;
const WINDOW_LAPS: u64 = 8;
/// The limit on each phase. On an overloaded runtime, the laps could take seconds.
const LONGEST_PHASE: Duration = Duration::from_millis(250);
const BUSY_TASKS: usize = 32;
const BUSY_SLICE: Duration = Duration::from_micros(5);

pub struct Driver {
    pub case: Case,
    pub window: Duration,
    pub seed: u64,
    pub runtime: Handle,
    pub meter: Arc<Meter>,
}

impl Driver {
    /// Blocks until the window is over. Each task returns how many calls it made in it.
    pub fn offer(self, client: impl Client) -> Vec<JoinHandle<u64>> {
        match self.case.load {
            Load::Looping(callers) => self.looping(client, callers),
            Load::Arrivals(rate) => vec![self.arrivals(client, rate)],
        }
    }

    fn looping(&self, client: impl Client, callers: usize) -> Vec<JoinHandle<u64>> {
        let Case { store, mode, .. } = self.case;
        // Reading the clock costs as much as a call, so only a sample of calls is timed.
        let is_in_memory = matches!(store, Store::Wake | Store::Yield);
        let stride = if is_in_memory { 61 } else { callers.div_ceil(64).min(61) };
        let caller = |index| {
            let (client, meter) = (client.clone(), self.meter.clone());
            self.runtime.spawn(call_in_a_loop(client, meter, index, stride))
        };
        // On a busy runtime, thousands of callers would take seconds just to start. So they start
        // first, and the upstream answers none of them until the unrelated tasks are running.
        self.meter.pause_upstream(mode == Mode::Busy);
        // The first caller starts last, so that all are under way once it has done its laps.
        let tasks = (0..callers).rev().map(caller).collect();
        if mode == Mode::Busy {
            self.wait_for_spawned_tasks();
            self.start_unrelated_tasks();
            self.wait_for_spawned_tasks();
            self.meter.pause_upstream(false);
        }
        self.wait(if mode == Mode::Axum { AXUM_WARM_UP } else { WARM_UP }, WARM_UP_LAPS);
        self.meter.announce_edge();
        while !self.meter.is_open() {
            thread::sleep(Duration::from_millis(1));
        }
        self.wait(self.window, WINDOW_LAPS);
        self.meter.announce_edge();
        tasks
    }

    /// Tasks that are spawned from this thread start roughly in order.
    fn wait_for_spawned_tasks(&self) {
        futures::executor::block_on(self.runtime.spawn(async {})).unwrap();
    }

    fn wait(&self, time: Duration, laps: u64) {
        let (start, goal) = (Instant::now(), self.meter.laps() + laps);
        thread::sleep(time);
        while self.meter.laps() < goal && start.elapsed() < LONGEST_PHASE {
            thread::sleep(Duration::from_millis(5));
        }
    }

    fn arrivals(&self, client: impl Client, rate: u32) -> JoinHandle<u64> {
        let (arrive, arrivals) = mpsc::unbounded_channel();
        let task = self.runtime.spawn(accept(client, self.meter.clone(), arrivals));

        let gap = Duration::from_secs(1) / rate;
        let mut random = fastrand::Rng::with_seed(self.seed);
        let mut due = Instant::now();
        let mut offer_for = |time| {
            let (end, measured) = (due + time, self.meter.is_open());
            while due < end {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                arrive.send(measured.then_some(due)).unwrap();
                due += gap.mul_f64(-(1.0 - random.f64()).ln());
            }
        };
        for time in [WARM_UP * 2, self.window] {
            offer_for(time);
            self.meter.announce_edge();
            self.meter.mark_edge();
        }
        // The last calls of the window meet the same load as the others.
        offer_for(WARM_UP);
        task
    }

    fn start_unrelated_tasks(&self) {
        for n in 0..BUSY_TASKS {
            let meter = self.meter.clone();
            self.runtime.spawn(async move {
                while !meter.is_closed() {
                    spin(BUSY_SLICE);
                    meter.count_other_poll();
                    // Half are always runnable, and half use Tokio's politer yield.
                    if n % 2 == 0 { wake_self().await } else { yield_now().await }
                }
            });
        }
    }
}

/// Goes to the back of the run queue. Tokio's `yield_now` also waits for that queue to drain.
pub async fn wake_self() {
    let mut woken = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut woken, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Keeps the thread busy for `time`.
pub fn spin(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {}
}

async fn call_in_a_loop(
    mut client: impl Client,
    meter: Arc<Meter>,
    index: usize,
    stride: usize,
) -> u64 {
    let (mut calls, mut until_sample) = (0, index % stride);
    while !meter.is_closed() {
        let start = (until_sample == 0).then(Instant::now);
        until_sample = until_sample.checked_sub(1).unwrap_or(stride - 1);
        black_box(client.get().await);
        if index == 0 {
            meter.count_lap();
        }
        meter.mark_edge();
        calls += u64::from(meter.is_open());
        // A call that outlasts the window is timed too, or a starved caller would not show in p99.
        if let Some(start) = start.filter(|_| meter.is_open() || meter.is_closed()) {
            meter.record(start.elapsed());
        }
    }
    calls
}

/// Spawns a task for each arrival, as a server's accept loop does. Spawned from outside, they would
/// wait in Tokio's global queue, which a busy runtime drains more slowly than they come.
///
/// A measured arrival says when it was due. Its latency counts from then, so lateness hides nothing.
async fn accept(
    client: impl Client,
    meter: Arc<Meter>,
    mut arrivals: mpsc::UnboundedReceiver<Option<Instant>>,
) -> u64 {
    let (mut tasks, mut calls) = (Vec::new(), 0);
    while let Some(due) = arrivals.recv().await {
        calls += u64::from(due.is_some());
        let (mut client, meter) = (client.clone(), meter.clone());
        tasks.push(tokio::spawn(async move {
            black_box(client.get().await);
            due.into_iter().for_each(|due| meter.record(due.elapsed()));
        }));
    }
    for task in tasks {
        task.await.unwrap();
    }
    calls
}
