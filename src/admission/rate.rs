//! Limits on how much may pass in a span of time. None needs a task to refill it.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use crate::{
    moment::Moment,
    policy::{Rate, RateLimit, Strategy},
};

/// Bucket times are in 2^-32 ns, since a byte can cost less than a nanosecond.
const FRACTION_BITS: u32 = 32;

/// How late a timer may be on a busy machine.
const TIMER_SLACK: Duration = Duration::from_millis(10);

fn fine(nanos: u128) -> u128 {
    nanos << FRACTION_BITS
}

/// Rounds a bucket's time up.
fn moment(time: u128) -> Moment {
    Moment(u64::try_from(time.div_ceil(fine(1))).unwrap_or(u64::MAX))
}

/// At least one.
pub(super) fn part(whole: u64, percent: u8) -> u64 {
    (whole.saturating_mul(percent.into()) / 100).max(1)
}

/// How much of a limiter's capacity is spent. More than all of it is a debt.
#[derive(Clone, Copy, Debug)]
pub(super) struct Level {
    spent: f64,
    capacity: f64,
}

impl Level {
    /// The same level in another capacity: full stays full, empty stays empty, and a debt stays what it is.
    fn spent_of(self, capacity: u64) -> f64 {
        (self.spent / self.capacity).min(1.0) * capacity as f64 + (self.spent - self.capacity).max(0.0)
    }

    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
    pub fn left(self) -> u64 {
        (self.capacity - self.spent) as u64
    }
}

/// A token bucket, kept as the time until which its tokens are spent.
///
/// A span `d` passes at most `burst + rate * (d + slack)`. The slack goes only to a caller that was told to
/// wait and came back a little late, which would otherwise get less than the rate from a small bucket.
#[derive(Clone, Debug)]
pub(super) struct Bucket {
    /// The interval and the burst as they were set.
    full: (u128, u64),
    interval: u128,
    burst: u64,
    spent_until: u128,
    keeps_pace_until: u128,
}

impl Bucket {
    pub fn new(rate: Rate, burst: u64) -> Self {
        let interval = fine(rate.per.duration().as_nanos()) / u128::from(rate.count.get());
        Self { full: (interval, burst), interval, burst, spent_until: 0, keeps_pace_until: 0 }
    }

    pub fn scale(&mut self, percent: u8) {
        (self.interval, self.burst) = (self.full.0 * 100 / u128::from(percent), part(self.full.1, percent));
    }

    fn cost(&self, count: u64) -> u128 {
        self.interval.saturating_mul(count.into())
    }

    #[inline]
    pub fn holds(&self, count: u64, now: Moment) -> bool {
        self.burst
            .checked_sub(count)
            .is_some_and(|rest| self.spent_until.saturating_sub(self.cost(rest)) <= fine(now.0.into()))
    }

    /// `Err` is when `count` will pass. More than the burst passes when the bucket is full.
    pub fn check(&mut self, count: u64, now: Moment) -> Result<(), Moment> {
        let due = self.spent_until.saturating_sub(self.cost(self.burst.saturating_sub(count)));
        if due <= fine(now.0.into()) {
            return Ok(());
        }
        self.keeps_pace_until = due.saturating_add(fine(TIMER_SLACK.as_nanos()).max(self.interval / 2));
        Err(moment(due))
    }

    pub fn take(&mut self, count: u64, now: Moment) {
        let now = fine(now.0.into());
        let from = if now <= self.keeps_pace_until { self.spent_until } else { self.spent_until.max(now) };
        self.spent_until = from.saturating_add(self.cost(count));
    }

    pub fn give_back(&mut self, count: u64) {
        self.spent_until = self.spent_until.saturating_sub(self.cost(count));
    }

    pub fn is_full(&self, now: Moment) -> bool {
        self.spent_until <= fine(now.0.into())
    }

    pub fn level(&self, now: Moment) -> Level {
        let spent = self.spent_until.saturating_sub(fine(now.0.into())) as f64 / self.interval as f64;
        Level { spent, capacity: self.burst as f64 }
    }

