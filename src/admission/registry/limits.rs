//! The hard limits of one tenant, or of all together.

use std::collections::VecDeque;

use crate::{
    admission::ids::{ConnectionId, FlowId},
    limit::{Budget, Charge, Limiter},
    moment::Moment,
    policy::{Exceeded, Limit, Limits, Scope},
    queue::FairQueue,
};

/// The flows whose heads wait at one stage, and the limit that holds them up.
pub(in crate::admission) type FlowQueue = FairQueue<FlowId, Exceeded>;

#[derive(Debug)]
pub(in crate::admission) struct LimitSet {
    /// On what is sent.
    pub limiter: Limiter,
    pub queue: QueueBound,
    pub connections: Budget,
    pub waiting: FlowQueue,
    /// The statements of the requests that wait in its flows.
    pub waiting_tokens: u64,
}

impl LimitSet {
    pub(crate) fn new(scope: Scope, limits: &Limits) -> Self {
        Self {
            limiter: Limiter::new(scope, limits),
            queue: QueueBound {
                requests: Budget::count(Limit::Queue(scope), limits.max_queue),
                bytes: Budget::bytes(Limit::QueueBytes(scope), limits.max_queue_bytes),
                paused: VecDeque::new(),
            },
            connections: Budget::count(Limit::Connections(scope), limits.max_connections),
            waiting: FlowQueue::default(),
            waiting_tokens: 0,
        }
    }

    pub(crate) fn update(&mut self, limits: &Limits, now: Moment) {
        self.limiter.update(limits, now);
        self.queue.requests.set_max(limits.max_queue);
        self.queue.bytes.set_max(limits.max_queue_bytes);
        self.connections.set_max(limits.max_connections);
    }

    /// How much of its fullest budget is used, from 0 to 1.
    pub(crate) fn load(&self) -> f64 {
        self.limiter.load().max(self.queue.load())
    }

    /// Whether `count` requests that come to `total` would pass one by one.
    #[inline]
    pub(crate) fn has_room(&mut self, count: u32, total: Charge, now: Moment) -> bool {
        self.waiting.is_empty() && self.limiter.has_room(count, total, now)
    }

    /// Whether a new request may pass, which it may not ahead of those that wait.
    pub(crate) fn check(&mut self, charge: Charge, now: Moment) -> Result<(), Exceeded> {
        self.limiter.check(charge, now)?;
        self.waiting.cause().map_or(Ok(()), Err)
    }
}

/// The limits on what waits.
#[derive(Debug)]
pub(in crate::admission) struct QueueBound {
    pub requests: Budget,
    pub bytes: Budget,
    /// Connections that are not read until there is room, in turn, each with the size of its next request.
    pub paused: VecDeque<(ConnectionId, u64)>,
}

impl QueueBound {
    /// With no limit on bytes.
    pub(crate) fn of_requests(limit: Limit, max: Option<u64>) -> Self {
        Self {
            requests: Budget::count(limit, max),
            bytes: Budget::bytes(limit, None),
            paused: VecDeque::new(),
        }
    }

    pub(crate) fn check(&self, bytes: u64) -> Result<(), Exceeded> {
        self.requests.check(1)?;
        self.bytes.check(bytes)
    }

    /// How full it is, from 0 to 1.
    pub(crate) fn load(&self) -> f64 {
        self.requests.load().max(self.bytes.load())
    }

    pub(crate) fn add(&mut self, bytes: u64) {
        self.requests.take(1);
        self.bytes.take(bytes);
    }

    pub(crate) fn remove(&mut self, bytes: u64) {
        self.requests.give_back(1);
        self.bytes.give_back(bytes);
    }

    /// The paused connection whose turn has come.
    pub(crate) fn resume(&mut self) -> Option<ConnectionId> {
        let (connection, bytes) = *self.paused.front()?;
        self.check(bytes).ok()?;
        self.paused.pop_front();
        Some(connection)
    }
}
