//! What admission keeps for one connection that has logged in.

use crate::{
    admission::{
        exchange::Event,
        ids::{RouteId, TenantId, WaiterId},
    },
    policy::{Limit, Priority},
    queue::List,
};

/// One of the bounded queues in which a waiting request counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::admission) enum QueueId {
    Route(RouteId),
    Tenant(TenantId),
    Class(Priority),
    Global,
}

#[derive(Debug)]
pub(in crate::admission) struct Connection {
    pub route: RouteId,
    pub waiters: List<WaiterId>,
    /// Decisions on those that were waiting, kept for its next exchange.
    pub events: Vec<(i16, Event)>,
    /// How many requests have been refused since its last exchange.
    pub refused: u64,
    /// Whether it has been woken, or is about to be, and has not had an exchange since.
    pub is_woken: bool,
    /// The full queue for which it is not read.
    pub paused: Option<(QueueId, Limit)>,
    /// Whether it was paused, and now goes before those that still are.
    pub is_resumed: bool,
    /// Whether its client has left, while the node still has its requests.
    pub is_abandoned: bool,
    /// It means nothing while there is no canary.
    pub in_canary: bool,
}

impl Connection {
    pub(super) fn new(route: RouteId, in_canary: bool) -> Self {
        Self {
            route,
            waiters: List::default(),
            events: Vec::new(),
            refused: 0,
            is_woken: false,
            paused: None,
            is_resumed: false,
            is_abandoned: false,
            in_canary,
        }
    }
}
