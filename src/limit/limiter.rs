//! The hard limits of one scope on what is sent to nodes, and how much of each is in use.

use std::time::Duration;

use super::{
    budget::Budget,
    gcra::Gcra,
    lease::Lease,
    rate::RateLimiter,
    share::{Price, ShareBucket},
};
use crate::{
    moment::Moment,
    policy::{Exceeded, Limit, Limits, Rate, RateLimit, Scope, Setting},
};

/// What requests hold while they are in flight, in sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Charge {
    pub requests: u32,
    /// The number of their statements.
    pub tokens: u32,
    /// Their own size and that of their usual answers.
    pub bytes: u64,
    /// The nanoseconds that they take on an unloaded node.
    pub cost: u64,
    /// What they take of their node's window.
    pub size: u64,
    /// The nanoseconds for which they are expected to be in flight with no queue, or zero if that is not known.
    pub baseline: u64,
}

impl Charge {
    pub const NONE: Self = Self { requests: 0, tokens: 0, bytes: 0, cost: 0, size: 0, baseline: 0 };

    pub fn plus(self, other: Self) -> Self {
        Self {
            requests: self.requests + other.requests,
            tokens: self.tokens.saturating_add(other.tokens),
            bytes: self.bytes + other.bytes,
            cost: self.cost.saturating_add(other.cost),
            size: self.size + other.size,
            baseline: self.baseline.saturating_add(other.baseline),
        }
    }

    /// For so many like the one request that it is for.
    pub fn times(self, count: u32) -> Self {
        let [bytes, cost, size, baseline] =
            [self.bytes, self.cost, self.size, self.baseline].map(|each| each.saturating_mul(count.into()));
        Self { requests: count, tokens: self.tokens.saturating_mul(count), bytes, cost, size, baseline }
    }

    /// The mean of its requests.
    #[inline]
    pub fn each(mut self) -> Self {
        if self.requests > 1 { self.split_off(1) } else { self }
    }

    /// Takes out the charge of so many of its requests. What does not divide stays.
    pub fn split_off(&mut self, count: u32) -> Self {
        let all = self.requests;
        self.requests -= count;
        let tokens = self.tokens / all * count;
        self.tokens -= tokens;
        let [bytes, cost, size, baseline] =
            [&mut self.bytes, &mut self.cost, &mut self.size, &mut self.baseline]
                .map(|sum| split_off(sum, count, all));
        Self { requests: count, tokens, bytes, cost, size, baseline }
    }
}

/// Takes `count` of `all` equal parts out of `sum`.
pub fn split_off(sum: &mut u64, count: u32, all: u32) -> u64 {
    let part = *sum / u64::from(all) * u64::from(count);
    *sum -= part;
    part
}

#[derive(Debug)]
pub struct Limiter {
    scope: Scope,
    rate: Option<(RateLimiter, RateLimit)>,
    bandwidth: Option<(Gcra, Rate)>,
    /// Once it has one it keeps it, so that its share is given back and its last use is reported.
    lease: Option<Box<Lease>>,
    in_flight: Budget,
    bytes: Budget,
    share: Option<Box<ShareBucket>>,
    /// How much of each limit is in force, and how soon that will be more.
    percent: u8,
    rises_in: Duration,
}

impl Limiter {
    pub fn new(scope: Scope, limits: &Limits) -> Self {
        Self {
            scope,
            rate: limits.rate.map(|limit| (RateLimiter::new(limit), limit)),
            bandwidth: limits.bandwidth.map(|rate| (byte_bucket(rate), rate)),
            lease: limits.fleet_rate.map(|quota| Lease::new(Some(quota)).into()),
            in_flight: Budget::count(Limit::InFlight(scope), limits.max_in_flight),
            bytes: Budget::bytes(Limit::BytesInFlight(scope), limits.max_bytes_in_flight),
            share: limits.max_share.map(|percent| ShareBucket::new(percent).into()),
            percent: 100,
            rises_in: Duration::ZERO,
        }
    }

    /// From now on its use is reported to a fleet's store, whether or not it has a quota.
    pub fn join_fleet(&mut self) {
        self.lease.get_or_insert_with(|| Lease::new(None).into());
    }

    pub fn lease(&self) -> Option<&Lease> {
        self.lease.as_deref()
    }

    pub fn lease_mut(&mut self) -> Option<&mut Lease> {
        self.lease.as_deref_mut()
    }

    pub fn in_flight(&self) -> &Budget {
        &self.in_flight
    }

    pub fn bytes(&self) -> &Budget {
        &self.bytes
    }

    pub fn bytes_mut(&mut self) -> &mut Budget {
        &mut self.bytes
    }

    /// How much of its fullest budget is used, from 0 to 1.
    pub fn load(&self) -> f64 {
        self.in_flight.load().max(self.bytes.load())
    }

