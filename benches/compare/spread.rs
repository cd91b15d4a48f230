//! A median, and how far it can be trusted.

use std::fmt;

/// A median, with its 95% confidence interval.
#[derive(Clone, Copy)]
pub struct Spread {
    pub low: f64,
    pub median: f64,
    pub high: f64,
}

impl Spread {
    /// With fewer than six samples no interval reaches 95%, and this gives their whole range.
    pub fn of(samples: impl Iterator<Item = f64>) -> Self {
        let mut samples: Vec<_> = samples.collect();
        samples.sort_by(f64::total_cmp);
        let (n, last) = (samples.len() as f64, samples.len() - 1);
        // How many samples lie below the true median is binomial, whatever their distribution.
        let outside = ((n - 1.96 * n.sqrt() - 1.0) / 2.0) as usize;
        let median = (samples[last / 2] + samples[last.div_ceil(2)]) / 2.0;
        Self { low: samples[outside], median, high: samples[last - outside] }
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2} ({:.2}–{:.2})", self.median, self.low, self.high)
    }
}
