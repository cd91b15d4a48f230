//! The rounds of one case, and the medians taken from them.

use std::fmt;

use crate::case::{Case, Load};
use crate::common::contestants::Contestant;
use crate::trial::Figures;

pub struct Results {
    pub case: Case,
    /// The figures of each contestant that took part, round by round.
    pub rounds: Vec<(Contestant, Vec<Figures>)>,
}

/// A median, with the quartiles around it.
#[derive(Clone, Copy)]
pub struct Spread {
    pub low: f64,
    pub median: f64,
    pub high: f64,
}

impl Results {
    pub fn median(&self, who: Contestant, figure: fn(&Figures) -> f64) -> Option<f64> {
        Some(Spread::of(self.of(who)?.iter().map(figure)).median)
    }

    /// How many times better `who` did than the channel worker. Arrivals come at a fixed rate, so
    /// there it is the latency that tells.
    pub fn lead(&self, who: Contestant) -> Option<Spread> {
        match self.case.load {
            Load::Looping(_) => self.ratio(who, Contestant::Channel, |f| f.calls_per_second),
            Load::Arrivals => self.ratio(Contestant::Channel, who, |f| f.p50_micros),
        }
    }

    /// Ratios are taken within a round, so that the machine's drift cancels out.
    pub fn ratio(
        &self,
        a: Contestant,
        b: Contestant,
        figure: fn(&Figures) -> f64,
    ) -> Option<Spread> {
        Some(Spread::of(self.of(a)?.iter().zip(self.of(b)?).map(|(a, b)| figure(a) / figure(b))))
    }

    fn of(&self, who: Contestant) -> Option<&[Figures]> {
        self.rounds.iter().find(|(contestant, _)| *contestant == who).map(|(_, rounds)| &rounds[..])
    }
}

impl Spread {
    fn of(samples: impl Iterator<Item = f64>) -> Self {
        let mut samples: Vec<_> = samples.collect();
        samples.sort_by(f64::total_cmp);
        let (last, quarter) = (samples.len() - 1, samples.len() / 4);
        let median = (samples[last / 2] + samples[last.div_ceil(2)]) / 2.0;
        Self { low: samples[quarter], median, high: samples[last - quarter] }
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2} ({:.2}–{:.2})", self.median, self.low, self.high)
    }
}