    /// Makes a new bucket as full as the limiter whose place it takes.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "positive; the cast saturates"
    )]
    pub fn start_at(&mut self, level: Level, now: Moment) {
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

    fn check(&mut self, count: u64, now: Moment) -> Result<(), Moment> {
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

    fn take(&mut self, count: u64, now: Moment) {
        // A batch above the limit counts for as many periods as it is worth.
        let expiry = now + self.period.mul_f64((count as f64 / self.limit as f64).max(1.0));
        self.total += count;
        match self.spent.back_mut() {
            Some((last, amount)) if now < self.merges_until => {
                (*last, *amount) = (expiry.max(*last), *amount + count)
            }
            _ => {
                self.spent.push_back((expiry, count));
                self.merges_until = now + self.period / Self::SLOTS;
            }
        }
    }
}

/// A limit on requests, by the configured strategy.
#[derive(Clone, Debug)]
pub(super) enum RateLimiter {
    Bucket(Bucket),
    Window(SlidingWindow),
}

impl RateLimiter {
    pub fn new(RateLimit { rate, strategy }: RateLimit) -> Self {
        match strategy {
            Strategy::TokenBucket { burst } => Self::Bucket(Bucket::new(rate, burst.get())),
            Strategy::LeakyBucket => Self::Bucket(Bucket::new(rate, 1)),
            Strategy::SlidingWindow => Self::Window(SlidingWindow {
                full: rate.count.get(),
                limit: rate.count.get(),
                period: rate.per.duration(),
                spent: VecDeque::new(),
                total: 0,
                merges_until: Moment::START,
            }),
        }
    }

    /// Takes on another limit, and keeps its level.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "positive; the cast saturates"
    )]
    pub fn change(&mut self, limit: RateLimit, now: Moment) {
        let level = self.level(now);
        match (std::mem::replace(self, Self::new(limit)), self) {
            (_, Self::Bucket(bucket)) => bucket.start_at(level, now),
            (Self::Window(old), Self::Window(new)) if old.period == new.period => {
                *new = SlidingWindow { full: new.full, limit: new.limit, ..old };
            }
            (_, Self::Window(window)) => window.take(level.spent_of(window.limit).round() as u64, now),
        }
    }

    pub fn level(&self, now: Moment) -> Level {
        match self {
            Self::Bucket(bucket) => bucket.level(now),
            Self::Window(window) => {
                let expired = window.spent.iter().take_while(|(expiry, _)| *expiry <= now);
                let spent = window.total - expired.map(|(_, amount)| amount).sum::<u64>();
                Level { spent: spent as f64, capacity: window.limit as f64 }
            }
        }
    }

    /// `Err` is when `count` will pass.
    pub fn check(&mut self, count: u64, now: Moment) -> Result<(), Moment> {
        match self {
            Self::Bucket(bucket) => bucket.check(count, now),
            Self::Window(window) => window.check(count, now),
        }
    }

    /// When `count` will pass, if `ahead` are served first.
    pub fn due_behind(&mut self, ahead: u64, count: u64, now: Moment) -> Moment {
        match self {
            Self::Bucket(bucket) => {
                let spent_until =
                    bucket.spent_until.max(fine(now.0.into())).saturating_add(bucket.cost(ahead));
                moment(spent_until.saturating_sub(bucket.cost(bucket.burst.saturating_sub(count))))
            }
            Self::Window(window) => {
                let periods = u32::try_from(ahead / window.limit).unwrap_or(u32::MAX);
                let due = window.check(ahead % window.limit + count, now).err().unwrap_or(now);
                due + window.period.saturating_mul(periods)
            }
        }
    }

    /// Whether `count` would pass one by one.
    #[inline]
    pub fn holds(&mut self, count: u64, now: Moment) -> bool {
        match self {
            Self::Bucket(bucket) => bucket.holds(count, now),
            Self::Window(window) => count <= window.limit && window.check(count, now).is_ok(),
        }
    }

    #[inline]
    pub fn take(&mut self, count: u64, now: Moment) {
        match self {
            Self::Bucket(bucket) => bucket.take(count, now),
            Self::Window(window) => window.take(count, now),
        }
    }

    pub fn scale(&mut self, percent: u8) {
        match self {
            Self::Bucket(bucket) => bucket.scale(percent),
            Self::Window(window) => window.limit = part(window.full, percent),
        }
    }

    /// A sliding window does not know which entry held the tokens, and lets them expire.
    pub fn give_back(&mut self, count: u64) {
        if let Self::Bucket(bucket) = self {
            bucket.give_back(count);
        }
    }

    pub fn is_full(&self, now: Moment) -> bool {
        match self {
            Self::Bucket(bucket) => bucket.is_full(now),
            Self::Window(window) => window.spent.iter().all(|(expiry, _)| *expiry <= now),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU64;

    use super::*;
    use crate::policy::Period;

    fn limiter(per_second: u64, strategy: Strategy) -> RateLimiter {
        let rate = Rate { count: NonZeroU64::new(per_second).unwrap(), per: Period::Second };
        RateLimiter::new(RateLimit { rate, strategy })
    }

    fn bucket(burst: u64) -> Strategy {
        Strategy::TokenBucket { burst: NonZeroU64::new(burst).unwrap() }
    }

    /// When each request passed, of 5,000 a second offered for ten seconds.
    fn passed(mut limiter: RateLimiter) -> Vec<Moment> {
        let offers = (0..50_000).map(|n| Moment(n * 200_000));
        offers.filter(|now| limiter.check(1, *now).map(|()| limiter.take(1, *now)).is_ok()).collect()
    }

    #[test]
    fn ten_times_the_rate_gets_the_rate_and_the_burst() {
        let counts = [bucket(50), Strategy::LeakyBucket, Strategy::SlidingWindow]
            .map(|strategy| passed(limiter(500, strategy)).len());
        assert_eq!(counts, [5049, 5000, 5000]);
    }

    #[test]
    fn no_period_of_a_sliding_window_holds_more_than_the_rate() {
        let times = passed(limiter(500, Strategy::SlidingWindow));
        assert!(times.windows(501).all(|run| run[500] - run[0] >= Duration::from_secs(1)));
    }

    #[test]
    fn a_changed_limit_keeps_its_level() {
        let strategies = |size| [bucket(size), Strategy::SlidingWindow];
        for (old, new) in strategies(100).into_iter().flat_map(|old| strategies(400).map(|new| (old, new))) {
            let left = [0, 25, 100].map(|spent| {
                let mut limiter = limiter(100, old);
                limiter.take(spent, Moment::START);
                let rate = Rate { count: NonZeroU64::new(400).unwrap(), per: Period::Minute };
                limiter.change(RateLimit { rate, strategy: new }, Moment::START);
                limiter.level(Moment::START).left()
            });
            assert_eq!(left, [400, 300, 0], "{old:?} to {new:?}");
        }
    }

    #[test]
    fn a_late_timer_costs_a_leaky_bucket_nothing() {
        let (mut limiter, mut now, mut count) = (limiter(5000, Strategy::LeakyBucket), Moment::START, 0);
        while now < Moment::START + Duration::from_secs(10) {
            match limiter.check(1, now) {
                Ok(()) => {
                    limiter.take(1, now);
                    count += 1;
                }
                Err(due) => now = due + Duration::from_millis(2),
            }
        }
        assert!((49_980..=50_000).contains(&count), "{count}");
    }

    #[test]
    fn a_batch_above_the_burst_runs_when_the_bucket_is_full_and_leaves_it_in_debt() {
        let (mut limiter, second) = (limiter(10, bucket(5)), 1_000_000_000);
        limiter.take(1, Moment::START);
        assert_eq!(limiter.check(24, Moment::START), Err(Moment(second / 10)));
        limiter.take(24, Moment(second / 10));
        assert_eq!(limiter.check(1, Moment(second)), Err(Moment(21 * second / 10)));
    }
}
