//! The cases, and who competes in each.

use std::fmt;

use crate::common::contestants::Contestant;

#[derive(Clone, Copy, PartialEq)]
pub struct Case {
    pub setting: Setting,
    pub load: Load,
}

/// A row of the summary.
#[derive(Clone, Copy, PartialEq)]
pub struct Setting {
    pub store: Store,
    /// One is the current-thread runtime.
    pub threads: usize,
    pub mode: Mode,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Store {
    Yield,
    Sleep,
    Http,
    Redis,
    /// Behind a proxy that delays each reply.
    FarRedis,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Quiet,
    /// Unrelated tasks compete for the runtime.
    Busy,
    /// Each call is made on a new clone, as in axum.
    Cloning,
    /// The runtime serves HTTP, and each caller is a client with a connection of its own.
    Axum,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Load {
    /// This many callers, each of which calls again as soon as it is answered.
    Looping(usize),
    /// This many independent calls a second, on average.
    Arrivals(u32),
}

use {Load::*, Mode::*, Store::*};

/// The columns of the summary.
pub const LOADS: [Load; 5] =
    [Looping(1), Looping(64), Looping(1_024), Looping(16_384), Arrivals(10_000)];

/// The cases of the first chart.
pub const HEADLINES: [Case; 10] = [
    quiet(Yield, 1, Looping(1_024)),
    quiet(Yield, 2, Looping(1_024)),
    quiet(Sleep, 2, Looping(64)),
    quiet(Sleep, 2, Looping(1_024)),
    quiet(Http, 2, Looping(1_024)),
    quiet(Redis, 2, Looping(1_024)),
    quiet(FarRedis, 2, Looping(64)),
    quiet(FarRedis, 2, Looping(1_024)),
    busy(Sleep, Looping(1_024)),
    busy(Redis, Looping(1_024)),
];

/// The headline cases that have all contestants. They include CPU-bound and latency-bound cases.
const IN_FULL: [Case; 3] = [HEADLINES[0], HEADLINES[1], HEADLINES[2]];

/// Where the hop to the worker and back is measured against a direct call.
const LONE: [Case; 2] = [quiet(Http, 1, Looping(1)), quiet(Http, 2, Looping(1))];

/// An axum service with 1,024 connections.
pub const END_TO_END: Case =
    Case { setting: Setting { store: Redis, threads: 2, mode: Axum }, load: Looping(1_024) };

/// The second chart has arrivals in this setting, at each of these rates.
pub const CURVE: Setting = Setting { store: FarRedis, threads: 2, mode: Quiet };
pub const RATES: [u32; 7] = [100, 300, 1_000, 3_000, 10_000, 30_000, 100_000];

const fn quiet(store: Store, threads: usize, load: Load) -> Case {
    Case { setting: Setting { store, threads, mode: Quiet }, load }
}

const fn busy(store: Store, load: Load) -> Case {
    Case { setting: Setting { store, threads: 2, mode: Busy }, load }
}

impl Case {
    pub fn all() -> Vec<Self> {
        let rows = [(1, Quiet), (2, Quiet), (8, Quiet), (2, Cloning), (1, Busy), (2, Busy)];
        let settings = [Yield, Sleep, Http, Redis]
            .into_iter()
            .flat_map(|store| rows.map(|(threads, mode)| Setting { store, threads, mode }));
        let mut cases: Vec<_> = settings
            .chain([CURVE])
            .flat_map(|setting| LOADS.map(|load| Self { setting, load }))
            // Arrivals are on a new clone in every mode.
            .filter(|case| case.setting.mode != Cloning || matches!(case.load, Looping(_)))
            .filter(|case| !case.is_on_curve())
            .collect();
        cases.extend(RATES.map(|rate| Self { setting: CURVE, load: Arrivals(rate) }));
        cases.push(END_TO_END);
        cases
    }

    pub fn is_headline(self) -> bool {
        HEADLINES.contains(&self)
    }

    pub fn is_on_curve(self) -> bool {
        self.setting == CURVE && matches!(self.load, Arrivals(_))
    }

    /// Whether the report gives each contestant's own figures.
    pub fn is_detailed(self) -> bool {
        IN_FULL.contains(&self) || LONE.contains(&self) || self == END_TO_END
    }

    /// A contestant runs only where its figures are shown, which leaves more time for rounds.
    pub fn admits(self, contestant: Contestant) -> bool {
        let in_full = IN_FULL.contains(&self);
        match contestant {
            Contestant::Layer | Contestant::Channel => true,
            Contestant::NoRegroup | Contestant::UnboundedChannel | Contestant::BatchAintOne => {
                self.is_headline()
            }
            Contestant::LayerFresh => in_full,
            Contestant::Metrics | Contestant::Floor => in_full && self.setting.store == Yield,
            Contestant::InFlight(_) => self.is_on_curve(),
            Contestant::Direct => self.is_detailed() || self.is_on_curve(),
        }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let store = match self.store {
            Yield => "yield",
            Sleep => "1 ms",
            Http => "HTTP",
            Redis => "Redis",
            FarRedis => "Redis + 5 ms",
        };
        let mode = match self.mode {
            Quiet => "quiet",
            Busy => "busy",
            Cloning => "cloning",
            Axum => "axum",
        };
        match self.threads {
            1 => write!(f, "{store}, 1 thread, {mode}"),
            workers => write!(f, "{store}, {workers} workers, {mode}"),
        }
    }
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Looping(callers) => write!(f, "{callers} looping"),
            Arrivals(rate) => write!(f, "{rate} arrivals/s"),
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.setting, self.load)
    }
}
