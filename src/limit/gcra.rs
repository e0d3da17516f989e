//! The generic cell rate algorithm (GCRA): a token bucket that is one timestamp.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use super::budget::part;
use crate::{moment::Moment, policy::Rate};

/// Times are in 2^-32 ns, since a byte can cost less than a nanosecond.
const FRACTION_BITS: u32 = 32;

/// How late a timer may be on a busy machine.
const TIMER_SLACK: Duration = Duration::from_millis(10);

fn fine(nanos: u128) -> u128 {
    nanos << FRACTION_BITS
}

/// Rounds such a time up.
fn moment(time: u128) -> Moment {
    Moment(u64::try_from(time.div_ceil(fine(1))).unwrap_or(u64::MAX))
}

/// How much of a limiter's capacity is spent. More than all of it is a debt.
#[derive(Clone, Copy, Debug)]
pub(super) struct Level {
    spent: f64,
    capacity: f64,
}

impl Level {
    pub(super) fn new(spent: f64, capacity: u64) -> Self {
        Self { spent, capacity: capacity as f64 }
    }

    /// The same level in another capacity: full stays full, empty stays empty, and a debt stays what it is.
    pub(super) fn spent_of(self, capacity: u64) -> f64 {
        (self.spent / self.capacity).min(1.0) * capacity as f64 + (self.spent - self.capacity).max(0.0)
    }

    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
    pub(super) fn left(self) -> u64 {
        (self.capacity - self.spent) as u64
    }
}

/// A token bucket, kept as the time until which its tokens are spent.
///
/// A span `d` passes at most `burst + rate * (d + slack)`. The slack goes only to a caller that was told to
/// wait and came back a little late, which would otherwise get less than the rate from a small bucket.
#[derive(Clone, Debug)]
pub(super) struct Gcra {
    /// As they were set, before a ramp scaled them.
    full_interval: u128,
    full_burst: u64,
    interval: u128,
    burst: u64,
    spent_until: u128,
    keeps_pace_until: u128,
}

impl Gcra {
    pub(super) fn new(rate: Rate, burst: u64) -> Self {
        let interval = fine(rate.per.duration().as_nanos()) / u128::from(rate.count.get());
        Self {
            full_interval: interval,
            full_burst: burst,
            interval,
            burst,
            spent_until: 0,
            keeps_pace_until: 0,
        }
    }

    pub(super) fn scale(&mut self, percent: u8) {
        self.interval = self.full_interval * 100 / u128::from(percent);
        self.burst = part(self.full_burst, percent);
    }

    fn cost(&self, count: u64) -> u128 {
        self.interval.saturating_mul(count.into())
    }

    #[inline]
    pub(super) fn holds(&self, count: u64, now: Moment) -> bool {
        self.burst
            .checked_sub(count)
            .is_some_and(|rest| self.spent_until.saturating_sub(self.cost(rest)) <= fine(now.0.into()))
    }

    /// `Err` is when `count` will pass. More than the burst passes when the bucket is full.
    pub(super) fn check(&mut self, count: u64, now: Moment) -> Result<(), Moment> {
        let due = self.spent_until.saturating_sub(self.cost(self.burst.saturating_sub(count)));
        if due <= fine(now.0.into()) {
            return Ok(());
        }
        self.keeps_pace_until = due.saturating_add(fine(TIMER_SLACK.as_nanos()).max(self.interval / 2));
        Err(moment(due))
    }

    /// When `count` will pass, if `ahead` are served first.
    pub(super) fn due_behind(&self, ahead: u64, count: u64, now: Moment) -> Moment {
        let spent_until = self.spent_until.max(fine(now.0.into())).saturating_add(self.cost(ahead));
        moment(spent_until.saturating_sub(self.cost(self.burst.saturating_sub(count))))
    }

    pub(super) fn take(&mut self, count: u64, now: Moment) {
        let now = fine(now.0.into());
        let from = if now <= self.keeps_pace_until { self.spent_until } else { self.spent_until.max(now) };
        self.spent_until = from.saturating_add(self.cost(count));
    }

    pub(super) fn give_back(&mut self, count: u64) {
        self.spent_until = self.spent_until.saturating_sub(self.cost(count));
    }

    pub(super) fn is_full(&self, now: Moment) -> bool {
        self.spent_until <= fine(now.0.into())
    }

    pub(super) fn level(&self, now: Moment) -> Level {
        let spent = self.spent_until.saturating_sub(fine(now.0.into())) as f64 / self.interval as f64;
        Level::new(spent, self.burst)
    }

    /// Makes a new bucket as full as the limiter whose place it takes.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "positive; the cast saturates"
    )]
    pub(super) fn start_at(&mut self, level: Level, now: Moment) {
        let debt = (level.spent_of(self.burst) * self.interval as f64) as u128;
        self.spent_until = fine(now.0.into()).saturating_add(debt);
    }
}

/// A GCRA that needs no lock: the time until which it is spent. Its users give the rate with each call.
#[derive(Debug, Default)]
pub struct SharedGcra(AtomicU64);

impl SharedGcra {
    /// Spends `cost`, unless it would then be more than `tolerance` ahead of the clock.
    pub fn try_take(&self, cost: Duration, tolerance: Duration, now: Moment) -> bool {
        let take = |spent_until| {
            let until = Moment(spent_until).max(now) + cost;
            (until - now <= tolerance).then_some(until.0)
        };
        self.0.fetch_update(Relaxed, Relaxed, take).is_ok()
    }
}
