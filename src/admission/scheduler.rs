//! Decides when each request goes to its node. It is the only maker of a [`Permit`].
//!
//! A request first passes the keyed limits of its customer and its rules. Then it passes three stages: its tenant's
//! limits, its node's window and the global limits. Most requests pass them all at once. The others wait in a
//! *flow*: the queue of one tenant and priority for one node.
//!
//! Only the head of a flow moves through the stages, and it keeps what it has won at each. So a slow node ties up
//! one of a tenant's permits and none of the global ones, and the fixed order rules out deadlock. At each stage the
//! heads that wait take turns in a fair queue.

use std::{collections::VecDeque, time::Duration};

use super::{
    deadline,
    exchange::Event,
    ids::{ConnectionId, FlowId, RouteId, WaiterId},
    keyed::{self, Demand, KeyedLimits},
    permit::Permit,
    queues,
    rechecks::Recheck,
    registry::{Flow, Places, QueueId, Registry, RouteKey, Stage},
    stats::Outcome,
    waiters::Waiters,
};
use crate::{
    limit::{BreakerState, Charge, Guarded, KeyChecks},
    moment::Moment,
    policy::{Exceeded, KeyId, Limit, OnLimit, Priority, Refusal, Request, Scope, Setting},
    queue::VirtualTime,
};

/// How many requests beyond its share a `reject` tenant may have had, and still wait for a global limit.
const REJECT_LEAD: u64 = 8;

/// A flow that waits for a window sends from one connection for this long. In the order of arrival, each of
/// many connections would get a request or two at a time, and system calls would take the node's CPU and ours.
const RUN: Duration = Duration::from_millis(10);

/// A flow is light while it has fewer in flight than this, and they take less than the allowed delay in all.
const LIGHT: u32 = 6;

/// What [`Scheduler::check`] has found for a request, and [`Scheduler::commit`] carries out.
#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    flow: FlowId,
    charge: Charge,
    pub demand: Demand,
    entry: Option<Entry>,
    /// Whether it has too many keys to be checked now.
    is_sliced: bool,
}

/// How a request gets into its node's window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Entry {
    AtOnce,
    PastWindow,
    AfterWait { arrived: Moment, held_back: bool },
}

