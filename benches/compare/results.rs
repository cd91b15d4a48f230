//! The rounds of one case, and the medians taken from them.

use crate::case::{Case, Load};
use crate::common::contestants::Contestant;
use crate::meter::Figures;
use crate::spread::Spread;

type Figure = fn(&Figures) -> f64;

pub struct Results {
    pub case: Case,
    /// The figures of each contestant, round by round.
    pub trials: Vec<(Contestant, Vec<Figures>)>,
}

impl Results {
    pub fn new(case: Case, contestants: &[Contestant]) -> Self {
        Self { case, trials: contestants.iter().map(|&who| (who, Vec::new())).collect() }
    }

    pub fn rounds(&self) -> usize {
        self.trials[0].1.len()
    }

    pub fn median(&self, who: Contestant, figure: Figure) -> f64 {
        Spread::of(self.of(who).iter().map(figure)).median
    }

    /// Returns how many times better `who` did than the channel worker. Looping callers are
    /// compared on their rate. Arrivals have a fixed rate, so they are compared on median latency.
    pub fn lead(&self, who: Contestant) -> Spread {
        match self.case.load {
            Load::Looping(_) => self.ratio(who, Contestant::Channel, |f| f.calls_per_second),
            Load::Arrivals(_) => self.ratio(Contestant::Channel, who, |f| f.p50_micros),
        }
    }

    /// The layer's figure divided by the channel worker's.
    pub fn against_channel(&self, figure: Figure) -> Spread {
        self.ratio(Contestant::Layer, Contestant::Channel, figure)
    }

    /// Contestants are compared within a round, so that the machine's drift cancels out.
    fn ratio(&self, a: Contestant, b: Contestant, figure: Figure) -> Spread {
        Spread::of(self.of(a).iter().zip(self.of(b)).map(|(a, b)| figure(a) / figure(b)))
    }

    fn of(&self, who: Contestant) -> &[Figures] {
        let trials = self.trials.iter().find(|(contestant, _)| *contestant == who);
        &trials.expect("the section has this contestant").1
    }
}
