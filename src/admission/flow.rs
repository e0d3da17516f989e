//! The requests of one tenant and one priority that wait for one node.

use super::{
    ClientId, RouteId, ShareId, TicketId,
    backlog::Backlog,
    line::{Tag, Weight},
    route::RouteKey,
};
use crate::{
    moment::Moment,
    policy::{Exceeded, Priority},
};

/// What a flow's head waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Tenant,
    Node,
    /// It holds a seat in the node's window.
    Global,
}

#[derive(Debug)]
pub(super) struct Flow {
    pub key: RouteKey,
    pub route: RouteId,
    pub share: ShareId,
    pub priority: Priority,
    /// The tenant's weight times the priority's.
    pub weight: Weight,
    /// The one ticket that moves through the stages.
    pub head: Option<TicketId>,
    pub backlog: Backlog,
    /// The connection whose requests go first, and until when.
    pub run: Option<(ClientId, Moment)>,
    pub in_flight: u32,
    /// The line that its head stands in.
    pub place: Option<(Stage, Tag)>,
    /// The limit that it last waited for, since it was last empty.
    pub cause: Option<Exceeded>,
    /// Where its requests so far end, in the virtual time of its tenant's line.
    pub tenant_finish: Tag,
}

impl Flow {
    pub fn new(
        key: RouteKey,
        route: RouteId,
        share: ShareId,
        priority: Priority,
        tenant_weight: u64,
    ) -> Self {
        Self {
            key,
            route,
            share,
            priority,
            weight: Weight::new(tenant_weight * priority.weight()),
            head: None,
            backlog: Backlog::default(),
            run: None,
            in_flight: 0,
            place: None,
            cause: None,
            tenant_finish: 0,
        }
    }

    /// Within its own tenant's line, only its priority sets it apart.
    pub fn weight_in(&self, stage: Stage) -> Weight {
        if stage == Stage::Tenant { Weight::new(self.priority.weight()) } else { self.weight }
    }

    pub fn is_empty(&self) -> bool {
        self.head.is_none() && self.backlog.is_empty()
    }
}
