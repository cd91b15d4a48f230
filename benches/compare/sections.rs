//! The tables of the report: their cases, their contestants and their share of the time.

use std::time::Duration;

use crate::case::{Case, Load, Load::*, Mode, Mode::*, Store, Store::*};
use crate::common::contestants::{Contestant, Contestant::*};
use crate::report::Layout;

pub struct Section {
    /// A filter matches this name, followed by the name of a case.
    pub name: &'static str,
    pub title: &'static str,
    pub layout: Layout,
    pub contestants: &'static [Contestant],
    pub cases: &'static [Case],
    /// How long one contestant is measured in one round.
    pub window: Duration,
    /// How long each case may take, with all its rounds.
    pub time: Duration,
}

const DUEL: &[Contestant] = &[Layer, Channel];
const LONG: Duration = Duration::from_millis(250);
const SHORT: Duration = Duration::from_millis(100);

/// Together, the cases take at most 200 s.
pub const ALL: [Section; 7] = [
    Section {
        name: "defaults",
        title: "Default settings, against a channel worker that sends bare `INCRBY`s",
        layout: Layout::Duel,
        contestants: DUEL,
        cases: &[
            case(StockRedis, 2, Quiet, Looping(1)).aiming_at(0.9),
            case(StockRedis, 2, Quiet, Looping(64)).aiming_at(1.3),
            case(StockRedis, 2, Quiet, Looping(1_024)).aiming_at(1.4),
            case(StockRedis, 2, Busy, Looping(1_024)).aiming_at(2.0),
        ],
        window: LONG,
        time: Duration::from_secs(12),
    },
    Section {
        name: "overhead",
        title: "The layer's own cost, with an upstream that only wakes itself once",
        layout: Layout::Duel,
        contestants: DUEL,
        cases: &[
            case(Wake, 2, Quiet, Looping(64)).aiming_at(1.0),
            case(Wake, 1, Quiet, Looping(1)).aiming_at(0.9),
        ],
        window: LONG,
        time: Duration::from_secs(10),
    },
    Section {
        name: "looping",
        title: "Calls a second, relative to the channel worker on the same upstream",
        layout: Layout::Ratios,
        contestants: &[Layer, NoRegroup, Channel, BatchAintOne],
        cases: &[
            case(Yield, 1, Quiet, Looping(1_024)),
            case(Yield, 2, Quiet, Looping(1_024)),
            case(Redis, 2, Quiet, Looping(1_024)),
            case(Redis, 2, Busy, Looping(1_024)),
            case(FarRedis, 2, Quiet, Looping(64)),
            case(FarRedis, 2, Quiet, Looping(1_024)),
        ],
        window: SHORT,
        time: Duration::from_secs(9),
    },
    Section {
        name: "losses",
        title: "Where the layer loses, or has no lead",
        layout: Layout::Duel,
        contestants: DUEL,
        cases: &[
            case(Yield, 2, Busy, Looping(1_024)),
            case(Yield, 2, Busy, Looping(16_384)),
            case(Yield, 1, Quiet, Looping(1)),
            case(Yield, 2, Quiet, Looping(1)),
            case(Http, 2, Quiet, Looping(1)),
            case(Redis, 8, Quiet, Looping(1)),
            case(Http, 1, Quiet, Arrivals(10_000)),
            case(Http, 2, Quiet, Arrivals(10_000)),
        ],
        window: SHORT,
        time: Duration::from_secs(5),
    },
    Section {
        name: "web",
        title: "An axum service with 1,024 connections",
        layout: Layout::Contestants,
        contestants: &[Layer, Channel, Direct],
        cases: &[case(Redis, 2, Axum, Looping(1_024))],
        window: Duration::from_millis(500),
        time: Duration::from_secs(18),
    },
    Section {
        name: "latency",
        title: "Mean (ms) / p99 (ms) / requests a second",
        layout: Layout::Latencies,
        contestants: &[Channel, Layer, InFlight(4), Direct],
        cases: &[
            case(FarRedis, 2, Quiet, Arrivals(1_000)),
            case(FarRedis, 2, Quiet, Arrivals(10_000)),
            case(FarRedis, 2, Quiet, Arrivals(100_000)),
        ],
        window: LONG,
        time: Duration::from_secs(5),
    },
    Section {
        name: "metrics",
        title: "The cost of the `metrics` feature",
        layout: Layout::Contestants,
        contestants: &[Layer, Metrics, Channel],
        cases: &[case(Yield, 1, Quiet, Looping(1_024))],
        window: SHORT,
        time: Duration::from_secs(4),
    },
];

const fn case(store: Store, threads: usize, mode: Mode, load: Load) -> Case {
    Case { store, threads, mode, load, target: None }
}
