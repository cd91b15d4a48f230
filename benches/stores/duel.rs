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
        let of = |pick: fn(&(f64, f64)) -> f64| Spread::of(self.0.iter().map(pick));
        let (ratio, ours, theirs) = (of(|it| it.0 / it.1), of(|it| it.0), of(|it| it.1));
        Row {
            case,
            target: format!("{target} times the calls of {other}"),
            measured: format!("{ratio}: {:.0} a second against {:.0}", ours.median, theirs.median),
            is_met: Some(ratio.median >= target),
        }
    }
}