    /// Takes on other limits. What has been spent stays spent.
    pub fn update(&mut self, limits: &Limits, now: Moment) {
        self.scale(100, Duration::ZERO);
        self.rate = limits.rate.map(|new| match self.rate.take() {
            Some((limiter, old)) if old == new => (limiter, new),
            Some((mut limiter, _)) => {
                limiter.change(new, now);
                (limiter, new)
            }
            None => (RateLimiter::new(new), new),
        });
        self.bandwidth = limits.bandwidth.map(|rate| {
            let mut bucket = byte_bucket(rate);
            self.bandwidth.iter().for_each(|(old, _)| bucket.start_at(old.level(now), now));
            (bucket, rate)
        });
        if self.lease.is_some() || limits.fleet_rate.is_some() {
            self.lease.get_or_insert_with(|| Lease::new(None).into()).set_quota(limits.fleet_rate, now);
        }
        self.in_flight.set_max(limits.max_in_flight);
        self.bytes.set_max(limits.max_bytes_in_flight);
        self.share = limits.max_share.map(|percent| {
            let mut bucket = self.share.take().unwrap_or_else(|| ShareBucket::new(percent).into());
            bucket.percent = percent;
            bucket
        });
    }

    /// Counts a request that has arrived, whatever becomes of it.
    pub fn record_demand(&mut self, tokens: u32) {
        self.lease.iter_mut().for_each(|lease| lease.record_demand(tokens));
    }

    /// How many more requests would pass at once, by each limit that counts requests.
    pub fn remaining(&self, now: Moment) -> impl Iterator<Item = (u64, Limit)> + use<> {
        let rate =
            self.rate.as_ref().map(|(limiter, _)| (limiter.level(now).left(), Limit::Rate(self.scope)));
        rate.into_iter()
            .chain(self.in_flight.is_limited().then(|| (self.in_flight.free(), self.in_flight.limit())))
    }

    /// Puts this much of each limit in force.
    pub fn scale(&mut self, percent: u8, rises_in: Duration) {
        self.rises_in = rises_in;
        if std::mem::replace(&mut self.percent, percent) == percent {
            return;
        }
        self.rate.iter_mut().for_each(|(limiter, _)| limiter.scale(percent));
        self.bandwidth.iter_mut().for_each(|(bucket, _)| bucket.scale(percent));
        self.in_flight.scale(percent);
        self.bytes.scale(percent);
    }

    /// Whether its limits depend on when requests end, or on their answers.
    pub fn needs_answers(&self) -> bool {
        self.bandwidth.is_some()
            || self.in_flight.is_limited()
            || self.bytes.is_limited()
            || self.share.is_some()
    }

    #[inline]
    pub fn check(&mut self, charge: Charge, now: Moment) -> Result<(), Exceeded> {
        if self.has_room(charge, now) { Ok(()) } else { self.check_closely(charge, now) }
    }

    #[cold]
    fn check_closely(&mut self, charge: Charge, now: Moment) -> Result<(), Exceeded> {
        self.check_each(charge, now).map_err(|exceeded| match self.percent {
            100 => exceeded,
            percent => {
                let retry_after = Some(exceeded.retry_after.unwrap_or(Duration::MAX).min(self.rises_in));
                Exceeded { limit: Limit::RampUp, setting: Setting::Percent(percent), retry_after }
            }
        })
    }

    fn check_each(&mut self, charge: Charge, now: Moment) -> Result<(), Exceeded> {
        let until = |limit, setting, due| Exceeded { limit, setting, retry_after: Some(due - now) };
        if let Some((limiter, limit)) = &mut self.rate {
            let exceeded = |due| until(Limit::Rate(self.scope), Setting::Rate(limit.rate), due);
            limiter.check(charge.tokens.into(), now).map_err(exceeded)?;
        }
        if let Some((bucket, rate)) = &mut self.bandwidth {
            let exceeded = |due| until(Limit::Bandwidth(self.scope), Setting::Bandwidth(*rate), due);
            bucket.check(charge.bytes, now).map_err(exceeded)?;
        }
        self.in_flight.check(charge.requests.into())?;
        self.lease.as_mut().map_or(Ok(()), |lease| lease.check(self.scope, charge.tokens, now))?;
        // This is last, since a request that exceeds nothing else may still pass on a reserve.
        self.bytes.check(charge.bytes)
    }

    /// Only a limiter that stands for one node has a `max_share`, so this is no part of [`Self::check`].
    pub fn check_share(&mut self, price: Price, now: Moment) -> Result<(), Exceeded> {
        let Some(bucket) = &mut self.share else { return Ok(()) };
        bucket.check(price, self.in_flight.used(), now).map_err(|retry_after| Exceeded {
            limit: Limit::Share(self.scope),
            setting: Setting::Percent(bucket.percent),
            retry_after,
        })
    }

    pub fn take_share(&mut self, price: Price, now: Moment) {
        self.share.iter_mut().for_each(|bucket| bucket.take(price, now));
    }

