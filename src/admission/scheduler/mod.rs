//! Decides when each request goes to its node. It is the only maker of a [`Permit`].
//!
//! A request first passes the keyed limits of its customer and its rules. Then it passes three stages: its tenant's
//! limits, its node's window and the global limits. Most requests pass them all at once. The others wait in a
//! *flow*: the queue of one tenant and priority for one node.
//!
//! Only the head of a flow moves through the stages, and it keeps what it has won at each. So a slow node ties up
//! one of a tenant's permits and none of the global ones, and the fixed order rules out deadlock. At each stage the
//! heads that wait take turns in a fair queue.

mod arrivals;
mod waiting;

use super::{
    ids::FlowId,
    keyed::KeyedLimits,
    permit::Permit,
    registry::{Registry, Stage},
    waiters::Waiters,
};
use crate::{
    limit::Charge,
    moment::Moment,
    policy::{Exceeded, OnLimit, Request},
    queue::VirtualTime,
};

/// How many requests beyond its share a `reject` tenant may have had, and still wait for a global limit.
const REJECT_LEAD: u64 = 8;

/// How a request gets into its node's window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Entry {
    AtOnce,
    PastWindow,
    AfterWait { arrived: Moment, held_back: bool },
}

/// The part of the global `max_bytes_in_flight` that a request takes its bytes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Bytes {
    Shared,
    Reserved,
}

/// Requests of one flow that pass together. A single one is the usual case of several.
#[derive(Clone, Copy, Debug)]
struct Load {
    total: Charge,
    last: Charge,
}

impl Load {
    fn of(charge: Charge) -> Self {
        Self { total: charge, last: charge.each() }
    }
}

/// The parts of admission, borrowed for one moment.
pub(super) struct Scheduler<'a> {
    registry: &'a mut Registry,
    keyed: &'a mut KeyedLimits,
    waiters: &'a mut Waiters,
    now: Moment,
}

impl<'a> Scheduler<'a> {
    pub(super) fn new(
        registry: &'a mut Registry,
        keyed: &'a mut KeyedLimits,
        waiters: &'a mut Waiters,
        now: Moment,
    ) -> Self {
        Self { registry, keyed, waiters, now }
    }

    /// Whether a request may pass the global limits, and those who wait for them. With it, its tenant has `held` bytes
    /// in flight.
    fn check_global(&mut self, charge: Charge, held: u64) -> Result<Bytes, Exceeded> {
        let Registry { global, reserve, .. } = self.registry;
        match global.check(charge, self.now) {
            Ok(()) => Ok(Bytes::Shared),
            Err(cause) if reserve.admits(global, cause, charge.bytes, held) => Ok(Bytes::Reserved),
            Err(cause) => Err(cause),
        }
    }

    fn bytes_of_tenant(&self, flow: FlowId) -> u64 {
        self.registry.tenants[self.registry.flows[flow].key.tenant].limits.limiter.bytes().used()
    }

    /// Under `reject` a request does not wait for a global limit. Exception: it may if another tenant is queued, and its
    /// own is within its fair share. Otherwise tenants that queue would starve it.
    fn may_wait_for_global(&self, flow: FlowId, charge: Charge) -> bool {
        let Registry { flows, tenants, global, .. } = &*self.registry;
        let flow = &flows[flow];
        let is_within_share = || {
            let lead = global.waiting.lead(tenants[flow.key.tenant].finish[flow.priority]);
            lead <= flow.weight.stride(REJECT_LEAD.max(charge.tokens.into()))
        };
        let is_behind_another =
            || global.waiting.flows().any(|other| flows[other].key.tenant != flow.key.tenant);
        flow.key.on_limit != OnLimit::Reject || (is_within_share() && is_behind_another())
    }

    // What a request takes at each stage, whether it waited or not.

    fn take_all_stages(&mut self, flow: FlowId, load: Load) {
        let tenant = &mut self.registry.tenants[self.registry.flows[flow].key.tenant];
        tenant.limits.limiter.take(load.total, self.now);
        tenant.stats.record_admitted(load.total.requests);
        self.enter_window(flow, self.tag(flow, Stage::Node), load);
        self.take_global(flow, self.tag(flow, Stage::Global), load);
    }

    /// Where the flow's next request would stand in a stage's fair queue.
    #[inline]
    fn tag(&self, flow: FlowId, stage: Stage) -> VirtualTime {
        let Registry { flows, tenants, nodes, shares, global, .. } = &*self.registry;
        let flow = &flows[flow];
        match stage {
            Stage::Tenant => tenants[flow.key.tenant].limits.waiting.tag(flow.tenant_finish),
            Stage::Node => nodes[flow.key.node].waiting.tag(shares[flow.share].finish[flow.priority]),
            Stage::Global => global.waiting.tag(tenants[flow.key.tenant].finish[flow.priority]),
        }
    }

    /// A node is shared by what requests cost it.
    fn enter_window(&mut self, flow: FlowId, tag: VirtualTime, Load { total, last }: Load) {
        let flow = &self.registry.flows[flow];
        let node = &mut self.registry.nodes[flow.key.node];
        node.enter_window(flow, total, self.now);
        let finish = &mut self.registry.shares[flow.share].finish[flow.priority];
        node.waiting.serve(tag, finish, flow.weight.stride(total.cost), flow.weight.stride(last.cost));
    }

    /// The global limits are shared by the number of statements. After them the requests are in flight.
    fn take_global(&mut self, flow: FlowId, tag: VirtualTime, Load { total, last }: Load) {
        let Registry { flows, tenants, nodes, global, .. } = self.registry;
        let flow = &mut flows[flow];
        let tenant = &mut tenants[flow.key.tenant];
        let stride = |charge: Charge| flow.weight.stride(charge.tokens.into());
        global.limiter.take(total, self.now);
        global.waiting.serve(tag, &mut tenant.finish[flow.priority], stride(total), stride(last));
        flow.in_flight += total.requests;
        tenant.stats.record_sent(total.requests, total.bytes);
        nodes[flow.key.node].on_sent(total.requests);
    }

    /// Gives a request that has passed every stage its bytes from the reserve, if it is to have them from there.
    fn with_bytes(&mut self, mut permit: Permit, bytes: Bytes) -> Permit {
        if bytes == Bytes::Reserved {
            self.registry.reserve.take(self.registry.global.limiter.bytes_mut(), &mut permit);
        }
        permit
    }

    #[inline]
    fn permit(&self, flow: FlowId, request: Request, charge: Charge, depth: u32, entry: Entry) -> Permit {
        let (arrived, held_back) = match entry {
            Entry::AfterWait { arrived, held_back } => (arrived, held_back),
            Entry::AtOnce | Entry::PastWindow => (self.now, false),
        };
        Permit {
            shape: request.shape,
            statement: request.statement,
            bytes: request.bytes,
            claims: request.claims,
            charge,
            arrived,
            sent: self.now,
            depth,
            flow,
            held_back,
            past_window: entry == Entry::PastWindow,
            is_reserved: false,
        }
    }
}
