//! The hard limits of one scope, and how much of each is in use.

use std::{collections::VecDeque, time::Duration};

use super::{
    ClientId,
    fleet::Lease,
    line::Line,
    rate::{Bucket, RateLimiter, part},
};
use crate::{
    moment::Moment,
    policy::{Exceeded, Limit, Limits, Rate, RateLimit, Scope, Setting},
};

/// What a request holds while it is in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Charge {
    pub tokens: u32,
    /// Its own size and that of its statement's usual answer.
    pub bytes: u64,
    /// The nanoseconds that its statement takes on an unloaded node.
    pub cost: u64,
    /// What it takes of its node's window.
    pub size: u64,
}

impl Charge {
    pub const NONE: Self = Self { tokens: 0, bytes: 0, cost: 0, size: 0 };

    pub fn plus(self, other: Self) -> Self {
        Self {
            tokens: self.tokens.saturating_add(other.tokens),
            bytes: self.bytes + other.bytes,
            cost: self.cost.saturating_add(other.cost),
            size: self.size + other.size,
        }
    }
}

/// Something of which only so much may be held at a time.
#[derive(Clone, Copy, Debug)]
pub(super) struct Budget {
    pub used: u64,
    pub max: u64,
    /// As it was set.
    full: u64,
    pub limit: Limit,
    setting: fn(u64) -> Setting,
}

impl Budget {
    fn new(limit: Limit, setting: fn(u64) -> Setting, max: Option<u64>) -> Self {
        let max = max.unwrap_or(u64::MAX);
        Self { used: 0, max, full: max, limit, setting }
    }

    pub fn count(limit: Limit, max: Option<u64>) -> Self {
        Self::new(limit, Setting::Count, max)
    }

    pub fn set_max(&mut self, max: Option<u64>) {
        self.full = max.unwrap_or(u64::MAX);
        self.max = self.full;
    }

    fn is_limited(&self) -> bool {
        self.full != u64::MAX
    }

    fn scale(&mut self, percent: u8) {
        self.max = part(self.full, percent);
    }

    pub fn free(&self) -> u64 {
        self.max.saturating_sub(self.used)
    }

    /// How much is used, from 0 to 1.
    pub fn load(&self) -> f64 {
        self.used as f64 / self.max as f64
    }

    /// An amount above the whole budget fits when nothing else is held, so it runs alone rather than never.
    pub fn check(&self, amount: u64) -> Result<(), Exceeded> {
        if self.used == 0 || self.used.saturating_add(amount) <= self.max {
            Ok(())
        } else {
            Err(Exceeded::new(self.limit, (self.setting)(self.max)))
        }
    }
}

/// The limits on what is sent to nodes.
#[derive(Debug)]
pub(super) struct Meter {
    scope: Scope,
    rate: Option<(RateLimiter, RateLimit)>,
    bandwidth: Option<(Bucket, Rate)>,
    /// Once it has one it keeps it, so that its share is given back and its last use is reported.
    pub lease: Option<Box<Lease>>,
    pub in_flight: Budget,
    bytes: Budget,
    /// How much of each limit is in force, and how soon that will be more.
    percent: u8,
    rises_in: Duration,
}

impl Meter {
    pub fn new(scope: Scope, limits: &Limits) -> Self {
        Self {
            scope,
            rate: limits.rate.map(|limit| (RateLimiter::new(limit), limit)),
            bandwidth: limits.bandwidth.map(|rate| (byte_bucket(rate), rate)),
            lease: limits.fleet_rate.map(|quota| Lease::new(Some(quota)).into()),
            in_flight: Budget::new(Limit::InFlight(scope), Setting::Count, limits.max_in_flight),
            bytes: Budget::new(Limit::BytesInFlight(scope), Setting::Bytes, limits.max_bytes_in_flight),
            percent: 100,
            rises_in: Duration::ZERO,
        }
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
    }

    /// Notes a request that has arrived, whatever becomes of it.
    pub fn want(&mut self, tokens: u32) {
        self.lease.iter_mut().for_each(|lease| lease.want(tokens));
    }

    /// How many more requests would pass at once, by each limit that counts requests.
    pub fn remaining(&self, now: Moment) -> impl Iterator<Item = (u64, Limit)> + use<> {
        let rate =
            self.rate.as_ref().map(|(limiter, _)| (limiter.level(now).left(), Limit::Rate(self.scope)));
        rate.into_iter()
            .chain(self.in_flight.is_limited().then(|| (self.in_flight.free(), self.in_flight.limit)))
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
        self.bandwidth.is_some() || self.in_flight.is_limited() || self.bytes.is_limited()
    }

    #[inline]
    pub fn check(&mut self, charge: Charge, now: Moment) -> Result<(), Exceeded> {
        if self.has_room(1, charge, now) { Ok(()) } else { self.check_closely(charge, now) }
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
        self.in_flight.check(1)?;
        self.bytes.check(charge.bytes)?;
        self.lease.as_mut().map_or(Ok(()), |lease| lease.check(self.scope, charge.tokens, now))
    }

    /// Its rate, with how long that will hold `tokens` back behind `ahead` others. A ramp makes that unknown.
    pub fn wait_behind(&mut self, ahead: u64, tokens: u32, now: Moment) -> Option<Exceeded> {
        let (limiter, limit) = self.rate.as_mut().filter(|_| self.percent == 100)?;
        let retry_after = Some(limiter.due_behind(ahead, tokens.into(), now) - now);
        Some(Exceeded { limit: Limit::Rate(self.scope), setting: Setting::Rate(limit.rate), retry_after })
    }