/// A bundle holds no more requests than this. Larger ones would save little, and make shares coarser.
const MAX_BUNDLE: u32 = 32;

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

    // New requests.

    /// Decides all the requests at once, if they would all be forwarded one by one, or all refused for their
    /// tenant's rate, and says how many they were. Otherwise it leaves them as they are. `charges` is scratch space.
    pub(super) fn submit_all(
        &mut self,
        connection: ConnectionId,
        requests: &mut VecDeque<Request>,
        charges: &mut Vec<Charge>,
        events: &mut Vec<(i16, Event)>,
    ) -> u32 {
        let (route, key) = self.registry.route_of(connection);
        let is_plain = |request: &Request| request.is_plain() && !request.is_overdue(key.max_wait, self.now);
        if !(self.is_undisturbed(route) && requests.iter().all(is_plain)) {
            return 0;
        }
        let flow = self.registry.flow(route, self.registry.tenants[key.tenant].policy.priority);
        // Nothing new passes requests that wait, and under `reject` none waits for the tenant's rate.
        if key.on_limit != OnLimit::Reject && !self.registry.flows[flow].is_empty() {
            return 0;
        }
        let Some(load) = self.estimate(key, requests, charges) else { return 0 };
        if self.has_room(flow, load) {
            self.record_demand(flow, load, None);
            self.registry.global.limiter.record_demand(load.total.tokens);
            let mut depth = self.registry.nodes[key.node].in_window() + 1;
            self.take_all_stages(flow, load);
            for (request, charge) in requests.drain(..).zip(charges) {
                let stream = request.stream;
                let permit = self.permit(flow, request, *charge, depth, Entry::AtOnce);
                depth += permit.count();
                events.push((stream, Event::Forward { permit: Some(permit), waited_for: None }));
            }
        } else if key.on_limit == OnLimit::Reject
            && requests.iter().all(|request| request.statements == load.last.tokens)
            && let Err(exceeded) = self.registry.tenants[key.tenant].limits.check(load.last, self.now)
            && exceeded.limit == Limit::Rate(Scope::Tenant)
        {
            // A storm of retries must cost less to refuse than it would to forward.
            self.record_demand(flow, load, None);
            self.registry.record_refusals(connection, exceeded.limit, load.total.requests);
            events.extend(requests.drain(..).map(|request| (request.stream, Event::Refuse(exceeded.into()))));
        } else {
            return 0;
        }
        load.total.requests
    }

    /// How many requests like this one may be a bundle. There is room for that many in every limit but the window, so no
    /// limit is passed or met early for them.
    pub(super) fn largest_bundle(&mut self, route: RouteId, request: &Request) -> u32 {
        if !self.is_undisturbed(route) {
            return 1;
        }
        let key = self.registry.routes[route].key;
        let flow = self.registry.flow(route, self.registry.tenants[key.tenant].policy.priority);
        let each = self.registry.charge(key, request).each();
        let places = self.waiters.queues.room(self.registry, flow, request.bytes / u64::from(request.count));
        let most = self.registry.nodes[key.node].largest_bundle(each).min(MAX_BUNDLE);
        let total = each.times(most.min(places.try_into().unwrap_or(u32::MAX)));
        let has_room = self.registry.tenants[key.tenant].limits.has_room(total, self.now)
            && self.registry.global.has_room(total, self.now);
        if has_room { total.requests.max(1) } else { 1 }
    }

    /// Finds whether one request is to be forwarded, queued or refused, and takes nothing from any limit. With `None`
    /// its connection has been paused, and the request is to be submitted again.
    pub(super) fn check(
        &mut self,
        connection: ConnectionId,
        request: &mut Request,
    ) -> Result<Option<Plan>, Refusal> {
        let (route, key) = self.registry.route_of(connection);
        let now = self.now;
        if request.is_overdue(key.max_wait, now) {
            let exceeded = Exceeded::new(Limit::MaxWait, Setting::Time(key.max_wait));
            return Err(Refusal { exceeded, waited: request.arrived.map(|arrived| now - arrived) });
        }
        let priority = request.priority.unwrap_or(self.registry.tenants[key.tenant].policy.priority);
        self.check_health(route, priority, request)?;
        self.registry.claim_if_runaway(route, request);

        let demand = Demand::of(request, key, self.registry);
        let tenant = &mut self.registry.tenants[key.tenant];
        let keys = request.enforced_claims();
        let most = tenant.key_checks.take(keys, now);
        let is_sliced = most < keys;
        let full_key = self.keyed.check_arrival((request, most), demand, tenant, key.on_limit, now);
        let full_key = full_key.inspect_err(|exceeded| {
            tenant.limits.limiter.record_demand(request.statements);
            self.registry.nodes[key.node].on_exceeded(*exceeded, demand.price, now);
        })?;
        tenant.ramp(now);
        let charge = self.registry.charge(key, request);
        let flow = self.registry.flow(route, priority);
        self.record_demand(flow, Load::of(charge), request.customer());
        let fits = full_key.is_none() && self.has_room(flow, Load::of(charge));
        if !fits && key.on_limit == OnLimit::Reject {
            self.registry.tenants[key.tenant].limits.check(charge, now)?;
        }
        self.registry.global.limiter.record_demand(charge.tokens);
        let entry = if fits { Some(Entry::AtOnce) } else { self.check_each_stage(flow, charge, full_key)? };
        let entry = entry.filter(|_| !is_sliced);
        if entry.is_none() {
            deadline::check(self.registry, self.keyed, self.waiters, flow, (request, most), now)?;
            let pausing =
                queues::check_keys(self.registry, self.keyed, connection, flow, request, full_key, now)?;
            if !self.waiters.find_room(
                self.registry,
                self.keyed,
                (connection, flow),
                Places::of(request),
                pausing,
                now,
            )? {
                return Ok(None);
            }
        }
        Ok(Some(Plan { flow, charge, demand, entry, is_sliced }))
    }

    /// Forwards the request, or queues it.
    pub(super) fn commit(&mut self, connection: ConnectionId, mut request: Request, plan: Plan) -> Event {
        let Plan { flow, charge, demand, entry, is_sliced } = plan;
        let Some(entry) = entry else {
            let id = self.waiters.insert(
                self.registry,
                self.keyed,
                (connection, flow),
                request,
                charge.cost,
                self.now,
            );
            if is_sliced {
                self.wait_for_slice(id);
            } else {
                self.pass_keys(id);
            }
            return Event::Queued;
        };
        let key = self.registry.flows[flow].key;
        for claim in &mut request.claims {
            self.keyed.take(claim, demand, &self.registry.tenants[key.tenant], self.now);
        }
        self.take_all_stages(flow, Load::of(charge));
        let node = &mut self.registry.nodes[key.node];
        if entry == Entry::PastWindow {
            node.on_past_window(charge.requests);
        }
        let depth = node.in_window() + 1 - charge.requests;
        Event::Forward { permit: Some(self.permit(flow, request, charge, depth, entry)), waited_for: None }
    }

    /// Whether [`Self::check_health`] would pass every request of the route, and none is a runaway.
    fn is_undisturbed(&self, route: RouteId) -> bool {
        let route = &self.registry.routes[route];
        !self.registry.policy().sheds()
            && self.registry.nodes[route.key.node].breaker.state() == BreakerState::Closed
            && route.breakers.worst_state() == BreakerState::Closed
            && self.registry.shares[route.share].runaways.iter().next().is_none()
    }

    /// Load shedding and the breakers, which refuse a request however much room its limits have.
    fn check_health(
        &mut self,
        route: RouteId,
        priority: Priority,
        request: &Request,
    ) -> Result<(), Exceeded> {
        let policy = self.registry.policy();
        let above = policy.shedding.above[priority];
        if policy.sheds() && self.registry.load() > f64::from(above) / 100.0 {
            return Err(Exceeded::new(Limit::Shedding(priority), Setting::Percent(above)));
        }
        let route = &mut self.registry.routes[route];
        let breaker = &mut self.registry.nodes[route.key.node].breaker;
        if !breaker.allows(self.now) {
            return Err(breaker.exceeded(Guarded::Node, self.now));
        }
        route.breakers.check(request.shape, self.now)
    }

    /// Fills in the charge of each request, and gives their sum.
    fn estimate(
        &mut self,
        key: RouteKey,
        requests: &VecDeque<Request>,
        charges: &mut Vec<Charge>,
    ) -> Option<Load> {
        self.registry.tenants[key.tenant].ramp(self.now);
        charges.clear();
        let mut total = Charge::NONE;
        for request in requests {
            let charge = self.registry.charge(key, request);
            total = total.plus(charge);
            charges.push(charge);
        }
        Some(Load { total, last: charges.last()?.each() })
    }

    /// Leases and controllers follow what is asked for, whatever becomes of it.
    fn record_demand(&mut self, flow: FlowId, load: Load, customer: Option<KeyId>) {
        let Flow { key, priority, .. } = self.registry.flows[flow];
        let tenant = &mut self.registry.tenants[key.tenant];
        tenant.limits.limiter.record_demand(load.total.tokens);
        self.registry.nodes[key.node].on_offered((tenant.serial, priority, customer), self.now);
    }

    /// Whether nobody waits, and every stage has room for the whole load.
    #[inline]
    fn has_room(&mut self, flow: FlowId, Load { total, .. }: Load) -> bool {
        let flow = &self.registry.flows[flow];
        flow.is_empty()
            && self.registry.tenants[flow.key.tenant].limits.has_room(total, self.now)
            && self.registry.global.has_room(total, self.now)
            && self.registry.nodes[flow.key.node].has_room(total, self.now)
    }

    /// For a request that is near a limit: how it may go at once, or `None` if it has to wait.
    fn check_each_stage(
        &mut self,
        id: FlowId,
        charge: Charge,
        full_key: Option<KeyId>,
    ) -> Result<Option<Entry>, Exceeded> {
        let flow = &self.registry.flows[id];
        let at_tenant = self.registry.tenants[flow.key.tenant].limits.check(charge, self.now);
        if let Err(exceeded) = self.registry.global.check(charge, self.now) {
            return if self.may_wait_for_global(id, charge) { Ok(None) } else { Err(exceeded) };
        }
        if at_tenant.is_err() || full_key.is_some() || !flow.is_empty() {
            return Ok(None);
        }
        let node = &mut self.registry.nodes[flow.key.node];
        if node.holds_back(flow, self.now).is_none() {
            return Ok(Some(Entry::AtOnce));
        }
        // A quiet tenant must not wait for a flood's requests. So a flow passes a full window if it is owed the next
        // turn, or has next to nothing in flight.
        let is_light = flow.in_flight + charge.requests <= LIGHT
            && Duration::from_nanos(charge.each().cost) * (flow.in_flight + charge.requests)
                <= node.allowed_delay();
        let is_owed = node.waiting.owes(self.registry.shares[flow.share].finish[flow.priority]);
        Ok(((is_light || is_owed) && node.has_room_past_window(self.now)).then_some(Entry::PastWindow))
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
        }
    }

    // Requests that wait.

    /// Serves all who may have waited for something that this route's requests have given back.
    pub(super) fn serve_route(&mut self, route: RouteId) {
        if self.waiters.is_idle() && self.registry.rechecks.is_empty() {
            return;
        }
        self.registry.rechecks.push(Recheck::Route(route));
        self.registry.rechecks.push(Recheck::Node(self.registry.routes[route].key.node));
        self.serve();
    }

    /// Moves waiting requests on until none can move.
    pub(super) fn serve(&mut self) {
        loop {
            while let Some(what) = self.registry.rechecks.pop() {
                self.recheck(what);
            }
            if !self.serve_first(self.registry.global.waiting.first(), Stage::Global) {
                break;
            }
        }
        for queue in Priority::ALL.0.map(QueueId::Class).into_iter().chain([QueueId::Global]) {
            self.waiters.queues.resume_next(self.registry, queue);
        }
    }

    fn recheck(&mut self, what: Recheck) {
        match what {
            Recheck::Key(key) => self.serve_key(key),
            Recheck::Slice(waiter) => self.pass_keys(waiter),
            Recheck::Flow(flow) => self.start(flow),
            Recheck::Route(route) => {
                self.waiters.queues.resume_next(self.registry, QueueId::Route(route));
                self.registry.rechecks.push(Recheck::Tenant(self.registry.routes[route].key.tenant));
            }
            Recheck::Tenant(tenant) => {
                while self.serve_first(self.registry.tenants[tenant].limits.waiting.first(), Stage::Tenant) {}
                self.waiters.queues.resume_next(self.registry, QueueId::Tenant(tenant));
            }
            Recheck::Node(node) => {
                while self.serve_first(self.registry.nodes[node].waiting.first(), Stage::Node) {}
            }
            Recheck::Expiry(connection) => {
                self.waiters.expire(self.registry, self.keyed, connection, self.now)
            }
            // Every round of `serve` ends there.
            Recheck::Global => {}
        }
    }

    /// Checks the waiter's remaining keyed limits in order. The first that is exceeded queues or refuses it. If all
    /// pass, it joins its flow.
    fn pass_keys(&mut self, id: WaiterId) {
        let waiter = &mut self.waiters[id];
        let route = self.registry.flows[waiter.flow].key;
        let demand = Demand::of(&waiter.request, route, self.registry);
        let tenant = &self.registry.tenants[route.tenant];
        let claims = &mut waiter.request.claims;
        let end_of_slice = waiter.claims_met + KeyChecks::SLICE;
        loop {
            // Its table may have filled up since the request arrived.
            self.keyed.place(claims, waiter.claims_met, tenant.serial, self.now);
            let Some(claim) = claims.get_mut(waiter.claims_met) else { return self.join_flow(id) };
            if waiter.claims_met >= end_of_slice && !claim.observed {
                return self.wait_for_slice(id);
            }
            if let Err(cause) = self.keyed.check(*claim, demand, tenant, self.now) {
                let key_id = claim.id();
                if self.keyed.on_limit(key_id, route.on_limit) == OnLimit::Reject {
                    self.waiters.refuse(self.registry, self.keyed, id, cause.into(), self.now);
                } else if let Some(key) = self.keyed.find(key_id) {
                    waiter.enter_key(self.registry, id, key_id, key, cause, self.now);
                    self.wait_at_key(key_id, route, cause, demand);
                }
                return;
            }
            self.keyed.take(claim, demand, tenant, self.now);
            waiter.claims_met += 1;
        }
    }

    fn wait_for_slice(&mut self, id: WaiterId) {
        let waiter = &self.waiters[id];
        let tenant = &mut self.registry.tenants[self.registry.flows[waiter.flow].key.tenant];
        let due = tenant.key_checks.reserve(waiter.request.claims.len() - waiter.claims_met, self.now);
        // A timer that is due already would be served before the lock is given up.
        self.registry.rechecks.set_timer(Recheck::Slice(id), due.max(Moment(self.now.0 + 1)));
    }

    /// Lets the requests that wait for a key through, while its limits allow.
    fn serve_key(&mut self, key_id: KeyId) {
        while let Some(key) = self.keyed.find(key_id)
            && let Some(id) = key.value.backlog.first()
            && let Some(claim) = self.waiters[id].request.claims.get(self.waiters[id].claims_met)
        {
            let route = self.registry.flows[self.waiters[id].flow].key;
            let demand = Demand::of(&self.waiters[id].request, route, self.registry);
            if let Err(cause) = keyed::check_key(key, *claim, demand, self.now) {
                key.value.cause = Some(cause);
                return self.wait_at_key(key_id, route, cause, demand);
            }
            let flows = &self.registry.flows;
            key.value
                .backlog
                .pop(|next| flows[self.waiters[next].flow].weight.stride(self.waiters[next].tokens()));
            let waiter = &mut self.waiters[id];
            waiter.leave_key(key);
            if let Some(claim) = waiter.request.claims.get_mut(waiter.claims_met) {
                self.keyed.take(claim, demand, &self.registry.tenants[route.tenant], self.now);
            }
            waiter.claims_met += 1;
            self.pass_keys(id);
        }
    }

    /// Has the key looked at again once `cause` may have lifted.
    fn wait_at_key(&mut self, key_id: KeyId, route: RouteKey, cause: Exceeded, demand: Demand) {
        self.registry.rechecks.set_timer_for(Recheck::Key(key_id), cause, self.now);
        if self.registry.nodes[route.node].on_exceeded(cause, demand.price, self.now) {
            self.registry.rechecks.push(Recheck::Key(key_id));
        }
    }

    fn join_flow(&mut self, id: WaiterId) {
        let waiter = &mut self.waiters[id];
        let flow = waiter.flow;
        let key = self.registry.flows[flow].key;
        // Under `reject` nobody waits for the tenant's limits, so they are paid now.
        if key.on_limit == OnLimit::Reject {
            let charge = self.registry.charge(key, &waiter.request);
            let limits = &mut self.registry.tenants[key.tenant].limits;
            if let Err(exceeded) = limits.check(charge, self.now) {
                return self.waiters.refuse(self.registry, self.keyed, id, exceeded.into(), self.now);
            }
            limits.limiter.take(charge, self.now);
            waiter.paid = Some(charge);
        }
        waiter.enter_flow(self.registry, id, self.now);
        self.start(flow);
    }

    /// Sets a flow moving, unless it has a head already.
    fn start(&mut self, flow: FlowId) {
        if self.registry.flows[flow].head.is_none() {
            self.advance(flow, Stage::Tenant);
        }
    }

    /// Lets the first flow in a stage's fair queue through, if the limit that it waits for has lifted.
    fn serve_first(&mut self, first: Option<(VirtualTime, FlowId)>, stage: Stage) -> bool {
        let Some((tag, flow)) = first else { return false };
        let Some((head, charge)) = self.head(flow) else { return false };
        let key = self.registry.flows[flow].key;
        if stage == Stage::Tenant {
            self.registry.tenants[key.tenant].ramp(self.now);
        }
        if let Err(cause) = self.check_stage(key, stage, charge) {
            self.registry.fair_queue(key, stage).set_cause(cause);
            self.set_timer(key, stage, cause);
            return false;
        }
        self.registry.leave_fair_queue(flow);
        let next = self.pass_stage(head, stage, tag, charge);
        self.advance(flow, next);
        true
    }

    /// Moves a flow that is in no fair queue on from `stage`, until it has to wait or is empty.
    fn advance(&mut self, id: FlowId, mut stage: Stage) {
        let key = self.registry.flows[id].key;
        while let Some((head, charge)) = self.head(id) {
            let tag = self.tag(id, stage);
            let cause = match stage {
                Stage::Tenant if self.waiters[head].paid.is_some() => None,
                Stage::Node => self.registry.nodes[key.node].holds_back(&self.registry.flows[id], self.now),
                _ => self
                    .check_stage(key, stage, charge)
                    .err()
                    .or(self.registry.fair_queue(key, stage).cause()),
            };
            let Some(cause) = cause else {
                stage = self.pass_stage(head, stage, tag, charge);
                continue;
            };
            if stage == Stage::Global && !self.may_wait_for_global(id, charge) {
                self.registry.free_seat(id, charge, self.now);
                self.registry.flows[id].head = None;
                self.waiters.refuse(self.registry, self.keyed, head, cause.into(), self.now);
                stage = Stage::Tenant;
                continue;
            }
            self.registry.enter_fair_queue(id, stage, tag, cause);
            return self.set_timer(key, stage, cause);
        }
        self.registry.flows[id].cause = None;
    }

    fn check_stage(&mut self, key: RouteKey, stage: Stage, charge: Charge) -> Result<(), Exceeded> {
        match stage {
            Stage::Tenant => self.registry.tenants[key.tenant].limits.limiter.check(charge, self.now),
            Stage::Node => self.registry.nodes[key.node].check_window(self.now),
            Stage::Global => self.registry.global.limiter.check(charge, self.now),
        }
    }

    fn set_timer(&mut self, key: RouteKey, stage: Stage, cause: Exceeded) {
        let what = match stage {
            Stage::Tenant => Recheck::Tenant(key.tenant),
            Stage::Node => Recheck::Node(key.node),
            Stage::Global => Recheck::Global,
        };
        self.registry.rechecks.set_timer_for(what, cause, self.now);
    }

    /// Gives a flow's head what `stage` guards. Returns the next stage, which after the last is the first one
    /// for the next head.
    fn pass_stage(&mut self, head: WaiterId, stage: Stage, tag: VirtualTime, charge: Charge) -> Stage {
        let id = self.waiters[head].flow;
        match stage {
            Stage::Tenant => {
                if self.waiters[head].paid.replace(charge).is_none() {
                    let flow = &mut self.registry.flows[id];
                    let limits = &mut self.registry.tenants[flow.key.tenant].limits;
                    let stride = flow.weight_at(stage).stride(charge.tokens.into());
                    limits.limiter.take(charge, self.now);
                    limits.waiting.serve(tag, &mut flow.tenant_finish, stride, stride);
                }
                Stage::Node
            }
            Stage::Node => {
                // It may have paid its tenant long ago, when less was known of its statement.
                let waiter = &mut self.waiters[head];
                let latest = self.registry.charge(self.registry.flows[id].key, &waiter.request);
                let charge = *waiter.paid.insert(Charge { bytes: charge.bytes, ..latest });
                self.enter_window(id, tag, Load::of(charge));
                Stage::Global
            }
            Stage::Global => {
                self.take_global(id, tag, Load::of(charge));
                self.forward_head(id, head, charge);
                Stage::Tenant
            }
        }
    }

    fn forward_head(&mut self, id: FlowId, head: WaiterId, charge: Charge) {
        let flow = &mut self.registry.flows[id];
        flow.head = None;
        let cause = flow.cause.map(|cause| cause.limit);
        let depth = self.registry.nodes[flow.key.node].in_window() + 1 - charge.requests;
        let waited_for = self.waiters[head].longest_wait(cause, self.now);
        let waiter =
            self.waiters.remove(self.registry, self.keyed, head, (Outcome::Delayed, waited_for), self.now);
        let entry = Entry::AfterWait { arrived: waiter.arrived, held_back: cause == Some(Limit::NodeWindow) };
        let stream = waiter.request.stream;
        let permit = Some(self.permit(id, waiter.request, charge, depth, entry));
        self.registry.notify(waiter.connection, stream, Event::Forward { permit, waited_for });
    }

    /// The flow's head, and what it has paid or would pay now that more is known of its statement.
    fn head(&mut self, id: FlowId) -> Option<(WaiterId, Charge)> {
        if self.registry.flows[id].head.is_none() {
            self.registry.flows[id].head = self.next_head(id);
        }
        let Flow { head, key, .. } = self.registry.flows[id];
        let waiter = &self.waiters[head?];
        Some((head?, waiter.paid.unwrap_or_else(|| self.registry.charge(key, &waiter.request))))
    }

    /// The oldest request, unless the last one's connection has another and its [`RUN`] is not over.
    fn next_head(&mut self, id: FlowId) -> Option<WaiterId> {
        let flow = &mut self.registry.flows[id];
        if let Some((connection, _)) = flow.run.filter(|(_, until)| self.now < *until)
            && let Some(next) = self.registry.connections.find(connection).and_then(|its| its.waiters.first())
            && self.waiters[next].flow == id
            && let Some(position) = self.waiters[next].position_if_unclaimed()
        {
            flow.backlog.serve(position);
            return Some(next);
        }
        let oldest = flow.backlog.pop(|next| self.waiters[next].cost.into())?;
        let waits_for_window = flow.cause.is_some_and(|cause| cause.limit == Limit::NodeWindow);
        flow.run = waits_for_window.then_some((self.waiters[oldest].connection, self.now + RUN));
        Some(oldest)
    }
}
