//! A rate that no single period exceeds, kept as a log of what was spent.

use std::{collections::VecDeque, time::Duration};

use super::{budget::part, gcra::Level};
use crate::{moment::Moment, policy::Rate};

/// Passes at most `limit` in any one period.
#[derive(Clone, Debug)]
pub(super) struct SlidingWindow {
    /// The limit as it was set.
    full: u64,
    limit: u64,
    period: Duration,
    /// When each amount stops counting, soonest first.
    spent: VecDeque<(Moment, u64)>,
    total: u64,
    /// Until when amounts are added to the last entry.
    merges_until: Moment,
}

impl SlidingWindow {
    /// Bounds the log. Merged amounts expire with the latest of them, which costs up to 0.5% of the rate.
    const SLOTS: u32 = 200;

    pub(super) fn new(rate: Rate) -> Self {
        Self {
            full: rate.count.get(),
            limit: rate.count.get(),
            period: rate.per.duration(),
            spent: VecDeque::new(),
            total: 0,
            merges_until: Moment::START,
        }
    }

    /// Makes a new window go on from the one whose place it takes. False if their periods differ.
    pub(super) fn continue_from(&mut self, old: Self) -> bool {
        let fits = old.period == self.period;
        if fits {
            *self = Self { full: self.full, limit: self.limit, ..old };
        }
        fits
    }

    /// Makes a new window as full as the limiter whose place it takes.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "positive; the cast saturates"
    )]
    pub(super) fn start_at(&mut self, level: Level, now: Moment) {
        self.take(level.spent_of(self.limit).round() as u64, now);
    }

    pub(super) fn scale(&mut self, percent: u8) {
        self.limit = part(self.full, percent);
    }

    pub(super) fn level(&self, now: Moment) -> Level {
        let expired = self.spent.iter().take_while(|(expiry, _)| *expiry <= now);
        Level::new((self.total - expired.map(|(_, amount)| amount).sum::<u64>()) as f64, self.limit)
    }

    pub(super) fn is_full(&self, now: Moment) -> bool {
        self.spent.iter().all(|(expiry, _)| *expiry <= now)
    }

    pub(super) fn holds(&mut self, count: u64, now: Moment) -> bool {
        count <= self.limit && self.check(count, now).is_ok()
    }

    /// When `count` will pass, if `ahead` are served first.
    pub(super) fn due_behind(&mut self, ahead: u64, count: u64, now: Moment) -> Moment {
        let periods = u32::try_from(ahead / self.limit).unwrap_or(u32::MAX);
        let due = self.check(ahead % self.limit + count, now).err().unwrap_or(now);
        due + self.period.saturating_mul(periods)
    }

    /// `Err` is when `count` will pass.
    pub(super) fn check(&mut self, count: u64, now: Moment) -> Result<(), Moment> {
        while let Some((_, amount)) = self.spent.pop_front_if(|(expiry, _)| *expiry <= now) {
            self.total -= amount;
        }
        let mut excess = (self.total + count.min(self.limit)).saturating_sub(self.limit);
        let mut due = None;
        for (expiry, amount) in &self.spent {
            if excess == 0 {
                break;
            }
            excess = excess.saturating_sub(*amount);
            due = Some(*expiry);
        }
        due.map_or(Ok(()), Err)
    }

    pub(super) fn take(&mut self, count: u64, now: Moment) {
        // A batch above the limit counts for as many periods as it is worth.
        let expiry = now + self.period.mul_f64((count as f64 / self.limit as f64).max(1.0));
        self.total += count;
        match self.spent.back_mut() {
            Some((last, amount)) if now < self.merges_until => {
                *last = expiry.max(*last);
                *amount += count;
            }
            _ => {
                self.spent.push_back((expiry, count));
                self.merges_until = now + self.period / Self::SLOTS;
            }
        }
    }
}
