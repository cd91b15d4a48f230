//! The rounds of one case, and the medians taken from them.

use std::time::Duration;

use crate::case::{Case, Load};
use crate::common::contestants::Contestant;
use crate::meter::Figures;
use crate::spread::Spread;

pub type Figure = fn(&Figures) -> f64;

pub struct Results {
    pub case: Case,
    /// The figures of each contestant that takes part, round by round.
    pub trials: Vec<(Contestant, Vec<Figures>)>,
    /// How long the rounds took.
    pub time: Duration,
}

impl Results {
    pub fn new(case: Case, enters: impl Fn(Contestant) -> bool) -> Self {
        let entrants = Contestant::ALL.into_iter().filter(|&who| case.admits(who) && enters(who));
        Self { case, trials: entrants.map(|who| (who, Vec::new())).collect(), time: Duration::ZERO }
    }

    pub fn find(all: &[Self], case: Case) -> Option<&Self> {
        all.iter().find(|results| results.case == case)
    }

    pub fn rounds(&self) -> usize {
        self.trials[0].1.len()
    }

    pub fn median(&self, who: Contestant, figure: Figure) -> Option<f64> {
        Some(Spread::of(self.of(who)?.iter().map(figure)).median)
    }

    /// Returns how many times better `who` did than the channel worker. Looping callers are
    /// compared on their rate. Arrivals have a fixed rate, so they are compared on median latency.
    pub fn lead(&self, who: Contestant) -> Option<Spread> {
        self.leads(who).map(Spread::of)
    }

    /// The same, round by round.
    pub fn leads(&self, who: Contestant) -> Option<impl Iterator<Item = f64>> {
        let rounds = self.of(who)?.iter().zip(self.of(Contestant::Channel)?);
        Some(rounds.map(|(own, channel)| match self.case.load {
            Load::Looping(_) => own.calls_per_second / channel.calls_per_second,
            Load::Arrivals(_) => channel.p50_micros / own.p50_micros,
        }))
    }

    /// The factor between the ends of the layer's interval.
    pub fn width(&self) -> f64 {
        let lead = self.lead(Contestant::Layer).expect("the layer is in every case");
        lead.high / lead.low
    }

    /// The layer's figure divided by the channel worker's.
    pub fn against_channel(&self, figure: Figure) -> Spread {
        self.ratio(Contestant::Layer, Contestant::Channel, figure).expect("both are in every case")
    }

    pub fn ratio(&self, a: Contestant, b: Contestant, figure: Figure) -> Option<Spread> {
        self.compare(a, b, |a, b| figure(a) / figure(b))
    }

    /// Contestants are compared within a round, so that the machine's drift cancels out.
    pub fn compare(
        &self,
        a: Contestant,
        b: Contestant,
        by: impl Fn(&Figures, &Figures) -> f64,
    ) -> Option<Spread> {
        Some(Spread::of(self.of(a)?.iter().zip(self.of(b)?).map(|(a, b)| by(a, b))))
    }

    fn of(&self, who: Contestant) -> Option<&[Figures]> {
        self.trials.iter().find(|(contestant, _)| *contestant == who).map(|(_, trials)| &trials[..])
    }
}
