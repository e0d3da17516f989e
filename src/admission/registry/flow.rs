//! The requests of one route and one priority that wait.

use super::route::RouteKey;
use crate::{
    admission::ids::{ConnectionId, RouteId, ShareId, WaiterId},
    moment::Moment,
    policy::{Exceeded, Priority},
    queue::{Backlog, VirtualTime, Weight},
};

/// The limits that a flow's head passes, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::admission) enum Stage {
    Tenant,
    Node,
    /// A head that waits here holds a seat in the node's window.
    Global,
}

#[derive(Debug)]
pub(in crate::admission) struct Flow {
    pub key: RouteKey,
    pub route: RouteId,
    pub share: ShareId,
    pub priority: Priority,
    /// The tenant's weight times the priority's.
    pub weight: Weight,
    /// The one request that moves through the stages.
    pub head: Option<WaiterId>,
    /// The others. The tenant's customers take turns in it.
    pub backlog: Backlog<WaiterId>,
    /// The connection whose requests go first, and until when.
    pub run: Option<(ConnectionId, Moment)>,
    pub in_flight: u32,
    /// Its requests that wait, for a key too.
    pub queued: u64,
    /// Where its head waits.
    pub place: Option<(Stage, VirtualTime)>,
    /// When its head began to wait for the global limits.
    pub at_global_since: Moment,
    /// The limit that it last waited for, since it was last empty.
    pub cause: Option<Exceeded>,
    /// Where its requests so far end, in the virtual time of its tenant's fair queue.
    pub tenant_finish: VirtualTime,
}

impl Flow {
    pub(super) fn new(
        key: RouteKey,
        route: RouteId,
        share: ShareId,
        priority: Priority,
        weight: Weight,
    ) -> Self {
        Self {
            key,
            route,
            share,
            priority,
            weight,
            head: None,
            backlog: Backlog::default(),
            run: None,
            in_flight: 0,
            queued: 0,
            place: None,
            at_global_since: Moment::START,
            cause: None,
            tenant_finish: 0,
        }
    }

    /// Among its own tenant's flows, only its priority sets it apart.
    pub(crate) fn weight_at(&self, stage: Stage) -> Weight {
        if stage == Stage::Tenant { Weight::new(self.priority.weight()) } else { self.weight }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.head.is_none() && self.backlog.is_empty()
    }
}
