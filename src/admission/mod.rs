//! Decides when each request may go to its node.
//!
//! A request first passes the limits of its customer and its rules, each of which has a *pen* for every key.
//! Then it passes its tenant's limits, its node's window and the global limits. For those it waits in a *flow*:
//! the queue of one tenant and priority for one node. Only the head of a flow moves through the three stages,
//! keeping what it has won at each, so a slow node ties up one of a tenant's permits and none of the global
//! ones, and the fixed order rules out deadlock.
//!
//! Nothing here reads a clock or a socket. Decisions about waiting requests are left as [`Mail`].

#![allow(clippy::indexing_slicing, reason = "ids are made here, and never outlive their items")]

mod alarms;
mod backlog;
mod breaker;
mod canary;
mod claims;
mod clients;
mod deadline;
mod dispatch;
mod express;
pub mod fleet;
mod flow;
mod health;
mod line;
mod meter;
mod node;
mod observe;
mod overflow;
mod pens;
mod rate;
mod report;
mod revise;
mod room;
mod roster;
mod route;
mod tables;
mod temporary;
mod tenant;
mod ticket;
mod turn;
mod waiting;

use std::{
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use slab::Slab;

use self::{
    alarms::Alarms,
    canary::Canary,
    clients::Client,
    dispatch::Recheck,
    flow::Flow,
    meter::{Budget, Gate, Queue},
    node::Node,
    revise::Edition,
    route::{Route, RouteKey, Share},
    tables::Tables,
    temporary::Temporary,
    tenant::Tenant,
    ticket::{GlobalSpares, Ticket},
};
pub use self::{
    breaker::BreakerState,
    canary::{CanaryEnd, CanaryReport, Tally},
    clients::{ClientOptions, ConnectionHandle, ConnectionPolicy},
    express::Ask,
    health::{Answer, Signal},
    observe::ShadowDecision,
    overflow::Overflow,
    rate::SharedGcra,
    report::{Activity, Counters, NodeReport, Outcome, TenantReport},
    revise::Reloaded,
    turn::{Mail, Permit, Turn, Verdict},
};
use crate::{
    control::Profile,
    hashing::{HashMap, RandomState},
    moment::Moment,
    policy::{ByPriority, Limit, Limits, Policy, Priority, Scope},
    resources::memory::Pool,
    statement::prepared,
};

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
    RouteId => Route,
    ShareId => Share,
    FlowId => Flow,
    TicketId => Ticket,
}

/// The state of all limits in one proxy.
#[derive(Debug)]
pub struct Admission {
    edition: Edition,
    canary: Option<Canary>,
    /// Of the connections outside the canary, and of those in it.
    tallies: [Tally; 2],
    temporaries: Vec<Temporary>,
    /// Counts the changes of policy. Connections read the published count without the lock.
    revision: u64,
    published: Arc<AtomicU64>,
    profile: Profile,
    global: Gate,
    classes: ByPriority<Queue>,
    spares: GlobalSpares,
    memory: Pool,
    tables: Tables,
    /// For the keys of pens, under every policy.
    hasher: RandomState,
    tenants: Slab<Tenant>,
    /// Of the tenants, and of their twins in a canary.
    tenant_ids: [HashMap<Arc<str>, TenantId>; 2],
    nodes: Slab<Node>,
    node_ids: HashMap<Arc<str>, NodeId>,
    routes: Slab<Route>,
    route_ids: HashMap<RouteKey, RouteId>,
    shares: Slab<Share>,
    share_ids: HashMap<(TenantId, NodeId), ShareId>,
    flows: Slab<Flow>,
    clients: Slab<Client>,
    tickets: Slab<Ticket>,
    alarms: Alarms,
    /// Empty whenever the lock is free.
    rechecks: Vec<Recheck>,
    prepared_total: prepared::Total,
    /// Counts tenants as they are made. Unlike an id, a serial is never used again.
    serial: u64,
    /// The time since 1970 at [`Moment::START`].
    epoch: Duration,
    rng: fastrand::Rng,
}

impl Admission {
    /// `seed` spreads the requests of proxies that would otherwise keep in step.
    pub fn new(policy: Policy, profile: Profile, seed: u64) -> Self {
        let class = |priority| Budget::count(Limit::Queue(Scope::Priority(priority)), None);
        let mut admission = Self {
            profile,
            global: Gate::new(Scope::Global, &Limits::NONE),
            classes: Priority::ALL.map(class).map(Queue::of_requests),
            spares: GlobalSpares::default(),
            memory: Pool::new(policy.max_memory),
            tables: Tables::new(),
            hasher: RandomState::default(),
            tenants: Slab::new(),
            tenant_ids: Default::default(),
            nodes: Slab::new(),
            node_ids: HashMap::default(),
            routes: Slab::new(),
            route_ids: HashMap::default(),
            shares: Slab::new(),
            share_ids: HashMap::default(),
            flows: Slab::new(),
            clients: Slab::new(),
            tickets: Slab::new(),
            alarms: Alarms::default(),
            rechecks: Vec::new(),
            prepared_total: prepared::Total::new(policy.max_memory),
            serial: 0,
            epoch: Duration::ZERO,
            rng: fastrand::Rng::with_seed(seed),
            edition: Edition::new(policy),
            canary: None,
            tallies: Default::default(),
            temporaries: Vec::new(),
            revision: 0,
            published: Arc::default(),
        };
        admission.revise(Moment::START);
        admission
    }

    /// The policy of the connections that are in no canary.
    pub fn policy(&self) -> &Policy {
        &self.edition.policy
    }

    pub fn memory(&self) -> Pool {
        self.memory.clone()
    }

    /// Says what the wall clock shows at `now`. Proxies agree on it, and so on when to back off together.
    pub fn set_wall_clock(&mut self, since_1970: Duration, now: Moment) {
        self.epoch = since_1970.saturating_sub(now - Moment::START);
    }

    /// How much of the fullest global budget is used, from 0 to 1.
    pub fn load(&self) -> f64 {
        self.global.load().max(self.memory.load())
    }
}
