//! The ratio of two rates, from rounds in which the two take turns.

use anyhow::Result;

use crate::report::Row;
use crate::spread::Spread;

/// Our calls a second and theirs, for each round.
pub struct Duel(Vec<(f64, f64)>);

pub async fn play(
    rounds: usize,
    ours: impl AsyncFn() -> Result<f64>,
    theirs: impl AsyncFn() -> Result<f64>,
) -> Result<Duel> {
    let mut rates = Vec::new();
    for round in 0..rounds {
        // Neither always runs in the wake of the other.
        rates.push(if round % 2 == 0 {
            (ours().await?, theirs().await?)
        } else {
            let theirs = theirs().await?;
            (ours().await?, theirs)
        });
    }
    Ok(Duel(rates))
}

impl Duel {
    /// The target is met if the median of the rounds' ratios reaches it.
    pub fn row(&self, case: String, target: f64, other: &str) -> Row {
        Row {
            case,
            target: format!("{target} times the calls of {other}"),
            measured: self.measured(),
            is_met: Some(self.ratio().median >= target),
        }
    }

    /// The ratio and the two median rates, as text.
    pub fn measured(&self) -> String {
        let ours = Spread::of(self.0.iter().map(|it| it.0)).median;
        let theirs = Spread::of(self.0.iter().map(|it| it.1)).median;
        format!("{}: {ours:.0} a second against {theirs:.0}", self.ratio())
    }

    /// The ratio of the calls in all rounds together.
    #[allow(dead_code, reason = "the tracker's benchmark shares this file")]
    pub fn total_ratio(&self) -> f64 {
        self.0.iter().map(|it| it.0).sum::<f64>() / self.0.iter().map(|it| it.1).sum::<f64>()
    }

    fn ratio(&self) -> Spread {
        Spread::of(self.0.iter().map(|(ours, theirs)| ours / theirs))
    }
}
