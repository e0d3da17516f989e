//! Moves the requests that wait through their keys and the stages.

use std::time::Duration;

use super::{Bytes, Entry, Load, Scheduler};
use crate::admission::{
    exchange::Event,
    ids::{FlowId, RouteId, WaiterId},
    keyed::{self, Demand},
    rechecks::Recheck,
    registry::{Flow, QueueId, RouteKey, Stage},
    stats::Outcome,
};
use crate::{
    limit::{Charge, KeyChecks},
    moment::Moment,
    policy::{Exceeded, KeyId, Limit, OnLimit, Priority},
    queue::VirtualTime,
};

/// A flow that waits for a window sends from one connection for this long. In the order of arrival, each of
/// many connections would get a request or two at a time, and system calls would take the node's CPU and ours.
const RUN: Duration = Duration::from_millis(10);

/// The least time until a head that has found the reserve full tries it again.
const RETRY_RESERVE: Duration = Duration::from_millis(1);

impl Scheduler<'_> {
    /// Serves all who may have waited for something that this route's requests have given back.
    pub(in crate::admission) fn serve_route(&mut self, route: RouteId) {
        if self.waiters.is_idle() && self.registry.rechecks.is_empty() {
            return;
        }
        self.registry.rechecks.push(Recheck::Route(route));
        self.registry.rechecks.push(Recheck::Node(self.registry.routes[route].key.node));
        self.serve();
    }

    /// Moves waiting requests on until none can move.
    pub(in crate::admission) fn serve(&mut self) {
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
            Recheck::Reserve(flow) => self.try_reserve(flow),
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
    pub(super) fn pass_keys(&mut self, id: WaiterId) {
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

    pub(super) fn wait_for_slice(&mut self, id: WaiterId) {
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
        self.let_through(head, (stage, tag), charge, Bytes::Shared);
        true
    }

    /// Takes a head out of the fair queue where it has waited, and moves its flow on from there.
    fn let_through(&mut self, head: WaiterId, place: (Stage, VirtualTime), charge: Charge, bytes: Bytes) {
        let flow = self.waiters[head].flow;
        self.registry.leave_fair_queue(flow);
        let next = self.pass_stage(head, place, charge, bytes);
        self.advance(flow, next);
    }

    /// Lets a flow pass those before it in the global fair queue, if its head now fits in the reserve.
    fn try_reserve(&mut self, id: FlowId) {
        let Some((Stage::Global, tag)) = self.registry.flows[id].place else { return };
        let Some((head, charge)) = self.head(id) else { return };
        match self.check_global(charge, self.bytes_of_tenant(id)) {
            Ok(bytes) => self.let_through(head, (Stage::Global, tag), charge, bytes),
            Err(_) => self.retry_reserve(id),
        }
    }

    /// Any answer can make room in the reserve for any flow, and looking at them all each time would take too long. So
    /// each tries again by itself, with exponential backoff.
    fn retry_reserve(&mut self, id: FlowId) {
        let waited = self.now - self.registry.flows[id].at_global_since;
        self.registry.rechecks.set_timer(Recheck::Reserve(id), self.now + RETRY_RESERVE.max(waited / 2));
    }

    /// Moves a flow that is in no fair queue on from `stage`, until it has to wait or is empty.
    fn advance(&mut self, id: FlowId, mut stage: Stage) {
        let key = self.registry.flows[id].key;
        while let Some((head, charge)) = self.head(id) {
            let tag = self.tag(id, stage);
            let limits = &mut self.registry.tenants[key.tenant].limits;
            let checked = match stage {
                Stage::Tenant if self.waiters[head].paid.is_some() => Ok(Bytes::Shared),
                Stage::Tenant => limits.check(charge, self.now).map(|()| Bytes::Shared),
                Stage::Node => {
                    let cause = self.registry.nodes[key.node].holds_back(&self.registry.flows[id], self.now);
                    cause.map_or(Ok(Bytes::Shared), Err)
                }
                Stage::Global => self.check_global(charge, self.bytes_of_tenant(id)),
            };
            let cause = match checked {
                Ok(bytes) => {
                    stage = self.pass_stage(head, (stage, tag), charge, bytes);
                    continue;
                }
                Err(cause) => cause,
            };
            if stage == Stage::Global && !self.may_wait_for_global(id, charge) {
                self.registry.free_seat(id, charge, self.now);
                self.registry.flows[id].head = None;
                self.waiters.refuse(self.registry, self.keyed, head, cause.into(), self.now);
                stage = Stage::Tenant;
                continue;
            }
            self.registry.enter_fair_queue(id, stage, tag, cause);
            if stage == Stage::Global {
                self.registry.flows[id].at_global_since = self.now;
                self.retry_reserve(id);
            }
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
    fn pass_stage(
        &mut self,
        head: WaiterId,
        (stage, tag): (Stage, VirtualTime),
        charge: Charge,
        bytes: Bytes,
    ) -> Stage {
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
                self.forward_head(id, head, charge, bytes);
                Stage::Tenant
            }
        }
    }

    fn forward_head(&mut self, id: FlowId, head: WaiterId, charge: Charge, bytes: Bytes) {
        let flow = &mut self.registry.flows[id];
        flow.head = None;
        let cause = flow.cause.map(|cause| cause.limit);
        let depth = self.registry.nodes[flow.key.node].in_window() + 1 - charge.requests;
        let waited_for = self.waiters[head].longest_wait(cause, self.now);
        let waiter =
            self.waiters.remove(self.registry, self.keyed, head, (Outcome::Delayed, waited_for), self.now);
        let entry = Entry::AfterWait { arrived: waiter.arrived, held_back: cause == Some(Limit::NodeWindow) };
        let stream = waiter.request.stream;
        let permit = self.permit(id, waiter.request, charge, depth, entry);
        let permit = Some(self.with_bytes(permit, bytes));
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
