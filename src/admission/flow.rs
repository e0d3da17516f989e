//! The requests of one tenant that wait for one node.

use std::collections::VecDeque;

use super::{ClientId, Demand, Exceeded, NodeId, TenantId, line::Tag, meter::Charge, policy::OnLimit};
use crate::moment::Moment;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct FlowKey {
    pub tenant: TenantId,
    pub node: NodeId,
    /// A connection can ask for `reject`. Its requests must not wait behind those of others that do not.
    pub on_limit: OnLimit,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Ticket {
    pub client: ClientId,
    pub stream: i16,
    pub demand: Demand,
    pub arrived: Moment,
    /// What has been taken from the tenant's limits: for a flow's head, and under `reject` for all.
    pub paid: Option<Charge>,
}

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
    pub key: FlowKey,
    pub clients: usize,
    pub tickets: VecDeque<Ticket>,
    /// The line that it stands in. `None` only when there are no tickets.
    pub place: Option<(Stage, Tag)>,
    /// The limit that it last waited for.
    pub cause: Option<Exceeded>,
    /// Where its requests so far end, in the virtual time of its node's line.
    pub finish: Tag,
}

impl Flow {
    pub fn new(key: FlowKey) -> Self {
        Self { key, clients: 0, tickets: VecDeque::new(), place: None, cause: None, finish: 0 }
    }
}
