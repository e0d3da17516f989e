//! A distribution of times that is small enough to send, and that adds up across proxies.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

/// Counts by microseconds, which are kept to their five highest bits. Only bins with samples take memory, since each
/// of thousands of tenants may have a few in a second.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spread(BTreeMap<u64, u64>);

impl Spread {
    #[inline]
    pub(crate) fn record(&mut self, time: Duration, count: u64) {
        let micros = u64::try_from(time.as_micros()).unwrap_or(u64::MAX);
        let dropped = (u64::BITS - micros.leading_zeros()).saturating_sub(5);
        let middle = (micros >> dropped << dropped) | (1 << dropped >> 1);
        *self.0.entry(middle).or_default() += count;
    }

    /// The middle of each bin that has samples, and how many it has.
    pub(crate) fn bins(&self) -> impl Iterator<Item = (Duration, u64)> {
        self.0.iter().map(|(micros, count)| (Duration::from_micros(*micros), *count))
    }

    pub(crate) fn count(&self) -> u64 {
        self.0.values().fold(0, |sum, count| sum.saturating_add(*count))
    }

    pub(crate) fn add(&mut self, other: &Self) {
        for (micros, count) in &other.0 {
            let sum = self.0.entry(*micros).or_default();
            *sum = sum.saturating_add(*count);
        }
    }

    /// Takes out times that have been added.
    pub(crate) fn subtract(&mut self, part: &Self) {
        for (micros, count) in &part.0 {
            self.0.entry(*micros).and_modify(|sum| *sum = sum.saturating_sub(*count));
        }
    }

    pub(crate) fn p99_ms(&self) -> Option<f64> {
        let mut above = self.count() / 100;
        let mut from_the_top = self.0.iter().rev();
        let (micros, _) =
            from_the_top.find(|(_, count)| above.checked_sub(**count).map(|left| above = left).is_none())?;
        Some(*micros as f64 / 1000.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_p99_of_two_spreads_is_that_of_all_their_times() {
        let of = |millis, count| {
            let mut spread = Spread::default();
            spread.record(Duration::from_millis(millis), count);
            spread
        };
        for (slow, expected) in [(10, 1.008), (11, 100.352)] {
            let mut both = of(1, 990);
            both.add(&of(100, slow));
            assert_eq!(both.p99_ms(), Some(expected));
        }
        assert_eq!(Spread::default().p99_ms(), None);
    }
}
