//! A limit on how much of something may be held at a time.

use crate::policy::{Exceeded, Limit, Setting};

/// So many percent of `whole`, and at least one.
pub(super) fn part(whole: u64, percent: u8) -> u64 {
    (whole.saturating_mul(percent.into()) / 100).max(1)
}

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    used: u64,
    max: u64,
    /// The maximum as it was set, before it was scaled.
    full: u64,
    limit: Limit,
    setting: fn(u64) -> Setting,
}

impl Budget {
    pub fn count(limit: Limit, max: Option<u64>) -> Self {
        let max = max.unwrap_or(u64::MAX);
        Self { used: 0, max, full: max, limit, setting: Setting::Count }
    }

    pub fn bytes(limit: Limit, max: Option<u64>) -> Self {
        Self { setting: Setting::Bytes, ..Self::count(limit, max) }
    }

    pub fn set_max(&mut self, max: Option<u64>) {
        self.full = max.unwrap_or(u64::MAX);
        self.max = self.full;
    }

    pub(super) fn scale(&mut self, percent: u8) {
        self.max = part(self.full, percent);
    }

    /// Takes so many percent of a limit out of force, and says how much that is.
    pub fn keep_back(&mut self, percent: u8) -> u64 {
        let kept = if self.is_limited() { self.full / 100 * u64::from(percent) } else { 0 };
        self.max = self.full - kept;
        kept
    }

    pub(super) fn is_limited(&self) -> bool {
        self.full != u64::MAX
    }

    pub fn limit(&self) -> Limit {
        self.limit
    }

    pub fn used(&self) -> u64 {
        self.used
    }

    pub fn free(&self) -> u64 {
        self.max.saturating_sub(self.used)
    }

    /// How far it is overdrawn, as one that is only observed can be.
    pub fn excess(&self) -> u64 {
        self.used.saturating_sub(self.max)
    }

    /// How much of the maximum that was set is used, from 0 to 1.
    pub fn load(&self) -> f64 {
        self.used as f64 / self.full as f64
    }

    /// An amount above the whole budget fits when nothing else is held, so it runs alone rather than never.
    pub fn check(&self, amount: u64) -> Result<(), Exceeded> {
        if self.used == 0 || self.used.saturating_add(amount) <= self.max {
            Ok(())
        } else {
            Err(Exceeded::new(self.limit, (self.setting)(self.full)))
        }
    }

    pub fn take(&mut self, amount: u64) {
        self.used += amount;
    }

    pub fn give_back(&mut self, amount: u64) {
        self.used -= amount;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_amount_above_the_budget_fits_only_alone() {
        let mut budget = Budget::bytes(Limit::Memory, Some(100));
        assert_eq!(budget.check(500), Ok(()));
        budget.take(1);
        assert_eq!(budget.check(99), Ok(()));
        assert_eq!(budget.check(100), Err(Exceeded::new(Limit::Memory, Setting::Bytes(100))));
    }
}