    /// Whether `count` requests that come to `total` would pass one by one.
    #[inline]
    fn has_room(&mut self, count: u32, total: Charge, now: Moment) -> bool {
        self.in_flight.free() >= count.into()
            && self.bytes.free() >= total.bytes
            && self.rate.as_mut().is_none_or(|(limiter, _)| limiter.holds(total.tokens.into(), now))
            && self.bandwidth.as_ref().is_none_or(|(bucket, _)| bucket.holds(total.bytes, now))
            && self.lease.as_mut().is_none_or(|lease| lease.holds(total.tokens, now))
    }

    #[inline]
    pub fn take(&mut self, charge: Charge, now: Moment) {
        self.take_many(1, charge, now);
    }

    #[inline]
    pub fn take_many(&mut self, count: u32, charge: Charge, now: Moment) {
        if let Some((limiter, _)) = &mut self.rate {
            limiter.take(charge.tokens.into(), now);
        }
        if let Some((bucket, _)) = &mut self.bandwidth {
            bucket.take(charge.bytes, now);
        }
        self.lease.iter_mut().for_each(|lease| lease.take(charge.tokens));
        self.in_flight.used += u64::from(count);
        self.bytes.used += charge.bytes;
    }

    /// Ends a request that moved `actual` bytes in all.
    #[inline]
    pub fn settle(&mut self, charge: Charge, actual: u64, now: Moment) {
        if let Some((bucket, _)) = &mut self.bandwidth {
            match actual.checked_sub(charge.bytes) {
                Some(more) => bucket.take(more, now),
                None => bucket.give_back(charge.bytes - actual),
            }
        }
        self.in_flight.used -= 1;
        self.bytes.used -= charge.bytes;
    }

    /// Undoes [`Self::take`] for a request that was never sent.
    pub fn refund(&mut self, charge: Charge, now: Moment) {
        if let Some((limiter, _)) = &mut self.rate {
            limiter.give_back(charge.tokens.into());
        }
        self.lease.iter_mut().for_each(|lease| lease.give_back(charge.tokens));
        self.settle(charge, 0, now);
    }

    /// Whether a new meter would behave the same.
    pub fn is_rested(&self, now: Moment) -> bool {
        self.in_flight.used == 0
            && self.lease.as_ref().is_none_or(|lease| lease.is_idle())
            && self.rate.as_ref().is_none_or(|(limiter, _)| limiter.is_full(now))
            && self.bandwidth.as_ref().is_none_or(|(bucket, _)| bucket.is_full(now))
    }
}

fn byte_bucket(rate: Rate) -> Bucket {
    Bucket::new(rate, rate.default_burst().get())
}

/// The limits on what waits.
#[derive(Debug)]
pub(super) struct Queue {
    pub requests: Budget,
    pub bytes: Budget,
    /// Clients that are not read until there is room, in turn, each with the size of its next request.
    pub paused: VecDeque<(ClientId, u64)>,
}

impl Queue {
    /// With no limit on bytes.
    pub fn of_requests(requests: Budget) -> Self {
        Self { requests, bytes: Budget::new(requests.limit, Setting::Bytes, None), paused: VecDeque::new() }
    }

    pub fn check(&self, bytes: u64) -> Result<(), Exceeded> {
        self.requests.check(1)?;
        self.bytes.check(bytes)
    }

    /// How full it is, from 0 to 1.
    pub fn load(&self) -> f64 {
        self.requests.load().max(self.bytes.load())
    }

    pub fn add(&mut self, bytes: u64) {
        self.requests.used += 1;
        self.bytes.used += bytes;
    }

    pub fn remove(&mut self, bytes: u64) {
        self.requests.used -= 1;
        self.bytes.used -= bytes;
    }

    /// The paused client whose turn has come.
    pub fn resume(&mut self) -> Option<ClientId> {
        let (client, bytes) = *self.paused.front()?;
        self.check(bytes).ok()?;
        self.paused.pop_front();
        Some(client)
    }
}

/// All hard limits of one scope, and the flows that wait for them.
#[derive(Debug)]
pub(super) struct Gate {
    pub meter: Meter,
    pub queue: Queue,
    pub connections: Budget,
    pub line: Line,
    /// The statements of the requests that wait in its flows.
    pub waiting_tokens: u64,
}

impl Gate {
    pub fn new(scope: Scope, limits: &Limits) -> Self {
        Self {
            meter: Meter::new(scope, limits),
            queue: Queue {
                requests: Budget::new(Limit::Queue(scope), Setting::Count, limits.max_queue),
                bytes: Budget::new(Limit::QueueBytes(scope), Setting::Bytes, limits.max_queue_bytes),
                paused: VecDeque::new(),
            },
            connections: Budget::new(Limit::Connections(scope), Setting::Count, limits.max_connections),
            line: Line::default(),
            waiting_tokens: 0,
        }
    }

    pub fn update(&mut self, limits: &Limits, now: Moment) {
        self.meter.update(limits, now);
        self.queue.requests.set_max(limits.max_queue);
        self.queue.bytes.set_max(limits.max_queue_bytes);
        self.connections.set_max(limits.max_connections);
    }

    /// How much of its fullest budget is used, from 0 to 1.
    pub fn load(&self) -> f64 {
        self.meter.in_flight.load().max(self.meter.bytes.load()).max(self.queue.load())
    }

    pub fn has_room(&mut self, count: u32, total: Charge, now: Moment) -> bool {
        self.line.waits_for().is_none() && self.meter.has_room(count, total, now)
    }

    /// Whether a request that is not yet in line may pass, which it may not ahead of those that are.
    #[inline]
    pub fn check(&mut self, charge: Charge, now: Moment) -> Result<(), Exceeded> {
        self.meter.check(charge, now)?;
        self.line.waits_for().map_or(Ok(()), Err)
    }
}
