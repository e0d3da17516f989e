//! Decides when each request may go to its node.
//!
//! A request passes its tenant's limits, then its node's window, then the global limits. What cannot pass
//! at once waits in a *flow*: the queue of one tenant for one node. Only the head of a flow moves through
//! the three stages, keeping what it has won at each, so a slow node ties up one of a tenant's permits and
//! none of the global ones, and the fixed order rules out deadlock.
//!
//! Nothing here reads a clock or a socket. Decisions about waiting requests are left as [`Mail`].

#![allow(clippy::indexing_slicing, reason = "ids are made here, and never outlive their items")]

mod alarms;
mod clients;
mod dispatch;
mod flow;
mod identity;
mod line;
pub mod memory;
mod meter;
mod node;
pub mod policy;
mod rate;
mod refusal;
mod report;
mod tenant;
mod turn;
mod window;

use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;

use self::{
    alarms::Alarms,
    clients::Client,
    dispatch::Recheck,
    flow::{Flow, FlowKey},
    meter::Gate,
    node::Node,
    policy::Policy,
    tenant::Tenant,
};
pub use self::{
    clients::Membership,
    identity::Identity,
    refusal::{Exceeded, Limit, Refusal, Scope, Setting},
    report::{Activity, Ledger, NodeReport, Outcome, TenantReport},
    turn::{Answer, Mail, Permit, Turn, Verdict},
};
use crate::statement::{Digest, prepared};

/// The name of the tenant that clients have before they log in, or when nothing identifies them.
pub const UNKNOWN_TENANT: &str = "(unknown)";

/// What a request asks of the limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Demand {
    /// One token is spent for each.
    pub statements: u32,
    pub bytes: u64,
    pub digest: Digest,
}

macro_rules! ids {
    ($($visibility:vis $id:ident => $item:ty,)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $visibility struct $id(usize);

        impl std::ops::Index<$id> for Slab<$item> {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                &self[id.0]
            }
        }

        impl std::ops::IndexMut<$id> for Slab<$item> {
            fn index_mut(&mut self, id: $id) -> &mut $item {
                &mut self[id.0]
            }
        }
    )*};
}

ids! {
    ClientId => Client,
    TenantId => Tenant,
    NodeId => Node,
    FlowId => Flow,
}

/// The state of all limits in one proxy.
#[derive(Debug)]
pub struct Admission {
    policy: Policy,
    global: Gate,
    tenants: Slab<Tenant>,
    tenant_ids: HashMap<Arc<str>, TenantId>,
    nodes: Slab<Node>,
    node_ids: HashMap<Arc<str>, NodeId>,
    flows: Slab<Flow>,
    flow_ids: HashMap<FlowKey, FlowId>,
    clients: Slab<Client>,
    alarms: Alarms,
    /// Empty whenever the lock is free.
    rechecks: Vec<Recheck>,
    prepared_total: prepared::Total,
    /// Counts tenants as they are made. Unlike an id, a serial is never used again.
    serial: u64,
}

impl Admission {
    pub fn new(policy: Policy) -> Self {
        let mut admission = Self {
            global: Gate::new(Scope::Global, &policy.global),
            tenants: Slab::new(),
            tenant_ids: HashMap::default(),
            nodes: Slab::new(),
            node_ids: HashMap::default(),
            flows: Slab::new(),
            flow_ids: HashMap::default(),
            clients: Slab::new(),
            alarms: Alarms::default(),
            rechecks: Vec::new(),
            prepared_total: prepared::Total::default(),
            serial: 0,
            policy,
        };
        admission.add_permanent_tenants();
        admission
    }
}
