//! What the tasks of a trial share: whether its window is open, and what was counted in it.

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

#[derive(Clone, Copy)]
pub struct Figures {
    pub calls_per_second: f64,
    pub requests_per_second: f64,
    /// How often the unrelated tasks of a busy case ran.
    pub other_polls_per_second: f64,
    pub mean_micros: f64,
    pub p50_micros: f64,
    pub p99_micros: f64,
}

// The start and the end of the window are each announced first, and marked later. Looping callers
// mark an edge at their next answer, so that a window holds whole round trips.
const WARMING: u8 = 0;
const OPENING: u8 = 1;
const OPEN: u8 = 2;
const CLOSING: u8 = 3;
const CLOSED: u8 = 4;

pub struct Meter {
    phase: OwnLine<AtomicU8>,
    edges: [OnceLock<Instant>; 2],
    requests: OwnLine<AtomicU64>,
    other_polls: OwnLine<AtomicU64>,
    /// Whether the upstream must withhold its replies.
    is_paused: AtomicBool,
    /// Calls that one chosen caller has finished.
    laps: OwnLine<AtomicU64>,
    nanos: Mutex<Histogram<u64>>,
}

#[derive(Default)]
#[repr(align(128))]
struct OwnLine<T>(T);

impl Meter {
    pub fn new() -> Self {
        Self {
            phase: OwnLine(AtomicU8::new(WARMING)),
            edges: <_>::default(),
            requests: <_>::default(),
            other_polls: <_>::default(),
            is_paused: <_>::default(),
            laps: <_>::default(),
            nanos: Mutex::new(Histogram::new_with_max(60_000_000_000, 3).unwrap()),
        }
    }

    /// The last edge must have been marked.
    pub fn announce_edge(&self) {
        self.phase.0.fetch_add(1, Relaxed);
    }

    /// Marks the edge that was announced, if any.
    pub fn mark_edge(&self) {
        let phase = self.phase.0.load(Relaxed);
        if matches!(phase, OPENING | CLOSING)
            && self.edges[usize::from(phase == CLOSING)].set(Instant::now()).is_ok()
        {
            self.phase.0.store(phase + 1, Relaxed);
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.phase.0.load(Relaxed), OPEN | CLOSING)
    }

    pub fn is_closed(&self) -> bool {
        self.phase.0.load(Relaxed) == CLOSED
    }

    pub fn count_request(&self) {
        if self.is_open() {
            self.requests.0.fetch_add(1, Relaxed);
        }
    }

    pub fn count_other_poll(&self) {
        if self.is_open() {
            self.other_polls.0.fetch_add(1, Relaxed);
        }
    }

    pub fn pause_upstream(&self, is_paused: bool) {
        self.is_paused.store(is_paused, Relaxed);
    }

    pub fn is_upstream_paused(&self) -> bool {
        self.is_paused.load(Relaxed)
    }

    /// For one caller only.
    pub fn count_lap(&self) {
        self.laps.0.store(self.laps() + 1, Relaxed);
    }

    pub fn laps(&self) -> u64 {
        self.laps.0.load(Relaxed)
    }

    pub fn record(&self, latency: Duration) {
        self.nanos.lock().unwrap().saturating_record(latency.as_nanos() as u64);
    }

    /// The figures of a closed window, in which `calls` were made.
    pub fn figures(&self, calls: u64) -> Figures {
        let [opened, closed] = self.edges.each_ref().map(|edge| *edge.get().unwrap());
        let (seconds, nanos) = ((closed - opened).as_secs_f64(), self.nanos.lock().unwrap());
        Figures {
            calls_per_second: calls as f64 / seconds,
            requests_per_second: self.requests.0.load(Relaxed) as f64 / seconds,
            other_polls_per_second: self.other_polls.0.load(Relaxed) as f64 / seconds,
            mean_micros: nanos.mean() / 1e3,
            p50_micros: nanos.value_at_quantile(0.5) as f64 / 1e3,
            p99_micros: nanos.value_at_quantile(0.99) as f64 / 1e3,
        }
    }
}
