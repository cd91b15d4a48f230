//! What the layer should achieve against the channel worker.

use crate::case::{Case, Load::*, Mode::*, Store::*};
use crate::common::contestants::Contestant;
use crate::results::Results;

#[derive(Clone, Copy, PartialEq)]
pub struct Target {
    /// The lowest acceptable [`Results::lead`].
    pub lead: f64,
    /// The highest acceptable ratio of the layer's p99 to the channel worker's.
    pub p99: Option<f64>,
}

impl Target {
    /// The target of every case that has no higher one.
    pub const PARITY: Self = Self { lead: 0.95, p99: None };

    /// A single caller has no target, and neither has the end-to-end case.
    pub fn of(Case { setting, load }: Case) -> Option<Self> {
        Some(match (setting.store, setting.threads, setting.mode, load) {
            (.., Looping(1)) | (_, _, Axum, _) => return None,
            (Sleep, 2, Busy, Looping(1_024)) => Self { lead: 2.0, p99: Some(0.25) },
            (Http | Redis, 2, Busy, Looping(1_024 | 16_384)) => Self { lead: 1.5, p99: Some(0.5) },
            (Sleep, 2, Quiet, Looping(1_024)) => Self { lead: 1.5, p99: None },
            (Yield, 2, Quiet, Looping(64)) => Self { lead: 1.2, p99: None },
            _ => Self::PARITY,
        })
    }

    /// Compares the medians over the rounds with this target.
    pub fn is_met(self, results: &Results) -> bool {
        let lead = results.lead(Contestant::Layer).expect("the layer is in every case");
        let p99 = results.against_channel(|figures| figures.p99_micros);
        lead.median >= self.lead && self.p99.is_none_or(|highest| p99.median <= highest)
    }
}