    /// Its rate, with how long that will hold `tokens` back behind `ahead` others. A ramp makes that unknown.
    pub fn wait_behind(&mut self, ahead: u64, tokens: u32, now: Moment) -> Option<Exceeded> {
        let (limiter, limit) = self.rate.as_mut().filter(|_| self.percent == 100)?;
        let retry_after = Some(limiter.due_behind(ahead, tokens.into(), now) - now);
        Some(Exceeded { limit: Limit::Rate(self.scope), setting: Setting::Rate(limit.rate), retry_after })
    }

    /// Whether all these requests would pass one by one.
    #[inline]
    pub fn has_room(&mut self, total: Charge, now: Moment) -> bool {
        self.in_flight.free() >= total.requests.into()
            && self.bytes.free() >= total.bytes
            && self.rate.as_mut().is_none_or(|(limiter, _)| limiter.holds(total.tokens.into(), now))
            && self.bandwidth.as_ref().is_none_or(|(bucket, _)| bucket.holds(total.bytes, now))
            && self.lease.as_mut().is_none_or(|lease| lease.holds(total.tokens, now))
    }

    #[inline]
    pub fn take(&mut self, charge: Charge, now: Moment) {
        if let Some((limiter, _)) = &mut self.rate {
            limiter.take(charge.tokens.into(), now);
        }
        if let Some((bucket, _)) = &mut self.bandwidth {
            bucket.take(charge.bytes, now);
        }
        self.lease.iter_mut().for_each(|lease| lease.take(charge.tokens));
        self.in_flight.take(charge.requests.into());
        self.bytes.take(charge.bytes);
    }

    /// Ends requests that moved `actual` bytes in all.
    #[inline]
    pub fn settle(&mut self, charge: Charge, actual: u64, now: Moment) {
        if let Some((bucket, _)) = &mut self.bandwidth {
            match actual.checked_sub(charge.bytes) {
                Some(more) => bucket.take(more, now),
                None => bucket.give_back(charge.bytes - actual),
            }
        }
        self.in_flight.give_back(charge.requests.into());
        self.bytes.give_back(charge.bytes);
    }

    /// Undoes [`Self::take`] for a request that was never sent.
    pub fn refund(&mut self, charge: Charge, now: Moment) {
        if let Some((limiter, _)) = &mut self.rate {
            limiter.give_back(charge.tokens.into());
        }
        self.lease.iter_mut().for_each(|lease| lease.give_back(charge.tokens));
        self.settle(charge, 0, now);
    }

    /// Whether a new limiter would behave the same.
    pub fn is_idle(&self, now: Moment) -> bool {
        self.in_flight.used() == 0
            && self.lease.as_ref().is_none_or(|lease| lease.is_idle())
            && self.rate.as_ref().is_none_or(|(limiter, _)| limiter.is_full(now))
            && self.bandwidth.as_ref().is_none_or(|(bucket, _)| bucket.is_full(now))
            && self.share.as_ref().is_none_or(|bucket| bucket.is_empty(now))
    }
}

fn byte_bucket(rate: Rate) -> Gcra {
    Gcra::new(rate, rate.default_burst().get())
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU64;

    use super::*;
    use crate::policy::Period;

    const REQUEST: Charge = Charge { requests: 1, tokens: 1, bytes: 100, ..Charge::NONE };

    fn take_all(limiter: &mut Limiter, now: Moment) -> (usize, Exceeded) {
        for taken in 0.. {
            match limiter.check(REQUEST, now) {
                Ok(()) => limiter.take(REQUEST, now),
                Err(exceeded) => return (taken, exceeded),
            }
        }
        unreachable!()
    }

    #[test]
    fn an_answer_larger_than_expected_is_paid_for_afterwards() {
        let rate = Rate { count: NonZeroU64::new(10_000).unwrap(), per: Period::Second };
        let mut limiter = Limiter::new(Scope::Tenant, &Limits { bandwidth: Some(rate), ..Limits::NONE });
        assert_eq!(take_all(&mut limiter, Moment::START).0, 10);
        limiter.settle(REQUEST, 5_000, Moment::START);
        assert_eq!(take_all(&mut limiter, Moment::START).1.retry_after, Some(Duration::from_millis(500)));
    }

    #[test]
    fn a_ramp_holds_back_in_its_own_name_and_a_reload_keeps_what_is_in_flight() {
        let limits = |max| Limits { max_in_flight: Some(max), ..Limits::NONE };
        let mut limiter = Limiter::new(Scope::Tenant, &limits(50));
        limiter.scale(10, Duration::from_secs(1));
        let (taken, exceeded) = take_all(&mut limiter, Moment::START);
        assert_eq!((taken, exceeded.limit), (5, Limit::RampUp));
        limiter.update(&limits(20), Moment::START);
        let (taken, exceeded) = take_all(&mut limiter, Moment::START);
        assert_eq!((taken, exceeded.limit), (15, Limit::InFlight(Scope::Tenant)));
    }
}
