//! The runs of one route, and their medians.

use super::experiment::Outcome;
use crate::load::{Errors, Report};

pub struct Rounds {
    pub route: String,
    pub outcomes: Vec<Outcome>,
}

/// Not a number if there are no values.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let Some(last) = values.len().checked_sub(1) else { return f64::NAN };
    values[last / 2].midpoint(values[last.div_ceil(2)])
}

impl Rounds {
    pub fn median(&self, figure: impl Fn(&Outcome) -> f64) -> f64 {
        median(self.outcomes.iter().map(figure))
    }

    /// In each round, a figure over that of another route.
    pub fn ratios(&self, other: &Self, figure: impl Fn(&Outcome) -> f64) -> Vec<f64> {
        self.outcomes.iter().zip(&other.outcomes).map(|(own, other)| figure(own) / figure(other)).collect()
    }

    /// The median of those ratios. The machine's speed drifts, so only runs of the same round are compared.
    pub fn over(&self, other: &Self, figure: impl Fn(&Outcome) -> f64) -> f64 {
        median(self.ratios(other, figure))
    }

    /// The same in percent, rounded down so that a figure which misses its target never reads as if it met it.
    pub fn percent_of(&self, other: &Self, figure: impl Fn(&Outcome) -> f64) -> f64 {
        (100.0 * self.over(other, figure)).floor()
    }

    /// Of all rounds together.
    pub fn errors(&self, load: impl Fn(&Outcome) -> &Report) -> Errors {
        let mut errors = Errors::default();
        self.outcomes.iter().for_each(|outcome| errors.merge(&load(outcome).errors));
        errors
    }
}
