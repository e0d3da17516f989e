//! The hard limits of one tenant, or of all together, and how much of each is in use.

use std::collections::VecDeque;

use super::{
    ClientId, Exceeded, Limit, Scope, Setting,
    line::Line,
    policy::{Limits, Rate},
    rate::{Bucket, RateLimiter},
};
use crate::moment::Moment;

/// What a request holds while it is in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Charge {
    pub tokens: u32,
    /// Its own size and that of its statement's usual answer.
    pub bytes: u64,
}

/// Something of which only so much may be held at a time.
#[derive(Clone, Copy, Debug)]
pub(super) struct Budget {
    pub used: u64,
    max: u64,
    exceeded: Exceeded,
}

impl Budget {
    fn new(limit: Limit, setting: fn(u64) -> Setting, max: Option<u64>) -> Self {
        let max = max.unwrap_or(u64::MAX);
        Self { used: 0, max, exceeded: Exceeded::new(limit, setting(max)) }
    }

    /// An amount above the whole budget fits when nothing else is held, so it runs alone rather than never.
    pub fn check(&self, amount: u64) -> Result<(), Exceeded> {
        if self.used == 0 || self.used.saturating_add(amount) <= self.max {
            Ok(())
        } else {
            Err(self.exceeded)
        }
    }
}

/// The limits on what is sent to nodes.
#[derive(Debug)]
pub(super) struct Meter {
    scope: Scope,
    rate: Option<(RateLimiter, Rate)>,
    bandwidth: Option<(Bucket, Rate)>,
    in_flight: Budget,
    bytes: Budget,
}

impl Meter {
    pub fn new(scope: Scope, limits: &Limits) -> Self {
        Self {
            scope,
            rate: limits.rate.map(|limit| (RateLimiter::new(limit), limit.rate)),
            bandwidth: limits.bandwidth.map(|rate| (Bucket::new(rate, rate.default_burst().get()), rate)),
            in_flight: Budget::new(Limit::InFlight(scope), Setting::Count, limits.max_in_flight),
            bytes: Budget::new(Limit::BytesInFlight(scope), Setting::Bytes, limits.max_bytes_in_flight),
        }
    }

    pub fn check(&mut self, charge: Charge, now: Moment) -> Result<(), Exceeded> {
        let until = |limit, setting, due| Exceeded { limit, setting, retry_after: Some(due - now) };
        if let Some((limiter, rate)) = &mut self.rate {
            let exceeded = |due| until(Limit::Rate(self.scope), Setting::Rate(*rate), due);
            limiter.check(charge.tokens.into(), now).map_err(exceeded)?;
        }
        if let Some((bucket, rate)) = &mut self.bandwidth {
            let exceeded = |due| until(Limit::Bandwidth(self.scope), Setting::Bandwidth(*rate), due);
            bucket.check(charge.bytes, now).map_err(exceeded)?;
        }
        self.in_flight.check(1)?;
        self.bytes.check(charge.bytes)
    }

    pub fn take(&mut self, charge: Charge, now: Moment) {
        if let Some((limiter, _)) = &mut self.rate {
            limiter.take(charge.tokens.into(), now);
        }
        if let Some((bucket, _)) = &mut self.bandwidth {
            bucket.take(charge.bytes, now);
        }
        self.in_flight.used += 1;
        self.bytes.used += charge.bytes;
    }

    /// Ends a request that moved `actual` bytes in all.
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
        self.settle(charge, 0, now);
    }

    /// Whether a new meter would behave the same.
    pub fn is_rested(&self, now: Moment) -> bool {
        self.in_flight.used == 0
            && self.rate.as_ref().is_none_or(|(limiter, _)| limiter.is_full(now))
            && self.bandwidth.as_ref().is_none_or(|(bucket, _)| bucket.is_full(now))
    }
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
    pub fn check(&self, bytes: u64) -> Result<(), Exceeded> {
        self.requests.check(1)?;
        self.bytes.check(bytes)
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
        }
    }

    /// Whether a request that is not yet in line may pass, which it may not ahead of those that are.
    pub fn check(&mut self, charge: Charge, now: Moment) -> Result<(), Exceeded> {
        self.meter.check(charge, now)?;
        self.line.waits_for().map_or(Ok(()), Err)
    }
}
