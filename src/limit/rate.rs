//! A limit on requests in a span of time, by the strategy that the operator chose.

use super::{
    gcra::{Gcra, Level},
    sliding_window::SlidingWindow,
};
use crate::{
    moment::Moment,
    policy::{RateLimit, Strategy},
};

#[derive(Clone, Debug)]
pub(super) enum RateLimiter {
    Gcra(Gcra),
    Window(SlidingWindow),
}

impl RateLimiter {
    pub(super) fn new(RateLimit { rate, strategy }: RateLimit) -> Self {
        match strategy {
            Strategy::TokenBucket { burst } => Self::Gcra(Gcra::new(rate, burst.get())),
            Strategy::LeakyBucket => Self::Gcra(Gcra::new(rate, 1)),
            Strategy::SlidingWindow => Self::Window(SlidingWindow::new(rate)),
        }
    }

    /// Takes on another limit, and keeps its level.
    pub(super) fn change(&mut self, limit: RateLimit, now: Moment) {
        let level = self.level(now);
        match (std::mem::replace(self, Self::new(limit)), self) {
            (_, Self::Gcra(bucket)) => bucket.start_at(level, now),
            (Self::Gcra(_), Self::Window(window)) => window.start_at(level, now),
            (Self::Window(old), Self::Window(window)) => {
                if !window.continue_from(old) {
                    window.start_at(level, now);
                }
            }
        }
    }

    pub(super) fn level(&self, now: Moment) -> Level {
        match self {
            Self::Gcra(bucket) => bucket.level(now),
            Self::Window(window) => window.level(now),
        }
    }

    /// `Err` is when `count` will pass.
    pub(super) fn check(&mut self, count: u64, now: Moment) -> Result<(), Moment> {
        match self {
            Self::Gcra(bucket) => bucket.check(count, now),
            Self::Window(window) => window.check(count, now),
        }
    }

    /// When `count` will pass, if `ahead` are served first.
    pub(super) fn due_behind(&mut self, ahead: u64, count: u64, now: Moment) -> Moment {
        match self {
            Self::Gcra(bucket) => bucket.due_behind(ahead, count, now),
            Self::Window(window) => window.due_behind(ahead, count, now),
        }
    }

    /// Whether `count` would pass one by one.
    #[inline]
    pub(super) fn holds(&mut self, count: u64, now: Moment) -> bool {
        match self {
            Self::Gcra(bucket) => bucket.holds(count, now),
            Self::Window(window) => window.holds(count, now),
        }
    }

    #[inline]
    pub(super) fn take(&mut self, count: u64, now: Moment) {
        match self {
            Self::Gcra(bucket) => bucket.take(count, now),
            Self::Window(window) => window.take(count, now),
        }
    }

    pub(super) fn scale(&mut self, percent: u8) {
        match self {
            Self::Gcra(bucket) => bucket.scale(percent),
            Self::Window(window) => window.scale(percent),
        }
    }

    /// A sliding window does not know which entry held the tokens, and lets them expire.
    pub(super) fn give_back(&mut self, count: u64) {
        if let Self::Gcra(bucket) = self {
            bucket.give_back(count);
        }
    }

    pub(super) fn is_full(&self, now: Moment) -> bool {
        match self {
            Self::Gcra(bucket) => bucket.is_full(now),
            Self::Window(window) => window.is_full(now),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{num::NonZeroU64, time::Duration};

    use super::*;
    use crate::policy::{Period, Rate};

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
