//! The hard limits of one tenant, or of all together.

use std::collections::VecDeque;

use crate::{
    admission::ids::{ConnectionId, FlowId},
    limit::{Budget, Charge, Limiter},
    moment::Moment,
    policy::{Exceeded, Limit, Limits, Request, Scope},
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

    /// Whether all these requests would pass one by one.
    #[inline]
    pub(crate) fn has_room(&mut self, total: Charge, now: Moment) -> bool {
        self.waiting.is_empty() && self.limiter.has_room(total, now)
    }

    /// Whether a new request may pass, which it may not ahead of those that wait.
    pub(crate) fn check(&mut self, charge: Charge, now: Moment) -> Result<(), Exceeded> {
        self.limiter.check(charge, now)?;
        self.waiting.cause().map_or(Ok(()), Err)
    }
}

/// What a request or a bundle takes of a queue.
#[derive(Clone, Copy, Debug)]
pub(in crate::admission) struct Places {
    pub requests: u64,
    pub bytes: u64,
}

impl Places {
    pub(crate) fn of(request: &Request) -> Self {
        Self { requests: request.count.into(), bytes: request.bytes }
    }
}

/// The limits on what waits.
#[derive(Debug)]
pub(in crate::admission) struct QueueBound {
    pub requests: Budget,
    pub bytes: Budget,
    /// Connections that are not read until there is room, in turn, each with what it is to queue next.
    pub paused: VecDeque<(ConnectionId, Places)>,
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

    pub(crate) fn check(&self, places: Places) -> Result<(), Exceeded> {
        self.requests.check(places.requests)?;
        self.bytes.check(places.bytes)
    }

    /// How many more requests of this size it holds.
    pub(crate) fn room(&self, bytes: u64) -> u64 {
        self.requests.free().min(self.bytes.free() / bytes.max(1))
    }

    /// How full it is, from 0 to 1.
    pub(crate) fn load(&self) -> f64 {
        self.requests.load().max(self.bytes.load())
    }

    pub(crate) fn add(&mut self, places: Places) {
        self.requests.take(places.requests);
        self.bytes.take(places.bytes);
    }

    pub(crate) fn remove(&mut self, places: Places) {
        self.requests.give_back(places.requests);
        self.bytes.give_back(places.bytes);
    }

    /// The paused connection whose turn has come.
    pub(crate) fn resume(&mut self) -> Option<ConnectionId> {
        let (connection, places) = *self.paused.front()?;
        self.check(places).ok()?;
        self.paused.pop_front();
        Some(connection)
    }
}
