//! Whether a new request is forwarded, queued or refused.

use std::{collections::VecDeque, time::Duration};

use super::{Bytes, Entry, Load, Scheduler};
use crate::admission::{
    deadline,
    exchange::Event,
    ids::{ConnectionId, FlowId, RouteId},
    keyed::Demand,
    queues,
    registry::{Flow, Places, RouteKey},
};
use crate::{
    limit::{BreakerState, Charge, Guarded},
    policy::{Exceeded, KeyId, Limit, OnLimit, Priority, Refusal, Request, Scope, Setting},
};

/// A flow is light while it has fewer in flight than this, and they take less than the allowed delay in all.
const LIGHT: u32 = 6;

/// What [`Scheduler::check`] has found for a request, and [`Scheduler::commit`] carries out.
#[derive(Clone, Copy, Debug)]
pub(in crate::admission) struct Plan {
    flow: FlowId,
    charge: Charge,
    pub demand: Demand,
    entry: Option<(Entry, Bytes)>,
    /// Whether it has too many keys to be checked now.
    is_sliced: bool,
}

/// A bundle holds no more requests than this. Larger ones would save little, and make shares coarser.
const MAX_BUNDLE: u32 = 32;

impl Scheduler<'_> {
    /// Decides all the requests at once, if they would all be forwarded one by one, or all refused for their
    /// tenant's rate, and says how many they were. Otherwise it leaves them as they are. `charges` is scratch space.
    pub(in crate::admission) fn submit_all(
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
    pub(in crate::admission) fn largest_bundle(&mut self, route: RouteId, request: &Request) -> u32 {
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
    pub(in crate::admission) fn check(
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
        let entry = if fits {
            Some((Entry::AtOnce, Bytes::Shared))
        } else {
            self.check_each_stage(flow, charge, full_key)?
        };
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
    pub(in crate::admission) fn commit(
        &mut self,
        connection: ConnectionId,
        mut request: Request,
        plan: Plan,
    ) -> Event {
        let Plan { flow, charge, demand, entry, is_sliced } = plan;
        let Some((entry, bytes)) = entry else {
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
        let permit = self.permit(flow, request, charge, depth, entry);
        Event::Forward { permit: Some(self.with_bytes(permit, bytes)), waited_for: None }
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
    ) -> Result<Option<(Entry, Bytes)>, Exceeded> {
        let limits = &mut self.registry.tenants[self.registry.flows[id].key.tenant].limits;
        let at_tenant = limits.check(charge, self.now);
        let bytes = match self.check_global(charge, self.bytes_of_tenant(id) + charge.bytes) {
            Ok(bytes) => bytes,
            Err(_) if self.may_wait_for_global(id, charge) => return Ok(None),
            Err(exceeded) => return Err(exceeded),
        };
        let flow = &self.registry.flows[id];
        if at_tenant.is_err() || full_key.is_some() || !flow.is_empty() {
            return Ok(None);
        }
        let node = &mut self.registry.nodes[flow.key.node];
        if node.holds_back(flow, self.now).is_none() {
            return Ok(Some((Entry::AtOnce, bytes)));
        }
        // A quiet tenant must not wait for a flood's requests. So a flow passes a full window if it is owed the next
        // turn, or has next to nothing in flight.
        let is_light = flow.in_flight + charge.requests <= LIGHT
            && Duration::from_nanos(charge.each().cost) * (flow.in_flight + charge.requests)
                <= node.allowed_delay();
        let is_owed = node.waiting.owes(self.registry.shares[flow.share].finish[flow.priority]);
        Ok(((is_light || is_owed) && node.has_room_past_window(self.now))
            .then_some((Entry::PastWindow, bytes)))
    }
}
